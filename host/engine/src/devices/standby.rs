//! The standby: a worker that runs the built-in CPU backend, for the backups that no device can prove.

use std::sync::Arc;
use std::time::Duration;

use super::supervisor::Supervisor;
use super::{InstalledBackend, next_device_id};
use crate::scheduler::DeviceId;
use crate::{BackendChoice, Engine, Event, STANDBY_DEVICE};

/// The pause before the next try, if even describing the standby's backend has failed.
const RETRY_DELAY: Duration = Duration::from_secs(10);
/// The standby proves only small circuits, so it does not need a CPU backend's usual timeout of an hour.
const WATCHDOG: Duration = Duration::from_secs(60);

impl Engine {
    /// Keeps a standby running whenever the settings ask for backups, until the engine stops.
    pub(crate) async fn keep_standby(self) {
        loop {
            self.wait_until(|scheduler| {
                let has_workers = self.backend().has_workers();
                scheduler.is_stopped() || scheduler.settings.backups && has_workers
            })
            .await;
            if self.read(|scheduler| scheduler.is_stopped()) {
                return;
            }
            // Register the standby with the scheduler before starting it, so that a job can wait for it.
            let device = next_device_id();
            if self.update(|scheduler| scheduler.add_standby(device)) {
                self.supervise_standby(device).await;
            }
        }
    }

    async fn supervise_standby(&self, device: DeviceId) {
        let choice = BackendChoice { watchdog: Some(WATCHDOG), ..BackendChoice::default() };
        match InstalledBackend::new(choice, Some(&self.backend())).await.map(Arc::new) {
            Ok(backend) => {
                self.update(|scheduler| scheduler.standby_described(Ok(backend.label())));
                let engine = self.clone();
                Supervisor { engine, backend, device, ordinal: STANDBY_DEVICE }.run(None).await;
            }
            Err(failure) => {
                let error = failure.to_string();
                self.update(|scheduler| scheduler.standby_described(Err(error.clone())));
                self.emit(Event::DeviceStartFailed { device: STANDBY_DEVICE, error });
                tokio::time::sleep(RETRY_DELAY).await;
            }
        }
    }
}
