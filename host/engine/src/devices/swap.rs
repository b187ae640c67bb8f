//! Installing a backend, either when the engine starts or in place of the current backend.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use proofbay_plugin_api::{ErrorClass, Loading};
use proofbay_runtime::executor::{Executor, Fault};
use tokio::time::timeout;

use super::placement::Placement;
use super::supervisor::Supervisor;
use super::{InstalledBackend, next_device_id, shut_down_all};
use crate::scheduler::DeviceState;
use crate::{BackendChoice, BackendStatus, Canary, Engine, Failure, run_detached};

/// How long the running calls of a replaced backend may continue. After that, the new backend repeats
/// them.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a new backend has to report what a key costs. If it does not answer, the old cost is kept.
const FOOTPRINT_TIMEOUT: Duration = Duration::from_secs(10);

type Started = Result<Arc<dyn Executor>, Fault>;

impl Engine {
    /// Replaces the backend. The new backend gets work only once its executors have started. If it starts
    /// on fewer devices than are working now (or than it has, if that is fewer), the swap fails and the
    /// old backend keeps serving.
    ///
    /// No job is lost. A key is read again only if the new backend does not accept its form.
    pub async fn swap(&self, choice: BackendChoice) -> Result<BackendStatus, Failure> {
        let engine = self.clone();
        // Run in a separate task, so that the swap is not left half done if the caller drops this future.
        let swap = self.spawn(async move {
            let _swapping = engine.0.swapping.lock().await;
            let working = engine.read(|scheduler| {
                scheduler.devices().iter().filter(|device| !device.is_retired()).count()
            });
            let is_rollback = choice.is_rollback;
            let backend = Arc::new(InstalledBackend::new(choice, Some(&engine.backend())).await?);
            if !is_rollback {
                engine.check_keys_for(&backend).await?;
            }
            engine.install(&backend, working).await?;
            Ok(backend.status())
        });
        swap.await.map_err(|_| Failure::Stopped)??
    }

    /// Waits until a canary has passed or failed.
    pub async fn until_canary_is_judged(&self) {
        self.wait_until(|scheduler| {
            matches!(scheduler.canary(), Some(Canary::Passed | Canary::Failed(_)))
        })
        .await;
    }

    /// Ends the canary, whatever its verdict. The backend then serves like any other.
    pub fn end_canary(&self) {
        self.update(|scheduler| scheduler.end_canary());
    }

    /// Removes the evictable keys from the devices, and starts no ordinary work until the future `until`
    /// completes. Another process can open the devices in the meantime.
    pub async fn lend_devices<T>(&self, until: impl Future<Output = T>) -> T {
        let _swapping = self.0.swapping.lock().await;
        self.empty_devices().await;
        let output = until.await;
        self.update(|scheduler| scheduler.set_handing_over(false));
        output
    }

    /// Makes `backend` the serving backend, provided that at least `needed` of its devices start. If it
    /// has fewer devices than that, all of them must start.
    pub(crate) async fn install(
        &self,
        backend: &Arc<InstalledBackend>,
        needed: usize,
    ) -> Result<(), Failure> {
        let placements = backend.placements()?;
        let started = self.start_executors(backend, &placements, needed).await?;
        let device = |(placement, started): (Placement, Started)| {
            let Placement { ordinal, reserved_for } = placement;
            let executor = started.map_err(|fault| fault.to_string());
            let mut device = DeviceState::new(next_device_id(), ordinal, reserved_for, executor);
            device.backend = backend.label();
            device.memory_bytes = backend.device(ordinal).memory_bytes;
            device
        };
        let devices: Vec<_> = placements.into_iter().zip(started).map(device).collect();
        let new: Vec<_> = devices.iter().map(|d| (d.id, d.ordinal, d.executor.clone())).collect();

        let old = self.update(|scheduler| {
            if scheduler.is_stopped() {
                return Err(Failure::Stopped);
            }
            let replaced = std::mem::replace(&mut *self.0.backend.lock(), backend.clone());
            if replaced.needs_queries() != backend.needs_queries() {
                scheduler.keys.invalidate_all();
            }
            let unfit = scheduler
                .keys
                .all_resident()
                .filter(|(_, key)| !backend.takes(key.points(), &scheduler.settings));
            for id in Vec::from_iter(unfit.map(|(id, _)| id)) {
                scheduler.keys.revoke(id);
            }
            let old =
                scheduler.replace_devices(backend.limits(), devices, backend.canary_partitions());
            if backend.may_be_slower() {
                scheduler.allow_slow_canary();
            }
            Ok(old)
        })?;
        for (device, ordinal, executor) in new {
            let supervisor =
                Supervisor { engine: self.clone(), backend: backend.clone(), device, ordinal };
            self.spawn(supervisor.run(executor));
        }

        join_all(old.iter().map(async |(device, executor)| {
            let drained = self.wait_until(|scheduler| !scheduler.is_busy(*device));
            let _ = timeout(HANDOVER_TIMEOUT, drained).await;
            executor.shut_down().await;
        }))
        .await;
        self.update(|scheduler| scheduler.set_handing_over(false));
        self.update_key_costs().await;
        Ok(())
    }

    /// Fails if a loaded key is in a form that `backend` does not accept, and has no file in an accepted
    /// form.
    async fn check_keys_for(&self, backend: &InstalledBackend) -> Result<(), Failure> {
        let forms = backend.key_forms();
        let unfit = self.lease_each().filter(|key| !forms.contains(key.key.points().form()));
        let files = Vec::from_iter(unfit.map(|key| key.key.files.clone()));
        let checked =
            run_detached(move || files.iter().try_for_each(|files| files.check_for(forms)));
        checked.await?.map_err(|error| {
            Failure::Backend(format!("this backend does not take a key that is in use: {error}"))
        })
    }

    async fn start_executors(
        &self,
        backend: &InstalledBackend,
        placements: &[Placement],
        needed: usize,
    ) -> Result<Vec<Started>, Failure> {
        let start_all = || join_all(placements.iter().map(|p| backend.start_executor(p.ordinal)));
        let mut started = start_all().await;
        let lacks_memory = |started: &Started| {
            started.as_ref().is_err_and(|f| f.class() == ErrorClass::OUT_OF_MEMORY)
        };
        if started.iter().any(lacks_memory) {
            shut_down_all(started.iter().flatten()).await;
            self.empty_devices().await;
            started = start_all().await;
        }

        let failures = placements.iter().zip(&started).filter_map(|(placement, started)| {
            let ordinal = placement.ordinal;
            Some(format!(
                "device {ordinal} ({}): {}",
                backend.device(ordinal).name,
                started.as_ref().err()?
            ))
        });
        let failures: Vec<_> = failures.collect();
        if started.len() - failures.len() < needed.clamp(1, started.len()) {
            shut_down_all(started.iter().flatten()).await;
            self.update(|scheduler| scheduler.set_handing_over(false));
            return Err(match started.iter().any(lacks_memory) {
                true => Failure::NoDeviceMemory(failures.join("; ")),
                false => Failure::Backend(failures.join("; ")),
            });
        }
        failures.iter().for_each(|failure| tracing::error!("serving without {failure}"));
        Ok(started)
    }

    /// Makes room on a card that the serving backend has filled, so that another backend can start: holds
    /// back ordinary work, and drops the evictable keys from the devices.
    async fn empty_devices(&self) {
        self.update(|scheduler| scheduler.set_handing_over(true));
        let executors = self.executors();
        for key in self.lease_each().filter(|key| key.spec.is_evictable()) {
            join_all(executors.iter().map(|(_, executor)| executor.drop_key(key.id()))).await;
        }
        executors.iter().for_each(|(device, executor)| self.sync_device_keys(*device, executor));
    }

    /// Estimates the cost of each loaded key again, because the new backend's memory footprint may
    /// differ.
    async fn update_key_costs(&self) {
        for key in self.lease_each() {
            // `IN_MEMORY` marks a key whose points were all counted against the budget. The backend may
            // page-lock all of such a key, so it must not be estimated as a mapped file now.
            let is_mapped = key.key.shared.lockable_bytes != Loading::IN_MEMORY;
            let cost = self.key_cost(&key.spec, key.key.circuit(), is_mapped);
            if let Ok(Ok(cost)) = timeout(FOOTPRINT_TIMEOUT, cost).await {
                self.update(|scheduler| scheduler.keys.set_cost(key.id(), cost));
            }
        }
    }
}
