//! The engine at one moment.

use std::time::Duration;

use proofbay_runtime::clock;

use crate::keys::KeyState;
use crate::scheduler::DeviceState;
use crate::{BackendStatus, Canary, Engine, Kind};

/// The engine at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say what the rest are")]
pub struct Status {
    pub backend: BackendStatus,
    pub canary: Option<Canary>,
    pub devices: Vec<DeviceStatus>,
    /// The condition of the standby, if there is one.
    pub standby: Option<Condition>,
    pub keys: Vec<KeyStatus>,
    /// The memory budget. The next three fields are what counts against it.
    pub budget_bytes: u64,
    pub request_bytes: u64,
    pub key_bytes: u64,
    pub witness_bytes: u64,
}

/// Whether a device can work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Condition {
    /// The device has an executor.
    Ready,
    /// The device's executor is being replaced.
    Restarting,
    /// The device kept failing, and gets no work until its next trial.
    Retired,
}

impl Condition {
    fn of<E>(device: &DeviceState<E>) -> Self {
        match device.executor {
            Some(_) => Self::Ready,
            None if device.is_retired() => Self::Retired,
            None => Self::Restarting,
        }
    }
}

/// A device at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say what the rest are")]
pub struct DeviceStatus {
    pub ordinal: u32,
    pub name: String,
    pub uuid: String,
    pub condition: Condition,
    /// Whether the device is still running a call that was late enough for its job to get a backup.
    pub is_stalled: bool,
    /// The device's last error.
    pub trouble: Option<String>,
    pub worker_pid: Option<u32>,
    pub reserved_for: Vec<&'static str>,
    pub memory_bytes: u64,
    pub held_bytes: u64,
    pub free_bytes: u64,
    /// The id and kind of the most urgent job that the device is working on.
    pub job: Option<(String, Kind)>,
    pub restarts: u64,
    /// How many of the device's partition proofs have verified.
    pub proofs: u64,
    /// The total time for which the device has been running a call.
    pub busy: Duration,
}

impl DeviceStatus {
    /// Whether the device takes jobs of this kind. It does unless it is reserved for other kinds.
    pub fn takes(&self, kind: Kind) -> bool {
        kind.is_allowed_by(&self.reserved_for)
    }
}

/// A key at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KeyStatus {
    /// The name of the key's circuit.
    pub name: String,
    /// The bytes that the key counts against the budget.
    pub bytes: u64,
    /// False while the key is being read.
    pub is_read: bool,
    /// Whether any device holds the key too.
    pub on_device: bool,
    /// How many jobs are using the key.
    pub users: usize,
}

impl Engine {
    /// The engine's current state.
    pub fn status(&self) -> Status {
        let (mut status, executors) = self.read(|scheduler| {
            let backend = self.backend();
            let devices = scheduler.devices().iter().map(|device| {
                let info = backend.device(device.ordinal);
                DeviceStatus {
                    ordinal: device.ordinal,
                    name: info.name.clone(),
                    uuid: info.uuid.clone(),
                    condition: Condition::of(device),
                    is_stalled: scheduler.is_stalled(device.id),
                    trouble: device.last_error.clone(),
                    worker_pid: device.executor.as_ref().and_then(|executor| executor.pid()),
                    reserved_for: device.reserved_for.clone(),
                    memory_bytes: info.memory_bytes,
                    held_bytes: 0,
                    free_bytes: 0,
                    job: scheduler.current_job(device.id).map(|(id, kind)| (id.to_string(), kind)),
                    restarts: device.restarts,
                    proofs: device.proofs,
                    busy: device.busy_time(clock()),
                }
            });
            let in_memory = scheduler
                .keys
                .current()
                .filter(|(_, key)| matches!(key.state, KeyState::Reading | KeyState::Resident(_)));
            let keys = in_memory.map(|(id, key)| KeyStatus {
                name: key.spec.name.clone(),
                bytes: key.counted_bytes(),
                is_read: key.resident().is_some(),
                on_device: key.is_on_any_device(),
                users: scheduler.key_users(id),
            });
            let status = Status {
                backend: backend.status(),
                canary: scheduler.canary().cloned(),
                devices: devices.collect(),
                standby: scheduler.standby().map(Condition::of),
                keys: keys.collect(),
                budget_bytes: scheduler.budget.total,
                request_bytes: scheduler.budget.request_bytes,
                key_bytes: scheduler.keys.total_bytes(),
                witness_bytes: scheduler.budget.witness_bytes(),
            };
            let executors = scheduler.devices().iter().map(|device| device.executor.clone());
            (status, executors.collect::<Vec<_>>())
        });
        // This may call the backend, so it is done outside the scheduler's lock.
        for (device, executor) in status.devices.iter_mut().zip(executors) {
            let memory = executor.map(|executor| executor.memory()).unwrap_or_default();
            device.held_bytes = memory.held_bytes;
            device.free_bytes = memory.free_bytes;
        }
        status.keys.sort_by(|a, b| a.name.cmp(&b.name));
        status
    }

    /// With `true`, waits until some device can work. With `false`, waits until none can.
    pub async fn until_health_is(&self, healthy: bool) {
        self.wait_until(|scheduler| {
            scheduler.devices().iter().any(|device| device.executor.is_some()) == healthy
        })
        .await;
    }
}
