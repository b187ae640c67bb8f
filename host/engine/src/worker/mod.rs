//! A worker process, as the daemon sees it. A crash, a hang or a lost context ends only that process.

mod child;
mod process;
mod shelf;
mod wire;

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use proofbay_groth16::{CompiledCircuit, PackedWitness};
use proofbay_plugin_api::{Error, ErrorClass, Level, Priority};
use serde::de::DeserializeOwned;
use tokio::io::unix::AsyncFd;
use tokio::sync::{SetOnce, mpsc};
use tokio::time::Instant;

pub use self::child::run_worker;
pub use self::process::WORKER_ARGUMENT;
use self::wire::{CallId, Command, Event, KeyLabel};
pub(crate) use self::wire::{Hardware, Holdings, Identity, MAX_BATCH, Proved, Timed};
use crate::{KeyMaterial, LibraryFile};

/// Loading a key may take this many times the watchdog's limit.
const LOADING_PATIENCE: u32 = 5;

pub(crate) struct Worker {
    pub(crate) pid: u32,
    socket: AsyncFd<OwnedFd>,
    /// How long a call may go without a sign of life.
    watchdog: Duration,
    next_call: AtomicU64,
    calls: Mutex<BTreeMap<CallId, Pending>>,
    holdings: Mutex<Holdings>,
    /// Why it takes no more calls. Setting this kills the process.
    ended: SetOnce<Fault>,
    /// Set once the process is gone, and its memory free.
    gone: SetOnce<()>,
}

struct Pending {
    priority: Priority,
    deadline: Instant,
    events: mpsc::UnboundedSender<Event>,
}

/// Why a call has no answer.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("{}", .0.message)]
    Backend(Error),
    #[error("the worker {0}")]
    Died(String),
    /// The daemon ended the worker for a reason that is not this call's.
    #[error("the worker was replaced")]
    Dismissed,
}

impl Fault {
    pub(crate) fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::Backend(error) if error.class == ErrorClass::OUT_OF_MEMORY)
    }
}

/// A key as a worker borrows it.
#[derive(Clone, Copy)]
pub(crate) struct Loan<'a> {
    /// No other key has this number.
    pub(crate) id: u64,
    /// Whether it stays on the device whatever else needs the room.
    pub(crate) pinned: bool,
    pub(crate) material: &'a KeyMaterial,
}

impl<'a> Loan<'a> {
    fn parts(self) -> (KeyLabel, Vec<BorrowedFd<'a>>) {
        let KeyMaterial { circuit, points, path } = self.material;
        let label = KeyLabel { id: self.id, path: path.into(), pinned: self.pinned };
        (label, vec![circuit.image().fd(), points.image().fd()])
    }
}

impl Worker {
    /// Has it load a library, or the built-in backend.
    pub(crate) async fn load(&self, library: Option<&LibraryFile>) -> Result<Identity, Fault> {
        let label = library.map(|file| (file.path.clone().into(), file.sha256.clone()));
        self.ask(Command::Load(label), library.map(|file| file.copy.as_fd()).as_slice()).await
    }

    pub(crate) async fn open(
        &self,
        ordinal: u32,
        threads: usize,
        options: &[(String, String)],
    ) -> Result<(), Fault> {
        self.ask(Command::Open { ordinal, threads, options: options.into() }, &[]).await
    }

    /// The host memory that the backend takes for a key of `circuit`, and whether it streams it.
    pub(crate) async fn footprint(&self, circuit: &CompiledCircuit) -> Result<(u64, bool), Fault> {
        self.ask(Command::Footprint, &[circuit.image().fd()]).await
    }

    /// Has it load a key ahead of need, if the device has room.
    pub(crate) async fn offer(&self, key: Loan<'_>) -> Result<(), Fault> {
        let (label, descriptors) = key.parts();
        self.ask(Command::Offer(label), &descriptors).await
    }

    pub(crate) async fn forget(&self, key: u64) -> Result<(), Fault> {
        self.ask(Command::Forget(key), &[]).await
    }

    /// Proves a batch, after loading its key if need be. When `cancel` ends, so should the call.
    pub(crate) async fn prove(
        &self,
        key: Loan<'_>,
        witnesses: &[&PackedWitness],
        priority: Priority,
        cancel: impl Future<Output = ()>,
        on_phase: impl FnMut(Timed),
    ) -> Result<Proved, Fault> {
        let (key, mut descriptors) = key.parts();
        descriptors.extend(witnesses.iter().map(|witness| witness.image().fd()));
        let command = Command::Prove { key, priority: priority.0 };
        self.call(command, &descriptors, priority, cancel, on_phase).await
    }

    pub(crate) fn holdings(&self) -> Holdings {
        self.holdings.lock().clone()
    }

    pub(crate) fn is_alive(&self) -> bool {
        !self.ended.initialized()
    }

    /// Kills it. Its calls fail with `fault`, unless it had ended already.
    pub(crate) fn end(&self, fault: Fault) {
        let _ = self.ended.set(fault);
    }

    /// Waits until it has no call, or has ended.
    pub(crate) async fn idle(&self) {
        while self.is_alive() && !self.calls.lock().is_empty() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    pub(crate) async fn ended(&self) -> &Fault {
        self.ended.wait().await
    }

    /// Waits until the process has given its memory back. One that is stuck in a driver never does.
    pub(crate) async fn gone(&self) {
        let _ = tokio::time::timeout(Duration::from_secs(30), self.gone.wait()).await;
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        command: Command,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<T, Fault> {
        self.call(command, descriptors, Priority(0), std::future::pending(), drop).await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        command: Command,
        descriptors: &[BorrowedFd<'_>],
        priority: Priority,
        cancel: impl Future<Output = ()>,
        mut on_phase: impl FnMut(Timed),
    ) -> Result<T, Fault> {
        let id = self.next_call.fetch_add(1, Ordering::Relaxed);
        let (sender, mut events) = mpsc::unbounded_channel();
        let deadline = Instant::now() + self.watchdog;
        self.calls.lock().insert(id, Pending { priority, deadline, events: sender });
        self.send(id, command, descriptors).await;

        let mut cancel = std::pin::pin!(futures_util::FutureExt::fuse(cancel));
        loop {
            let deadline = || self.calls.lock().get(&id).map(|call| call.deadline);
            let event = tokio::select! {
                biased;
                Some(event) = events.recv() => event,
                fault = self.ended() => return Err(fault.clone()),
                () = &mut cancel => {
                    self.send(id, Command::Cancel, &[]).await;
                    continue;
                }
                () = tokio::time::sleep_until(deadline().unwrap_or_else(Instant::now)) => {
                    if deadline().is_some_and(|deadline| deadline <= Instant::now()) {
                        let limit = self.watchdog;
                        self.end(Fault::Died(format!("hung, past the watchdog's {limit:?}")));
                    }
                    continue;
                }
            };
            match event {
                Event::Phase(_, phase) => on_phase(phase),
                Event::Reply(_, Ok(bytes)) => {
                    return bincode::deserialize(&bytes)
                        .map_err(|_| Fault::Died("sent a damaged reply".into()));
                }
                Event::Reply(_, Err((class, message))) => {
                    let message = message.replace(char::is_control, " ");
                    if ErrorClass(class) == ErrorClass::DEVICE_LOST {
                        self.end(Fault::Died(format!("lost its device: {message}")));
                    }
                    return Err(Fault::Backend(Error::new(ErrorClass(class), message)));
                }
                _ => {}
            }
        }
    }

    /// If this fails the worker is dead or stuck, which its end or the watchdog will show.
    async fn send(&self, id: CallId, command: Command, descriptors: &[BorrowedFd<'_>]) {
        let message = (id, command);
        let write = |socket: &OwnedFd| wire::send(socket, &message, descriptors);
        let sending = self.socket.async_io(tokio::io::Interest::WRITABLE, write);
        let _ = tokio::time::timeout(self.watchdog, sending).await;
    }

    /// Takes an event from the process.
    fn hear(&self, event: Event) {
        let (id, patience) = match event {
            Event::Log(level, message) => return crate::device::log(Level(level), &message),
            Event::Holdings(holdings) => return *self.holdings.lock() = holdings,
            Event::Loading(id) => (id, LOADING_PATIENCE),
            Event::Phase(id, _) | Event::Reply(id, _) => (id, 1),
        };
        let mut calls = self.calls.lock();
        let Some(call) = calls.get_mut(&id) else { return };
        let (priority, deadline) = (call.priority, Instant::now() + self.watchdog * patience);
        let is_last = matches!(event, Event::Reply(..));
        call.deadline = deadline;
        let _ = call.events.send(event);
        if is_last {
            calls.remove(&id);
        }
        // Calls that are no more urgent may be waiting for this one, and so may any for a key.
        for call in calls.values_mut().filter(|call| call.priority <= priority || patience > 1) {
            call.deadline = call.deadline.max(deadline);
        }
    }
}
