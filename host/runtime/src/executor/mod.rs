//! An executor runs a backend on one device. [`InProcess`] does so on threads of this process. [`Worker`]
//! does so in a child process, so that a crash or a hang fails only that worker's calls.
//!
//! The engine calls backends through this module. It is not part of the stable interface.

mod device_with_keys;
mod in_process;
mod key_cache;
pub(crate) mod worker;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use proofbay_groth16::{CompiledCircuit, PackedWitness, PartialWitness};
use proofbay_plugin_api::{Error, ErrorClass, Priority, Proof};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

pub use self::in_process::InProcess;
pub use self::worker::{MAX_BATCH, Worker};
use proofbay_keys::KeyMaterial;

/// A backend with one open device. It keeps keys on the device, and evicts them when it needs the room.
#[async_trait]
pub trait Executor: Send + Sync {
    /// The memory that a key for `circuit` would need.
    async fn footprint(&self, circuit: &CompiledCircuit) -> Result<KeyFootprint, Fault>;

    /// Loads a key before any call needs it. This fails rather than evict another key.
    async fn preload_key(&self, key: &SharedKey) -> Result<(), Fault>;

    /// Drops a key, once the calls that use it have ended.
    async fn drop_key(&self, id: KeyId) -> Result<(), Fault>;

    /// Proves a batch of witnesses, after loading their key if need be.
    async fn prove(&self, call: ProveCall) -> Result<Proved, Fault>;

    /// The keys on the device. The list is at least as recent as the end of the last call. This never waits
    /// for the backend.
    fn loaded_keys(&self) -> Vec<KeyId>;

    /// The state of the device's own memory.
    fn memory(&self) -> DeviceMemory;

    /// How many calls of any kind are waiting for the executor's answer. Only a worker counts them.
    fn pending_calls(&self) -> usize {
        0
    }

    /// The executor's process id, if it runs in a process of its own.
    fn pid(&self) -> Option<u32>;

    /// Whether the executor still accepts calls.
    fn is_alive(&self) -> bool;

    /// Waits until the executor stops accepting calls, and returns the reason.
    async fn exited(&self) -> Fault;

    /// Stops the executor, and waits until its memory is free. Its calls fail with [`Fault::ShutDown`],
    /// unless it had already exited.
    async fn shut_down(&self);
}

/// Why a call to an executor failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// The backend returned an error.
    #[error("{}", .0.message)]
    Backend(Error),
    /// The worker crashed, hung or was killed. The text says which.
    #[error("the worker {0}")]
    Died(String),
    /// The executor was shut down, for a reason unrelated to this call.
    #[error("the worker was replaced")]
    ShutDown,
}

const BUS_ERROR: &str = "crashed (signal: 7 (SIGBUS))";

impl Fault {
    /// Whether the worker died of SIGBUS, as happens when a mapped file is truncated or unreadable.
    pub fn is_bus_error(&self) -> bool {
        matches!(self, Self::Died(reason) if reason == BUS_ERROR)
    }

    /// The class of the backend's error. An executor that has died or was shut down counts as a lost
    /// device.
    pub fn class(&self) -> ErrorClass {
        match self {
            Self::Backend(error) => error.class,
            Self::Died(_) | Self::ShutDown => ErrorClass::DEVICE_LOST,
        }
    }
}

/// Identifies a key. Two different keys that reach the same executor never have the same id.
pub type KeyId = u64;

/// A key in shared memory.
#[derive(Clone)]
pub struct SharedKey {
    pub id: KeyId,
    /// Whether the key may be evicted from the device to make room for another.
    pub evictable: bool,
    /// How many bytes of the queries the backend may page-lock, as in the ABI's `Loading`.
    pub lockable_bytes: u64,
    pub material: Arc<KeyMaterial>,
}

/// The memory that a backend needs for a key, in addition to the key's own shared memory.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct KeyFootprint {
    pub host_bytes: u64,
    pub device_bytes: u64,
    pub least_device_bytes: u64,
    /// Whether the device is too small to hold the key, so that each call streams it from the host.
    pub streams: bool,
}

/// The arguments of [`Executor::prove`].
pub struct ProveCall {
    pub key: SharedKey,
    pub witnesses: Witnesses,
    pub priority: Priority,
    /// Asks the backend to stop. The call still returns only after the backend has stopped.
    pub cancel: CancellationToken,
    /// Called as each phase ends.
    pub on_phase: Box<dyn Fn(CallPhase) + Send + Sync>,
}

/// What one call proves.
pub enum Witnesses {
    Batch(Vec<Arc<PackedWitness>>),
    /// One witness, which is written during the call.
    Growing(PartialWitness),
}

/// A phase of a call.
#[derive(Serialize, Deserialize)]
pub struct CallPhase {
    /// The backend's name for the phase, or `None` for the loading of the key.
    pub name: Option<String>,
    /// When the phase ended, on the [`clock`](crate::clock).
    pub end: Duration,
    pub duration: Duration,
}

/// The result of [`Executor::prove`].
#[derive(Serialize, Deserialize)]
pub struct Proved {
    /// A proof for each witness, unchecked and not yet randomised.
    #[serde(with = "worker::wire::proofs")]
    pub proofs: Vec<Proof>,
    /// How long it took to load the key onto the device, or zero if the key was already there.
    pub loading: Duration,
    /// How long the backend's `prove` took.
    pub proving: Duration,
}

/// The ABI's `Memory`, in a form that a worker can send.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct DeviceMemory {
    pub held_bytes: u64,
    pub free_bytes: u64,
}
