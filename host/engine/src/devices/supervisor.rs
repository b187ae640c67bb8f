//! The task that keeps an executor on one device, probes it, and replaces it whenever it exits.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use proofbay_plugin_api::ErrorClass;
use proofbay_runtime::executor::{Executor, Fault};
use tokio::time::{Instant, sleep, timeout};

use super::Backend;
use crate::scheduler::{DeviceId, DeviceState};
use crate::{Engine, Event, STANDBY_DEVICE};

/// The first restart is at once. Then the back-off doubles from the first of these to the second.
const MIN_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// An executor that lives so long, or gives a good proof, resets the back-off.
const STABLE_LIFETIME: Duration = Duration::from_secs(60);
/// How long a retired device waits for its next trial.
const RETIREMENT: Duration = Duration::from_secs(300);
/// How often a worker's latest report of its device's memory is looked at.
const MEMORY_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Supervisor {
    pub(super) engine: Engine,
    pub(super) backend: Arc<Backend>,
    pub(super) device: DeviceId,
    pub(super) ordinal: u32,
}

impl Supervisor {
    /// Runs until a swap, or the engine's stop, takes the device away. Then it returns `None`.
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
                scheduler.device_mut(self.device).map(DeviceState::put_on_trial)
            })?;
            executor = self.restart(backoff == MAX_BACKOFF).await;
        }
    }

    /// Gives an executor the keys in memory, and waits until it is gone. Returns whether it
    /// served well, or `None` if the device has been taken away.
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
            let is_a_files_fault = fault.is_bus_error() && could_map && !may_map();
            let error = matches!(fault, Fault::Died(_)).then(|| fault.to_string());
            let blame = error.clone().filter(|_| !is_a_files_fault);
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

    /// Tells the scheduler how much memory the device has, until the executor exits. A backend in
    /// this process is asked only once here, and then after each call.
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
            // An exit is reported by `watch`.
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
        // Until the backend before has let go of the device, only the small, urgent keys are tried.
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

    /// Starts another executor. If that fails at the end of the back-off, it counts against the device.
    async fn restart(&self, is_backoff_at_maximum: bool) -> Option<Arc<dyn Executor>> {
        let ordinal = if self.ordinal == STANDBY_DEVICE { 0 } else { self.ordinal };
        let executor = match self.backend.start_executor(ordinal).await {
            Ok(executor) => executor,
            Err(fault) => {
                let error = fault.to_string();
                // A lack of memory is another program's doing.
                let counts = is_backoff_at_maximum && fault.class() != ErrorClass::OUT_OF_MEMORY;
                self.engine.update(|scheduler| match counts {
                    true => scheduler.strike(self.device, error.clone()),
                    false => scheduler.executor_exited(self.device, Some(error.clone())),
                });
                self.engine.emit(Event::DeviceStartFailed { device: self.ordinal, error });
                return None;
            }
        };
        // The urgent keys go on the device before any other work can. Their leases are held until
        // the scheduler knows the executor, and so would tell it of an eviction.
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
