//! Backends and their devices: starting an executor on each device, restarting it after a failure, and
//! swapping the backend.

mod backend;
mod known_answer;
mod placement;
mod standby;
mod supervisor;
mod swap;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use proofbay_runtime::executor::Executor;
use tokio::time::timeout;

pub(crate) use self::backend::InstalledBackend;
pub use self::backend::{BackendChoice, BackendStatus};
use crate::Engine;
use crate::scheduler::DeviceId;

/// How long a stopping engine waits for its keys to leave memory.
const FREEING_TIMEOUT: Duration = Duration::from_secs(10);

impl Engine {
    /// Gives every retired device its next trial now, without the usual wait.
    pub fn recall_retired(&self) {
        self.update(|scheduler| scheduler.put_retired_devices_on_trial());
    }

    /// Takes the key of the known-answer test off each device. That key gives way to any other, so only
    /// without it does [`Self::status`] show all the memory that a new key can have.
    pub async fn unload_test_key(&self) {
        let backend = self.backend();
        let Some(known_answer) = backend.known_answer() else { return };
        for (_, executor) in self.executors() {
            // A device's supervisor reports an executor that has failed.
            let _ = known_answer.unload(&*executor).await;
        }
    }

    /// Fails every job, shuts down every executor, and waits until the executors have exited and the keys
    /// are freed. It waits at most ten seconds for the keys, because storage can hang while a key is
    /// being read.
    pub async fn stop(&self) {
        let executors = self.update(|scheduler| scheduler.stop());
        shut_down_all(executors.iter().map(|(_, executor)| executor)).await;
        let keys_freed = self.wait_until(|scheduler| scheduler.keys.total_bytes() == 0);
        let _ = timeout(FREEING_TIMEOUT, self.unless_failed(keys_freed)).await;
    }

    pub(crate) fn backend(&self) -> Arc<InstalledBackend> {
        self.0.backend.lock().clone()
    }

    /// The devices that currently have an executor, each with that executor.
    pub(crate) fn executors(&self) -> Vec<(DeviceId, Arc<dyn Executor>)> {
        self.read(|scheduler| {
            let devices = scheduler.devices().iter();
            devices.filter_map(|device| Some((device.id, device.executor.clone()?))).collect()
        })
    }
}

fn next_device_id() -> DeviceId {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

async fn shut_down_all(executors: impl IntoIterator<Item = &Arc<dyn Executor>>) {
    futures_util::future::join_all(executors.into_iter().map(|executor| executor.shut_down()))
        .await;
}
