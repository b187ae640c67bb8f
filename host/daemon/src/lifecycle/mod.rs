//! The daemon's lifecycle: which backend serves, what is ready, and how the daemon starts and stops.
//!
//! The [`machine`] decides all of that. [`Lifecycle`] holds the machine behind a lock, and the other
//! modules here carry its decisions out.

mod build;
mod circuits;
mod effects;
mod key_files;
pub(crate) mod machine;
mod operator;
mod readiness;
mod record;
pub(crate) mod state;
mod state_folder;
pub(crate) mod take_over;
mod trial;

use std::collections::HashMap;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use parking_lot::Mutex;
use proofbay_engine::{Engine, Status};
use proofbay_filecoin::CircuitId;
use proofbay_prover::filecoin::{FilecoinKey, KeyPolicy};
use proofbay_runtime::clock;
use tokio::sync::{Notify, SetOnce, mpsc, oneshot, watch};

pub(crate) use self::build::{NotAllowed, has_card, loadable_copy};
pub(crate) use self::circuits::{Circuits, OpenCircuit};
pub(crate) use self::effects::start_for_doctor;
pub(crate) use self::key_files::{KeyFiles, LARGE_KEY_BYTES};
use self::machine::{Effect, Machine, Start, Ticket};
pub(crate) use self::readiness::{are_ready, devices_for, is_alive, readiness, readiness_by_name};
use self::state::State;
use crate::config::{CircuitName, Config, Flags};
use crate::observe::logging::SetLevel;
use crate::observe::metrics::Metrics;

pub(crate) struct Lifecycle {
    machine: Mutex<Machine>,
    effects: mpsc::UnboundedSender<Effect>,
    /// Signals each update of the machine.
    updated: watch::Sender<()>,
    /// The operators who wait for an answer.
    tickets: Mutex<HashMap<Ticket, oneshot::Sender<Result<(), String>>>>,
    /// Set when the first backend has started.
    engine: SetOnce<Engine>,
    pub(crate) state: State,
    /// The config's key policy, shared with every job. After a reload, a job that is still waiting therefore
    /// reads its key under the new config.
    key_policy: Arc<RwLock<KeyPolicy>>,
    circuits: Circuits,
    scan_now: Notify,
    flags: Flags,
    set_level: SetLevel,
    pub(crate) metrics: Metrics,
}

impl Lifecycle {
    /// Also returns the receiver of the machine's effects, which the caller must carry out.
    pub(crate) fn new(
        start: Start,
        state: State,
        flags: Flags,
        set_level: SetLevel,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<Effect>) {
        let (effects, receiver) = mpsc::unbounded_channel();
        let lifecycle = Arc::new(Self {
            key_policy: Arc::new(start.config.keys.clone().into()),
            machine: Machine::new(start).into(),
            effects,
            updated: watch::Sender::new(()),
            tickets: Mutex::default(),
            engine: SetOnce::new(),
            state,
            circuits: Circuits::default(),
            scan_now: Notify::new(),
            flags,
            set_level,
            metrics: Metrics::new(),
        });
        lifecycle.update(|_| ());
        (lifecycle, receiver)
    }

    /// Reports an event to the machine, queues the effects that the machine then decides on, and wakes every
    /// task that waits in [`Self::until`].
    pub(crate) fn update<T>(&self, tell: impl FnOnce(&mut Machine) -> T) -> T {
        let output = self.update_quietly(tell);
        self.updated.send_replace(());
        output
    }

    /// Like [`Self::update`], for the events that occur with every job. Thousands of jobs may be waiting on
    /// the machine, so they are woken only if the event leads to an effect.
    pub(crate) fn update_quietly<T>(&self, tell: impl FnOnce(&mut Machine) -> T) -> T {
        let mut machine = self.machine.lock();
        machine.set_time(clock());
        let output = tell(&mut machine);
        for effect in machine.decide() {
            // This fails only if the daemon is exiting.
            let _ = self.effects.send(effect);
            self.updated.send_replace(());
        }
        output
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Machine) -> T) -> T {
        read(&self.machine.lock())
    }

    /// Reads the machine together with the engine's status. First it tells the machine which keys are in
    /// memory according to that status, and some callers use it for this alone.
    pub(crate) fn read_with_engine<T>(&self, read: impl FnOnce(&Machine, Status) -> T) -> T {
        self.update_quietly(|machine| {
            let status = self.engine().status();
            let in_memory = status.keys.iter().filter(|key| key.is_read);
            machine.keys_in_memory(&in_memory.filter_map(|key| key.name.parse().ok()).collect());
            read(machine, status)
        })
    }

    /// Waits until `holds` returns true for the machine.
    pub(crate) async fn until(&self, holds: impl Fn(&Machine) -> bool) {
        let mut updates = self.updated.subscribe();
        while !self.read(&holds) {
            updates.changed().await.expect("this lifecycle holds the sender");
        }
    }

    /// Wakes the machine at its timeouts, for ever.
    pub(crate) async fn keep_time(&self) {
        loop {
            let timeout = self.read(Machine::next_timeout);
            let delay = timeout.map_or(Duration::MAX, |at| at.saturating_sub(clock()));
            let moved = self.until(|machine| machine.next_timeout() != timeout);
            let _ = tokio::time::timeout(delay, moved).await;
            // Wake the waiting tasks in any case. A quiet update may have moved the machine past the timeout
            // without waking them.
            self.update(|_| ());
        }
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        self.read(|machine| machine.config().clone())
    }

    /// None until the first backend has started.
    pub(crate) fn started_engine(&self) -> Option<&Engine> {
        self.engine.get()
    }

    /// The engine. Panics if the first backend has not started yet.
    pub(crate) fn engine(&self) -> &Engine {
        self.started_engine().expect("a backend has started")
    }

    /// Opens a circom circuit as the current config describes it, or returns it if it is open already.
    pub(crate) async fn circuit(&self, name: CircuitName) -> anyhow::Result<Arc<OpenCircuit>> {
        self.circuits.get(name, &self.config(), self.engine()).await
    }

    /// The bytes of a circom circuit's witness, or 0 while the circuit is not open.
    pub(crate) fn witness_bytes(&self, name: CircuitName) -> usize {
        self.circuits.witness_bytes(name)
    }

    pub(crate) fn key(&self, circuit: CircuitId) -> FilecoinKey {
        FilecoinKey::following(circuit, self.key_policy.clone())
    }
}
