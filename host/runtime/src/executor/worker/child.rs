//! The worker process: it loads one backend, opens one device, and runs the commands that its parent sends.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use proofbay_groth16::{CompiledCircuit, PackedWitness, PartialWitness, SharedBuffer};
use proofbay_keys::{KeyMaterial, ProvingKey};
use proofbay_plugin_api::{
    Backend, Error, ErrorClass, Level, Loading, Logger, Priority, RStr, Result,
};

use super::wire::{
    self, CallId, Command, DeviceUsage, FileHeader, KeyHeader, Message, encode, truncate,
};
use crate::executor::device_with_keys::{DeviceWithKeys, Listeners};
use crate::executor::{CallPhase, SharedKey, Witnesses};
use crate::{BackendInfo, Library, LibraryFile, LoadError};

/// How often the worker reports the device's memory. Other programs can change the free memory at any time.
const USAGE_INTERVAL: Duration = Duration::from_secs(1);

/// The minimum time between two progress reports while a key loads.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// The socket to the parent. It is global because the ABI's logger takes no context.
static SOCKET: OnceLock<OwnedFd> = OnceLock::new();

struct State {
    built_in: fn() -> std::result::Result<Library, LoadError>,
    library: OnceLock<Library>,
    device: OnceLock<DeviceWithKeys>,
    cancel_flags: Mutex<BTreeMap<CallId, Arc<AtomicBool>>>,
}

/// Runs this process as a worker, with `B` as the built-in backend. A program that starts workers
/// must call this when its only argument is [`WORKER_ARGUMENT`](crate::WORKER_ARGUMENT).
///
/// The process ends with its parent, whatever the backend is doing. This returns only if the process
/// was not started as a worker.
pub fn run_worker<B: Backend>() -> io::Result<Infallible> {
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::net::sockopt::socket_type(&socket)?;
    let socket = SOCKET.get_or_init(|| socket);
    prepare_process()?;

    let state: &State = Box::leak(Box::new(State {
        built_in: Library::built_in::<B>,
        library: OnceLock::new(),
        device: OnceLock::new(),
        cancel_flags: Mutex::default(),
    }));
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(USAGE_INTERVAL);
            state.report_usage();
        }
    });
    // This thread never calls the backend, so it always sees the socket close.
    while let Ok(((id, command), descriptors)) = wire::receive(socket) {
        if let Command::Cancel = command {
            state.cancel_flags.lock().get(&id).inspect(|flag| flag.store(true, Ordering::Relaxed));
            continue;
        }
        let cancel = state.cancel_flags.lock().entry(id).or_default().clone();
        std::thread::spawn(move || state.answer(id, command, descriptors, &cancel));
    }
    // SAFETY: ending the process is always sound. This is `_exit` because `exit` would run the backend's
    // exit handlers, which can hang.
    unsafe { libc::_exit(0) }
}

fn prepare_process() -> io::Result<()> {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    crate::forbid_core_dumps()?;
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    rustix::thread::set_name(c"proofbay-worker")?;
    // SAFETY: no library is loaded yet, so nothing has used C's stdout or set a handler.
    unsafe {
        // Turn off buffering, so that a crash does not lose what the backend has printed.
        libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IONBF, 0);
        // A service manager sends these signals to every process of the service. The worker must outlive
        // them, because the parent still has jobs to finish.
        for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
            libc::signal(signal, libc::SIG_IGN);
        }
    }
    Ok(())
}

fn send(message: &Message) {
    // If the parent has gone, the main thread ends the process.
    let _ = SOCKET.get().map(|socket| wire::send(socket, message, &[]));
}

/// A function that sends `progress`, at most once in [`PROGRESS_INTERVAL`].
fn reporter(progress: Message) -> impl Fn() + Sync {
    let last_report = Mutex::new(None::<Instant>);
    move || {
        let mut last_report = last_report.lock();
        if last_report.is_none_or(|time| time.elapsed() >= PROGRESS_INTERVAL) {
            *last_report = Some(Instant::now());
            send(&progress);
        }
    }
}

extern "C" fn log(level: Level, text: RStr<'_>) {
    send(&Message::Log(level.0, truncate(&text)));
}

impl State {
    fn answer(&self, id: CallId, command: Command, descriptors: Vec<OwnedFd>, cancel: &AtomicBool) {
        let mut descriptors = descriptors.into_iter();
        // Unmapping witnesses takes a while. They are declared here so that they are dropped after the
        // reply is sent.
        let mut witnesses = None;
        let [on_loading, on_growth] = [Message::Loading(id), Message::Growth(id)].map(reporter);
        let run = || match command {
            Command::LoadLibrary(headers) => {
                let files = headers.into_iter().zip(descriptors).map(library_file);
                let library = match files.reduce(LibraryFile::with_base) {
                    Some(file) => Library::from_file(file),
                    None => (self.built_in)(),
                };
                let library = library.map_err(bad_input)?;
                Ok(encode(&BackendInfo::of(self.library.get_or_init(|| library))))
            }
            Command::Open { ordinal, threads, options } => {
                let library = self.library.get().ok_or_else(out_of_order)?;
                let options = library.tuned_options(ordinal, &options).map_err(bad_input)?;
                let device = DeviceWithKeys::new(library, ordinal, threads, &options, Logger(log))?;
                self.device.get_or_init(|| device);
                Ok(encode(&()))
            }
            Command::Footprint => {
                let circuit = map_circuit(descriptors.next())?;
                Ok(encode(&self.device()?.footprint(&circuit)?))
            }
            Command::PreloadKey(header) => {
                let key = map_key(header, &mut descriptors)?;
                on_loading();
                self.device()?.keys.preload(&key, Loading::new(cancel, &|_, _| on_loading()))?;
                Ok(encode(&()))
            }
            Command::Prove { key, priority, is_growing } => {
                let key = map_key(key, &mut descriptors)?;
                let witnesses = witnesses.insert(map_witnesses(descriptors, is_growing)?);
                let on_phase = |phase: CallPhase| {
                    let name = phase.name.as_deref().map(truncate);
                    send(&Message::Phase(id, CallPhase { name, ..phase }));
                };
                let listeners = Listeners {
                    on_loading: &on_loading,
                    on_growth: &on_growth,
                    on_phase: &on_phase,
                };
                let device = self.device()?;
                Ok(encode(&device.prove(&key, witnesses, Priority(priority), cancel, listeners)?))
            }
            Command::DropKey(key) => {
                self.device()?.keys.evict(key);
                Ok(encode(&()))
            }
            Command::Cancel => unreachable!("the main thread handles it"),
        };
        let reply = run().map_err(|error: Error| (error.class.0, truncate(&error.message)));
        self.cancel_flags.lock().remove(&id);
        self.report_usage();
        send(&Message::Reply(id, reply));
    }

    fn device(&self) -> Result<&DeviceWithKeys> {
        self.device.get().ok_or_else(out_of_order)
    }

    fn report_usage(&self) {
        // Without the lock, an older report could be sent after a newer one.
        static REPORTING: Mutex<()> = Mutex::new(());
        let _reporting = REPORTING.lock();
        if let Some(device) = self.device.get() {
            send(&Message::Usage(DeviceUsage { memory: device.memory(), keys: device.keys.ids() }));
        }
    }
}

fn library_file((header, copy): (FileHeader, OwnedFd)) -> LibraryFile {
    let FileHeader { path, sha256, base_name } = header;
    LibraryFile { path: path.into(), sha256, copy: copy.into(), base_name, base: None }
}

fn map_key(
    header: KeyHeader,
    descriptors: &mut impl Iterator<Item = OwnedFd>,
) -> Result<SharedKey> {
    let material = KeyMaterial {
        circuit: map_circuit(descriptors.next())?,
        points: ProvingKey::from_buffer(map_at(descriptors.next(), header.offset)?),
        path: header.path.into(),
    };
    let KeyHeader { id, evictable, lockable_bytes, .. } = header;
    Ok(SharedKey { id, evictable, lockable_bytes, material: Arc::new(material) })
}

fn map_witnesses(
    mut descriptors: impl Iterator<Item = OwnedFd>,
    is_growing: bool,
) -> Result<Witnesses> {
    // SAFETY: after a key's descriptors, the parent sends only those of witnesses, of the sort that it names.
    unsafe {
        if is_growing {
            let buffer = map(descriptors.next())?;
            return Ok(Witnesses::Growing(PartialWitness::from_buffer_unchecked(buffer)));
        }
        let whole = |fd| Ok(PackedWitness::from_buffer_unchecked(map(Some(fd))?).into());
        descriptors.map(whole).collect::<Result<_>>().map(Witnesses::Batch)
    }
}

/// Maps a circuit without validating it. The parent sends the circuit again with every call, so validating
/// it here would delay each proof.
fn map_circuit(descriptor: Option<OwnedFd>) -> Result<CompiledCircuit> {
    // SAFETY: in each command about a key, the first descriptor is the buffer of a `CompiledCircuit` that
    // the parent holds.
    Ok(unsafe { CompiledCircuit::from_buffer_unchecked(map(descriptor)?) })
}

fn map(descriptor: Option<OwnedFd>) -> Result<SharedBuffer> {
    map_at(descriptor, 0)
}

fn map_at(descriptor: Option<OwnedFd>, offset: u64) -> Result<SharedBuffer> {
    // SAFETY: the parent sends only descriptors of shared buffers. It never writes to a key's buffer again.
    // It writes to a whole witness's buffer only after this process has replied to that call, or has been
    // killed. Another program could change a prepared key's file. That can crash this worker, but the parent
    // survives.
    let buffer = unsafe { SharedBuffer::from_fd(descriptor.ok_or_else(out_of_order)?, offset) };
    buffer.map_err(|error| {
        let class = match error.kind() {
            std::io::ErrorKind::OutOfMemory => ErrorClass::OUT_OF_MEMORY,
            _ => ErrorClass::BAD_INPUT,
        };
        Error::new(class, format_args!("cannot map a key or a witness: {error}"))
    })
}

fn out_of_order() -> Error {
    Error::new(ErrorClass::INTERNAL, "the worker got a command without what it needs")
}

fn bad_input(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorClass::BAD_INPUT, error)
}
