//! The devices: which can work, which are retired, and replacing them all in a swap.

use std::sync::Arc;

use super::job::Stage;
use super::state::{CanaryRun, MAX_STRIKES};
use super::{Action, BackendLimits, DeviceId, DeviceState, Kind, Payloads, Scheduler};
use crate::{Event, Failure, STANDBY_DEVICE};

impl<P: Payloads> Scheduler<P> {
    pub(crate) fn devices(&self) -> &[DeviceState<P::Executor>] {
        &self.devices
    }

    /// Returns `None` once a swap has removed the device.
    pub(crate) fn device(&self, id: DeviceId) -> Option<&DeviceState<P::Executor>> {
        self.devices.iter().chain(&self.standby).find(|device| device.id == id)
    }

    pub(crate) fn device_mut(&mut self, id: DeviceId) -> Option<&mut DeviceState<P::Executor>> {
        self.devices.iter_mut().chain(&mut self.standby).find(|device| device.id == id)
    }

    /// Whether a device belongs to the serving backend.
    pub(super) fn is_serving(&self, id: DeviceId) -> bool {
        self.devices.iter().any(|device| device.id == id)
    }

    pub(crate) fn standby(&self) -> Option<&DeviceState<P::Executor>> {
        self.standby.as_ref()
    }

    /// Adds the standby, which has no executor yet. Returns false if backups are off or the engine has
    /// stopped.
    pub(crate) fn add_standby(&mut self, id: DeviceId) -> bool {
        let device = DeviceState::new(id, STANDBY_DEVICE, Vec::new(), Err(String::new()));
        let device = DeviceState { strikes: 0, last_error: None, ..device };
        self.standby = (self.settings.backups && !self.stopped).then_some(device);
        self.standby.is_some()
    }

    /// Records the name that events use for the standby's backend. If `outcome` is an error, the standby
    /// is retired.
    pub(crate) fn standby_described(&mut self, outcome: Result<Arc<str>, String>) {
        let Some(standby) = &mut self.standby else { return };
        match outcome {
            Ok(backend) => standby.backend = backend,
            Err(error) => {
                standby.strikes = MAX_STRIKES;
                standby.last_error = Some(error);
            }
        }
    }

    /// Switches to a new backend's devices, and returns the previous backend's executors. The caller
    /// shuts those executors down, and then ends the [handover](Self::set_handing_over). The new backend
    /// is a [canary](super::canary) for its first `canary_partitions` partitions.
    pub(crate) fn replace_devices(
        &mut self,
        limits: BackendLimits,
        devices: Vec<DeviceState<P::Executor>>,
        canary_partitions: usize,
    ) -> Vec<(DeviceId, P::Executor)> {
        let baseline = std::mem::take(&mut self.call_times);
        self.canary = (canary_partitions > 0).then(|| CanaryRun::new(canary_partitions, baseline));
        self.limits = limits;
        self.handing_over = true;
        self.keys.backend_changed();
        let old = std::mem::replace(&mut self.devices, devices);
        old.into_iter().filter_map(|device| Some((device.id, device.executor?))).collect()
    }

    pub(crate) fn set_handing_over(&mut self, handing_over: bool) {
        self.handing_over = handing_over;
    }

    pub(crate) fn is_handing_over(&self) -> bool {
        self.handing_over
    }

    /// Whether a call is running on a device. This also works for a device that a swap has removed.
    pub(crate) fn is_busy(&self, device: DeviceId) -> bool {
        self.calls_on(device).next().is_some()
    }

    /// Whether a device is still running a call that was late enough for its job to get a backup.
    pub(crate) fn is_stalled(&self, device: DeviceId) -> bool {
        self.calls_on(device).any(|call| call.is_overdue)
    }

    /// Fails every job, present and future, and frees every key. Returns the executors, for the caller to
    /// shut down.
    pub(crate) fn stop(&mut self) -> Vec<(DeviceId, P::Executor)> {
        self.keys.invalidate_all();
        self.stopped = true;
        self.devices.extend(self.standby.take());
        self.replace_devices(self.limits, Vec::new(), 0)
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped
    }

    /// Records that a device's executor has exited. `error` is the cause, or `None` if the exit is not
    /// the executor's fault, as after a shutdown.
    pub(crate) fn executor_exited(&mut self, id: DeviceId, error: Option<String>) {
        self.take_executor(id);
        if let Some(error) = &error {
            self.fail_canary(id, error);
        }
        if let Some(device) = self.device_mut(id) {
            device.last_error = error.or(device.last_error.take());
        }
    }

    /// Gives a device its new executor. Returns false if the device is gone or retired; the caller must
    /// then shut the executor down.
    pub(crate) fn executor_started(&mut self, id: DeviceId, executor: P::Executor) -> bool {
        let Some(device) = self.device_mut(id).filter(|device| !device.is_retired()) else {
            return false;
        };
        device.executor = Some(executor);
        device.restarts += 1;
        true
    }

    pub(crate) fn put_retired_devices_on_trial(&mut self) {
        self.devices
            .iter_mut()
            .chain(&mut self.standby)
            .for_each(DeviceState::recall_from_retirement);
    }

    /// Counts a failure (a *strike*) against a device. A single failure may be chance, so the executor is
    /// replaced only from the second strike on.
    pub(crate) fn strike(&mut self, id: DeviceId, error: String) {
        self.fail_canary(id, &error);
        let Some(device) = self.device_mut(id) else { return };
        let retires = device.strikes + 1 == MAX_STRIKES;
        device.strikes = MAX_STRIKES.min(device.strikes + 1);
        device.last_error = Some(error.clone());
        let is_repeated = device.strikes > 1;
        if retires {
            let device = device.ordinal;
            self.actions.push(Action::Emit(Event::DeviceRetired { device, error }));
        }
        if is_repeated && let Some(executor) = self.take_executor(id) {
            self.actions.push(Action::ShutDown(executor));
        }
    }

    pub(super) fn take_executor(&mut self, id: DeviceId) -> Option<P::Executor> {
        self.keys.set_device_keys(id, &[]);
        self.device_mut(id)?.executor.take()
    }

    /// Fails unless some device accepts this kind and is not retired.
    pub(crate) fn check_devices(&self, kind: Kind) -> Result<(), Failure> {
        let mut devices = self.devices.iter().filter(|device| device.takes(kind));
        if devices.clone().any(|device| !device.is_retired()) {
            return Ok(());
        }
        Err(match devices.find_map(|device| device.last_error.clone()) {
            Some(error) => Failure::AllRetired(error),
            None if self.stopped => Failure::Stopped,
            None => Failure::AllReserved(kind.name),
        })
    }

    /// How many devices accept this kind, whatever their condition. The result is at least 1.
    pub(crate) fn device_count(&self, kind: Kind) -> usize {
        self.devices.iter().filter(|device| device.takes(kind)).count().max(1)
    }

    /// The devices that accept `kind` and have at least `bytes` of memory. If no such device is left
    /// unretired, all devices that accept `kind` are returned, so that one of them refuses the job and
    /// the job does not wait for ever.
    pub(crate) fn devices_holding(
        &self,
        kind: Kind,
        bytes: u64,
    ) -> impl Iterator<Item = &DeviceState<P::Executor>> + Clone {
        let able = self.devices.iter().filter(move |device| device.takes(kind));
        let is_possible = able.clone().any(|device| device.holds(bytes) && !device.is_retired());
        able.filter(move |device| device.holds(bytes) || !is_possible)
    }

    /// Fails the jobs that no device can prove. A job whose proofs are all made needs no device, and
    /// continues.
    pub(super) fn fail_jobs_without_a_device(&mut self) {
        for id in self.jobs.select(|job| job.stage == Stage::Queued || job.needs_more_calls()) {
            if self.may_back_up(id) {
                self.give_up_if_hopeless(id);
            } else if let Err(failure) = self.check_devices(self.jobs[id].class.kind) {
                self.give_up(id, failure);
            } else {
                self.fail_if_no_device_has_room(id);
            }
        }
    }
}
