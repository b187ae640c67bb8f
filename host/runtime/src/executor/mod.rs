//! An executor runs a backend on one device: [`InProcess`] on threads of this process, and
//! [`Worker`] in a child process, whose crash or hang costs only its own calls.
//!
//! This module is the engine's way to a backend, and no part of the stable interface.

mod device_with_keys;
mod in_process;
mod key_cache;
pub(crate) mod worker;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use proofbay_groth16::{CompiledCircuit, PackedWitness};
use proofbay_plugin_api::{Error, ErrorClass, Priority, Proof};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

pub use self::in_process::InProcess;
pub use self::worker::{MAX_BATCH, Worker};
use proofbay_keys::KeyMaterial;

/// A backend with one open device. It keeps keys on the device, and evicts them as it must.
#[async_trait]
pub trait Executor: Send + Sync {
    /// What a key for `circuit` would cost.
    async fn footprint(&self, circuit: &CompiledCircuit) -> Result<KeyFootprint, Fault>;

    /// Loads a key ahead of need. It fails rather than evict another.
    async fn preload_key(&self, key: &SharedKey) -> Result<(), Fault>;

    /// Drops a key, once the calls that use it have ended.
    async fn drop_key(&self, id: KeyId) -> Result<(), Fault>;

    /// Proves a batch of witnesses, after loading their key if need be.
    async fn prove(&self, call: ProveCall) -> Result<Proved, Fault>;

    /// The keys on the device, as of the last call's end or later. This never waits for the backend.
    fn loaded_keys(&self) -> Vec<KeyId>;

    /// The state of the device's own memory.
    fn memory(&self) -> DeviceMemory;

    /// How many calls of any kind are waiting for its answer. Only a worker counts them.
    fn pending_calls(&self) -> usize {
        0
    }

    /// The id of its process, if it has one of its own.
    fn pid(&self) -> Option<u32>;

    /// Whether it still takes calls.
    fn is_alive(&self) -> bool;

    /// Waits until it takes no more calls, and says why.
    async fn exited(&self) -> Fault;

    /// Ends it, and waits until its memory is free. Its calls fail with [`Fault::ShutDown`], unless
    /// it had exited already.
    async fn shut_down(&self);
}

/// Why a call has no answer.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// The backend returned an error.
    #[error("{}", .0.message)]
    Backend(Error),
    /// The worker crashed, hung or was killed. The text says which.
    #[error("the worker {0}")]
    Died(String),
    /// The executor was shut down, for a reason that is not this call's.
    #[error("the worker was replaced")]
    ShutDown,
}

const BUS_ERROR: &str = "crashed (signal: 7 (SIGBUS))";

impl Fault {
    /// Whether the worker died as it does of a mapped file that is cut or unreadable.
    pub fn is_bus_error(&self) -> bool {
        matches!(self, Self::Died(reason) if reason == BUS_ERROR)
    }

    /// The backend's class of error. An executor that has gone counts as a lost device.
    pub fn class(&self) -> ErrorClass {
        match self {
            Self::Backend(error) => error.class,
            Self::Died(_) | Self::ShutDown => ErrorClass::DEVICE_LOST,
        }
    }
}

/// A key's number. No two keys that reach one executor have the same.
pub type KeyId = u64;

/// A key in shared memory.
#[derive(Clone)]
pub struct SharedKey {
    pub id: KeyId,
    /// Whether it may leave the device to make room for another.
    pub evictable: bool,
    /// As in the ABI's `Loading`.
    pub lockable_bytes: u64,
    pub material: Arc<KeyMaterial>,
}

/// What a backend needs for a key, beside the key's own shared memory.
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
    pub witnesses: Vec<Arc<PackedWitness>>,
    pub priority: Priority,
    /// Asks the backend to stop. The call still returns only when it has.
    pub cancel: CancellationToken,
    /// Called as each phase ends.
    pub on_phase: Box<dyn Fn(CallPhase) + Send + Sync>,
}

/// A phase of a call.
#[derive(Serialize, Deserialize)]
pub struct CallPhase {
    /// The backend's name for it, or none for loading the key.
    pub name: Option<String>,
    /// On the [`clock`](crate::clock).
    pub end: Duration,
    pub duration: Duration,
}

/// The result of [`Executor::prove`].
#[derive(Serialize, Deserialize)]
pub struct Proved {
    /// One for each witness, unchecked and without randomness.
    #[serde(with = "worker::wire::proofs")]
    pub proofs: Vec<Proof>,
    /// The time that getting the key onto the device took.
    pub loading: Duration,
    /// The time of the backend's own call.
    pub proving: Duration,
}

/// The ABI's `Memory`, in a form that a worker can send.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct DeviceMemory {
    pub held_bytes: u64,
    pub free_bytes: u64,
}
