//! The task that keeps an executor running on one device, probes it, and replaces it whenever it exits.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use proofbay_plugin_api::ErrorClass;
use proofbay_runtime::executor::{Executor, Fault};
use tokio::time::{Instant, sleep, timeout};

use super::InstalledBackend;
use crate::scheduler::{DeviceId, DeviceState};
use crate::{Engine, Event, STANDBY_DEVICE};

/// The first restart is immediate. After that, the back-off doubles from `MIN_BACKOFF` up to
/// `MAX_BACKOFF`.
const MIN_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// The back-off is reset once an executor has lived this long, or has made a valid proof.
const STABLE_LIFETIME: Duration = Duration::from_secs(60);
/// How long a retired device waits for its next trial.
const RETIREMENT: Duration = Duration::from_secs(300);
/// How often the supervisor reads a worker's latest report of its device's memory.
const MEMORY_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Supervisor {
    pub(super) engine: Engine,
    pub(super) backend: Arc<InstalledBackend>,
    pub(super) device: DeviceId,
    pub(super) ordinal: u32,
}

impl Supervisor {
    /// Runs until the device is removed by a swap or because the engine stops. Always returns `None`; the
    /// `Option` is there so that the body can use `?`.
    pub(super) async fn run(self, mut executor: Option<Arc<dyn Executor>>) -> Option<()> {
        let mut backoff = Duration::ZERO;
        loop {
            if let Some(executor) = executor
                && self.watch(&executor).await?
            {
                backoff = Duration::ZERO;
            }
            sleep(backoff).await;
            backoff = (2 * backoff).clamp(MIN_BACKOFF, MAX_BACKOFF);

            let is_recalled = self.engine.wait_until(|scheduler| {
                scheduler.device(self.device).is_none_or(|device| !device.is_retired())
            });
            let _ = timeout(RETIREMENT, is_recalled).await;
            self.engine.update(|scheduler| {
                scheduler.device_mut(self.device).map(DeviceState::recall_from_retirement)
            })?;
            executor = self.restart(backoff == MAX_BACKOFF).await;
        }
    }

    /// Preloads the keys that are in memory onto an executor, and waits until the executor exits. Returns
    /// whether it served well enough to reset the back-off, or `None` if the device has been removed.
    async fn watch(&self, executor: &Arc<dyn Executor>) -> Option<bool> {
        let proofs = || self.engine.read(|scheduler| Some(scheduler.device(self.device)?.proofs));
        let proofs_before = proofs()?;
        let start = Instant::now();
        let may_map = || self.engine.read(|scheduler| scheduler.keys.may_map);
        let could_map = may_map();
        let report_exit = async {
            let fault = executor.exited().await;
            if fault.is_bus_error() {
                self.engine.stop_mapping_keys();
            }
            let is_file_fault = fault.is_bus_error() && could_map && !may_map();
            let error = matches!(fault, Fault::Died(_)).then(|| fault.to_string());
            let blame = error.clone().filter(|_| !is_file_fault);
            self.engine.update(|scheduler| scheduler.executor_exited(self.device, blame));
            error
        };
        let preload_and_probe = async {
            self.preload_keys(executor).await;
            tokio::select! {
                _ = executor.exited() => {}
                _ = self.probe_until_failure(executor) => executor.shut_down().await,
            }
        };
        let (error, (), ()) =
            tokio::join!(report_exit, preload_and_probe, self.watch_memory(executor));
        let has_proved = proofs()? > proofs_before;
        if let Some(error) = error {
            self.engine.emit(Event::DeviceLost { device: self.ordinal, error });
        }
        let was_stable = start.elapsed() > STABLE_LIFETIME;
        executor.shut_down().await;
        Some(has_proved || was_stable)
    }

    /// Reports the device's memory to the scheduler at intervals, until the executor exits. The standby
    /// and a backend in this process are asked only once here, and after that at the end of each call.
    async fn watch_memory(&self, executor: &Arc<dyn Executor>) {
        loop {
            let memory = executor.memory();
            self.engine.update(|scheduler| scheduler.device_memory_seen(self.device, memory));
            let is_watched = self.backend.has_workers() && self.ordinal != STANDBY_DEVICE;
            if !is_watched || timeout(MEMORY_INTERVAL, executor.exited()).await.is_ok() {
                return;
            }
        }
    }

    /// Returns only when a probe has failed.
    async fn probe_until_failure(&self, executor: &Arc<dyn Executor>) {
        let Some(known_answer) = self.backend.known_answer() else { return pending().await };
        loop {
            let interval =
                self.engine.wait_for(|scheduler| scheduler.settings.probe_interval).await;
            let changed = self.engine.wait_until(|s| s.settings.probe_interval != Some(interval));
            if timeout(interval, changed).await.is_ok() || executor.pending_calls() > 0 {
                continue;
            }
            // If the executor has exited, `watch` reports that.
            if let Err(fault) = known_answer.probe(&**executor).await
                && executor.is_alive()
            {
                let error = fault.to_string();
                self.engine.emit(Event::ProbeFailed { device: self.ordinal, error: error.clone() });
                return self.engine.update(|scheduler| scheduler.strike(self.device, error));
            }
        }
    }

    async fn preload_keys(&self, executor: &Arc<dyn Executor>) {
        // Until the previous backend has released the device, preload only the small keys that are never
        // evicted.
        for key in self.engine.lease_each().filter(|key| key.spec.class.keeps_key) {
            key.preload_on(self.device, executor).await;
        }
        self.engine
            .wait_until(|scheduler| !scheduler.is_handing_over() || !executor.is_alive())
            .await;
        for key in self.engine.lease_each() {
            key.preload_on(self.device, executor).await;
        }
    }

    /// Starts a new executor. A failed start counts against the device once the back-off is at its
    /// maximum.
    async fn restart(&self, is_backoff_at_maximum: bool) -> Option<Arc<dyn Executor>> {
        let ordinal = if self.ordinal == STANDBY_DEVICE { 0 } else { self.ordinal };
        let executor = match self.backend.start_executor(ordinal).await {
            Ok(executor) => executor,
            Err(fault) => {
                let error = fault.to_string();
                // A lack of memory is caused by another program, so it does not count against the device.
                let counts = is_backoff_at_maximum && fault.class() != ErrorClass::OUT_OF_MEMORY;
                self.engine.update(|scheduler| match counts {
                    true => scheduler.strike(self.device, error.clone()),
                    false => scheduler.executor_exited(self.device, Some(error.clone())),
                });
                self.engine.emit(Event::DeviceStartFailed { device: self.ordinal, error });
                return None;
            }
        };
        // Put the urgent keys on the device before any other work can reach it. Their leases are held
        // until the scheduler knows of the executor, because only then would the executor be told when a
        // key is freed.
        let urgent: Vec<_> =
            self.engine.lease_each().filter(|key| key.spec.class.keeps_key).collect();
        for key in &urgent {
            key.preload_on(self.device, &executor).await;
        }
        if !executor.is_alive()
            || !self
                .engine
                .update(|scheduler| scheduler.executor_started(self.device, executor.clone()))
        {
            executor.shut_down().await;
            return None;
        }
        self.engine.emit(Event::DeviceRestarted { device: self.ordinal, worker: executor.pid() });
        Some(executor)
    }
}
