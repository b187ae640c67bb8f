//! The daemon at one moment, for `proofbay status`, `/status` and the metrics.

use proofbay_engine::{BackendStatus, Condition, DeviceStatus, KeyStatus};
use proofbay_filecoin::Kind;

use crate::Daemon;
use crate::rpc::control::{Backend, Device, Key, Memory, Queue, Setting, State};
use crate::rpc::kind_name;

impl Daemon {
    pub(crate) fn state(&self) -> State {
        let status = self.engine.status();
        let stopping = *self.stopping.read();
        State {
            format: 1,
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_ms: self.started.elapsed().as_millis() as u64,
            healthy: !stopping
                && status.devices.iter().any(|device| device.condition == Condition::Ready),
            stopping,
            backend: Some(backend(status.backend)),
            devices: status.devices.into_iter().map(device).collect(),
            keys: status.keys.into_iter().map(key).collect(),
            queues: self.queues(),
            memory: Some(Memory {
                budget_bytes: status.budget_bytes,
                key_bytes: status.key_bytes,
                witness_bytes: status.witness_bytes,
                request_bytes: status.request_bytes,
            }),
        }
    }

    pub(crate) fn queues(&self) -> Vec<Queue> {
        let jobs: Vec<_> =
            self.jobs.unfinished().iter().map(|job| (job.kind, job.is_running())).collect();
        let queue = |kind| {
            let [pending, running] = [false, true]
                .map(|running| jobs.iter().filter(|&&job| job == (kind, running)).count() as u32);
            let [completed, failed] = self.metrics.ended(kind);
            Queue { kind: kind_name(kind).into(), pending, running, completed, failed }
        };
        Kind::ALL.map(queue).into()
    }
}

pub(crate) fn backend(status: BackendStatus) -> Backend {
    let (path, sha256) = status.file.unwrap_or_default();
    Backend {
        name: status.name,
        version: status.version,
        path: path.to_string_lossy().into(),
        sha256,
        options: status.options.into_iter().map(|(name, value)| Setting { name, value }).collect(),
    }
}

fn device(status: DeviceStatus) -> Device {
    Device {
        ordinal: status.ordinal,
        name: status.name,
        uuid: status.uuid,
        condition: match status.condition {
            Condition::Ready => "ready",
            Condition::Retired => "retired",
            _ => "restarting",
        }
        .into(),
        trouble: status.trouble.unwrap_or_default(),
        worker_pid: status.worker_pid.unwrap_or(0),
        reserved_for: status.reserved_for.into_iter().map(String::from).collect(),
        memory_bytes: status.memory_bytes,
        held_bytes: status.held_bytes,
        free_bytes: status.free_bytes,
        job_id: status.job.map(|(id, _)| id).unwrap_or_default(),
        restarts: status.restarts,
        proofs: status.proofs,
        busy_ms: status.busy.as_millis() as u64,
    }
}

fn key(status: KeyStatus) -> Key {
    let place = match (status.on_device, status.is_read) {
        (true, _) => "device",
        (_, true) => "host",
        _ => "reading",
    };
    Key {
        circuit: status.name,
        place: place.into(),
        bytes: status.bytes,
        users: status.users as u32,
    }
}
