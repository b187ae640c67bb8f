//! An executor in a child process, as its parent sees it.

mod child;
mod connection;
mod process;
pub(super) mod wire;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use proofbay_groth16::CompiledCircuit;

pub use self::child::run_worker;
use self::connection::Connection;
pub use self::process::{OUTPUT_TARGET, WORKER_ARGUMENT};
pub use self::wire::MAX_BATCH;
use self::wire::{Command, FileHeader, KeyHeader};
use super::{
    DeviceMemory, Executor, Fault, KeyFootprint, KeyId, ProveCall, Proved, SharedKey, Witnesses,
};
use crate::{BackendInfo, LibraryFile};
use proofbay_keys::KeyMaterial;

/// How long to wait for a killed process to exit and free its memory. A process that is stuck in a driver
/// never exits.
const EXIT_TIMEOUT: Duration = Duration::from_secs(30);

/// A worker process. Dropping this kills it.
pub struct Worker {
    pid: u32,
    connection: Arc<Connection>,
}

impl Worker {
    /// Makes the worker load a library, or the built-in backend if `library` is `None`.
    pub async fn load_library(&self, library: Option<&LibraryFile>) -> Result<BackendInfo, Fault> {
        let header = |file: &LibraryFile| FileHeader {
            path: file.path.clone().into(),
            sha256: file.sha256.clone(),
            base_name: file.base_name.clone(),
        };
        let files = std::iter::successors(library, |file| file.base());
        let (headers, copies): (_, Vec<_>) =
            files.map(|file| (header(file), file.copy.as_fd())).unzip();
        self.connection.ask(Command::LoadLibrary(headers), &copies).await
    }

    /// Makes the worker open a device. Options that are not given come from the device's tuning file, or
    /// else have their defaults.
    pub async fn open(
        &self,
        ordinal: u32,
        threads: usize,
        options: &[(String, String)],
    ) -> Result<(), Fault> {
        self.connection.ask(Command::Open { ordinal, threads, options: options.into() }, &[]).await
    }
}

#[async_trait]
impl Executor for Worker {
    async fn footprint(&self, circuit: &CompiledCircuit) -> Result<KeyFootprint, Fault> {
        self.connection.ask(Command::Footprint, &[circuit.buffer().fd()]).await
    }

    async fn preload_key(&self, key: &SharedKey) -> Result<(), Fault> {
        let (header, descriptors) = message_parts(key);
        self.connection.ask(Command::PreloadKey(header), &descriptors).await
    }

    async fn drop_key(&self, id: KeyId) -> Result<(), Fault> {
        self.connection.ask(Command::DropKey(id), &[]).await
    }

    async fn prove(&self, call: ProveCall) -> Result<Proved, Fault> {
        let ProveCall { key, witnesses, priority, cancel, on_phase } = &call;
        let (key, mut descriptors) = message_parts(key);
        let is_growing = matches!(witnesses, Witnesses::Growing(_));
        let witnesses = match witnesses {
            Witnesses::Batch(batch) => batch.iter().map(|witness| witness.buffer().fd()).collect(),
            Witnesses::Growing(witness) => vec![witness.fd()],
        };
        descriptors.extend(&witnesses);
        let command = Command::Prove { key, priority: priority.0, is_growing };
        let proved: Proved =
            self.connection.call(command, &descriptors, *priority, cancel, on_phase).await?;
        match proved.proofs.len() == witnesses.len() {
            true => Ok(proved),
            false => Err(self.connection.close(Fault::Died("sent a damaged reply".into()))),
        }
    }

    fn loaded_keys(&self) -> Vec<KeyId> {
        self.connection.usage().keys
    }

    fn memory(&self) -> DeviceMemory {
        self.connection.usage().memory
    }

    fn pending_calls(&self) -> usize {
        self.connection.pending_calls()
    }

    fn pid(&self) -> Option<u32> {
        Some(self.pid)
    }

    fn is_alive(&self) -> bool {
        !self.connection.closed.initialized()
    }

    async fn exited(&self) -> Fault {
        self.connection.closed.wait().await.clone()
    }

    async fn shut_down(&self) {
        self.connection.close(Fault::ShutDown);
        let _ = tokio::time::timeout(EXIT_TIMEOUT, self.connection.reaped.wait()).await;
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.connection.close(Fault::ShutDown);
    }
}

fn message_parts(key: &SharedKey) -> (KeyHeader, Vec<BorrowedFd<'_>>) {
    let KeyMaterial { circuit, points, path } = &*key.material;
    let offset = points.buffer().offset();
    let &SharedKey { id, evictable, lockable_bytes, .. } = key;
    let header = KeyHeader { id, path: path.into(), evictable, lockable_bytes, offset };
    (header, vec![circuit.buffer().fd(), points.buffer().fd()])
}
