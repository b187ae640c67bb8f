//! The worker process: it loads one backend, opens one device, and does what the daemon sends.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use proofbay_groth16::{CompiledCircuit, Image, PackedWitness, ProvingKey};
use proofbay_plugin_api::{
    Backend, Call, Error, ErrorClass, Level, Logger, Phase, Priority, RStr, Result,
};

use super::shelf::Shelf;
use super::wire::{
    self, CallId, Command, Event, Hardware, Identity, KeyLabel, Proved, Timed, clip, encode,
};
use crate::service::clock;
use crate::{Device, KeyMaterial, Library, LibraryFile, LoadError};

/// The line to the daemon. It is global because the ABI's logger takes no context.
static SOCKET: OnceLock<OwnedFd> = OnceLock::new();

struct State {
    built_in: fn() -> std::result::Result<Library, LoadError>,
    library: OnceLock<Library>,
    shelf: OnceLock<Shelf>,
    cancel_flags: Mutex<BTreeMap<CallId, Arc<AtomicBool>>>,
}

/// Serves the [`Engine`](crate::Engine) that started this process, with `B` as the built-in backend.
/// The program must call this when its only argument is [`WORKER_ARGUMENT`](crate::WORKER_ARGUMENT).
///
/// The process ends with its daemon, whatever the backend is doing. This returns only if no daemon
/// started it.
pub fn run_worker<B: Backend>() -> io::Result<Infallible> {
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::net::sockopt::socket_type(&socket)?;
    let socket = SOCKET.get_or_init(|| socket);
    prepare_process()?;

    let state: &State = Box::leak(Box::new(State {
        built_in: Library::built_in::<B>,
        library: OnceLock::new(),
        shelf: OnceLock::new(),
        cancel_flags: Mutex::default(),
    }));
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(Duration::from_secs(1));
            state.report_holdings();
        }
    });
    // This thread never calls the backend, so it always sees the daemon go.
    while let Ok(((id, command), descriptors)) = wire::receive(socket) {
        if let Command::Cancel = command {
            state.cancel_flags.lock().get(&id).inspect(|flag| flag.store(true, Ordering::Relaxed));
            continue;
        }
        let cancel = state.cancel_flags.lock().entry(id).or_default().clone();
        std::thread::spawn(move || state.answer(id, command, descriptors, &cancel));
    }
    // SAFETY: ending the process is always sound. `exit` would run the backend's handlers, which
    // can hang.
    unsafe { libc::_exit(0) }
}

fn prepare_process() -> io::Result<()> {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    rustix::thread::set_name(c"proofbay-worker")?;
    // SAFETY: no library is loaded yet, so nothing has used C's stdout or set a handler.
    unsafe {
        // What a backend prints must not sit in a buffer that dies with it.
        libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IONBF, 0);
        // A service manager signals every process, and the daemon still has jobs to finish.
        for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
            libc::signal(signal, libc::SIG_IGN);
        }
    }
    Ok(())
}

fn send(event: &Event) {
    // If the daemon has gone, the main thread ends the process.
    let _ = SOCKET.get().map(|socket| wire::send(socket, event, &[]));
}

extern "C" fn log(level: Level, message: RStr<'_>) {
    send(&Event::Log(level.0, clip(&message)));
}

impl State {
    fn answer(&self, id: CallId, command: Command, descriptors: Vec<OwnedFd>, cancel: &AtomicBool) {
        let mut descriptors = descriptors.into_iter();
        // Unmapping these takes a while, so they outlive the reply.
        let mut witnesses = Vec::new();
        let answer = || match command {
            Command::Load(file) => {
                let file = file.zip(descriptors.next()).map(|((path, sha256), copy)| LibraryFile {
                    path: path.into(),
                    sha256,
                    copy: copy.into(),
                });
                self.load(file).map(|identity| encode(&identity))
            }
            Command::Open { ordinal, threads, options } => {
                let library = self.library.get().ok_or_else(too_early)?;
                let options = library.tuned_options(ordinal, &options).map_err(bad_input)?;
                let device = Device::open_with(library, ordinal, threads, &options, Logger(log))?;
                self.shelf.get_or_init(|| Shelf::new(device, ordinal));
                Ok(Vec::new())
            }
            Command::Footprint => {
                let circuit = CompiledCircuit::from_image(map(descriptors.next())?);
                let device = &self.shelf()?.device;
                Ok(encode(&(device.footprint(&circuit)?.host_bytes, device.streams(&circuit)?)))
            }
            Command::Offer(key) => {
                let material = material(&key, &mut descriptors)?;
                send(&Event::Loading(id));
                self.shelf()?.offer(&key, material).map(|()| Vec::new())
            }
            Command::Prove { key, priority } => {
                let material = material(&key, &mut descriptors)?;
                for descriptor in descriptors {
                    witnesses.push(PackedWitness::from_image(map(Some(descriptor))?));
                }
                let on_phase = |phase: Phase<'_>| {
                    report(id, &phase.name, Duration::from_nanos(phase.nanoseconds));
                };
                let call = Call::new(Priority(priority), cancel, &on_phase);
                self.prove(id, &key, material, &witnesses, &call).map(|proved| encode(&proved))
            }
            Command::Forget(key) => {
                self.shelf().map(|shelf| shelf.forget(key)).map(|()| Vec::new())
            }
            Command::Cancel => unreachable!("the main thread handles it"),
        };
        let reply = answer().map_err(|error: Error| (error.class.0, clip(&error.message)));
        self.cancel_flags.lock().remove(&id);
        self.report_holdings();
        send(&Event::Reply(id, reply));
    }

    fn load(&self, file: Option<LibraryFile>) -> Result<Identity> {
        let library = file.map_or_else(self.built_in, Library::from_file).map_err(bad_input)?;
        let library = self.library.get_or_init(|| library);
        let hardware = |device: proofbay_plugin_api::Device| Hardware {
            name: device.name.into(),
            uuid: device.uuid.into(),
            memory_bytes: device.memory_bytes,
        };
        let description = library.description();
        Ok(Identity {
            name: description.name.to_string(),
            version: description.version.to_string(),
            capabilities: description.capabilities.0,
            max_batch: description.max_batch,
            devices: library.devices()?.into_iter().map(hardware).collect(),
        })
    }

    fn prove(
        &self,
        id: CallId,
        label: &KeyLabel,
        material: KeyMaterial,
        witnesses: &[PackedWitness],
        call: &Call<'_>,
    ) -> Result<Proved> {
        let (shelf, start) = (self.shelf()?, Instant::now());
        let (key, loading) = match shelf.find(label.id) {
            Some(key) => (key, Duration::ZERO),
            None => {
                send(&Event::Loading(id));
                let key = shelf.load(label, material)?;
                report(id, "key_upload", start.elapsed());
                (key, start.elapsed())
            }
        };
        let start = Instant::now();
        let proofs = key.prove(&Vec::from_iter(witnesses), call);
        let proving = start.elapsed();
        drop(key);
        let proofs = proofs.inspect_err(|error| {
            if error.class == ErrorClass::OUT_OF_MEMORY {
                shelf.clear_for_retry();
            }
        })?;
        Ok(Proved { proofs: bytemuck::cast_slice(&proofs).into(), loading, proving })
    }

    fn shelf(&self) -> Result<&Shelf> {
        self.shelf.get().ok_or_else(too_early)
    }

    fn report_holdings(&self) {
        self.shelf.get().inspect(|shelf| send(&Event::Holdings(shelf.holdings())));
    }
}

fn report(id: CallId, name: &str, length: Duration) {
    send(&Event::Phase(id, Timed { name: clip(name), end: clock(), length }));
}

fn material(
    key: &KeyLabel,
    descriptors: &mut impl Iterator<Item = OwnedFd>,
) -> Result<KeyMaterial> {
    Ok(KeyMaterial {
        circuit: CompiledCircuit::from_image(map(descriptors.next())?),
        points: ProvingKey::from_image(map(descriptors.next())?),
        path: key.path.clone().into(),
    })
}

fn map(descriptor: Option<OwnedFd>) -> Result<Image> {
    // SAFETY: the daemon sends only images. It never writes a key's again, and writes a witness's
    // only after this process has replied to the call that lent it, or has been killed.
    let image = unsafe { Image::from_fd(descriptor.ok_or_else(too_early)?) };
    image.map_err(|error| {
        Error::new(ErrorClass::OUT_OF_MEMORY, format_args!("cannot map shared memory: {error}"))
    })
}

fn too_early() -> Error {
    Error::new(ErrorClass::INTERNAL, "the worker got a command without what it needs")
}

fn bad_input(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorClass::BAD_INPUT, error)
}
