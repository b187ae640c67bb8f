//! An executor on this process's own threads. A backend that crashes takes the process with it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use proofbay_groth16::CompiledCircuit;
use proofbay_plugin_api::{Error, ErrorClass, Loading};
use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;

use super::device_with_keys::{DeviceWithKeys, Listeners};
use super::{DeviceMemory, Executor, Fault, KeyFootprint, KeyId, ProveCall, Proved, SharedKey};
use crate::Library;
use crate::device::TRACING_LOGGER;

/// Calls a backend on tokio's blocking threads.
pub struct InProcess {
    /// Each call holds a read lock. `shut_down` takes the write lock, and then drops the device.
    device: Arc<RwLock<Option<DeviceWithKeys>>>,
    shutting_down: CancellationToken,
}

impl InProcess {
    /// Opens a device. Options that are not given have their defaults.
    pub async fn open(
        library: Library,
        ordinal: u32,
        threads: usize,
        options: &[(String, String)],
    ) -> Result<Self, Fault> {
        let options = library
            .complete_options(options)
            .map_err(|error| Fault::Backend(Error::new(ErrorClass::BAD_INPUT, error)))?;
        let open =
            move || DeviceWithKeys::new(&library, ordinal, threads, &options, TRACING_LOGGER);
        let device = blocking(open).await?.map_err(Fault::Backend)?;
        Ok(Self { device: Arc::new(Some(device).into()), shutting_down: CancellationToken::new() })
    }

    /// Applies `read` to the device without waiting. Once `shut_down` has the lock, this returns the
    /// default.
    fn inspect<T: Default>(&self, read: impl FnOnce(&DeviceWithKeys) -> T) -> T {
        let device = self.device.try_read().ok();
        device.and_then(|device| device.as_ref().map(read)).unwrap_or_default()
    }

    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&DeviceWithKeys) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Fault> {
        let device = self.device.clone().read_owned().await;
        match blocking(move || device.as_ref().map(work)).await? {
            Some(Ok(output)) => Ok(output),
            Some(Err(error)) if self.is_alive() => Err(Fault::Backend(error)),
            _ => Err(Fault::ShutDown),
        }
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Fault> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| Fault::Backend(Error::new(ErrorClass::INTERNAL, error)))
}

#[async_trait]
impl Executor for InProcess {
    async fn footprint(&self, circuit: &CompiledCircuit) -> Result<KeyFootprint, Fault> {
        let circuit = circuit.clone();
        self.call(move |device| device.footprint(&circuit)).await
    }

    async fn preload_key(&self, key: &SharedKey) -> Result<(), Fault> {
        let key = key.clone();
        self.call(move |device| device.keys.preload(&key, Loading::default())).await
    }

    async fn drop_key(&self, id: KeyId) -> Result<(), Fault> {
        self.call(move |device| {
            device.keys.evict(id);
            Ok(())
        })
        .await
    }

    async fn prove(&self, call: ProveCall) -> Result<Proved, Fault> {
        let ProveCall { key, witnesses, priority, cancel, on_phase } = call;
        let cancel_flag = Arc::new(AtomicBool::new(false));
        let flag = cancel_flag.clone();
        let mut proving = std::pin::pin!(self.call(move |device| {
            let listeners =
                Listeners { on_loading: &|| (), on_growth: &|| (), on_phase: &on_phase };
            device.prove(&key, &witnesses, priority, &flag, listeners)
        }));
        tokio::select! {
            outcome = &mut proving => return outcome,
            () = cancel.cancelled() => {}
            () = self.shutting_down.cancelled() => {}
        }
        cancel_flag.store(true, Ordering::Relaxed);
        proving.await
    }

    fn loaded_keys(&self) -> Vec<KeyId> {
        self.inspect(|device| device.keys.ids())
    }

    fn memory(&self) -> DeviceMemory {
        self.inspect(DeviceWithKeys::memory)
    }

    fn pid(&self) -> Option<u32> {
        None
    }

    fn is_alive(&self) -> bool {
        !self.shutting_down.is_cancelled()
    }

    async fn exited(&self) -> Fault {
        self.shutting_down.cancelled().await;
        Fault::ShutDown
    }

    async fn shut_down(&self) {
        self.shutting_down.cancel();
        let mut device = self.device.clone().write_owned().await;
        // The lock is held until the device has closed, so that a second caller waits as well.
        let _ = blocking(move || *device = None).await;
    }
}
