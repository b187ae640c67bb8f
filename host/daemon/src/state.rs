//! The daemon at one moment, for `proofbay status`, `/status` and the metrics.

use std::sync::atomic::Ordering;

use proofbay_engine::{Canary, Condition, DeviceStatus, KeyStatus, Status};
use proofbay_filecoin::Kind;

use crate::Daemon;
use crate::rpc::control::{Backend, Device, Key, Memory, Queue, Setting, State};
use crate::rpc::kind_name;

impl Daemon {
    pub(crate) fn state(&self) -> State {
        let status = self.engine.status();
        let kinds = Kind::ALL.map(|kind| self.readiness(kind, &status));
        let served = || kinds.iter().filter(|kind| kind.served);
        State {
            format: 1,
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_ms: self.started.elapsed().as_millis() as u64,
            healthy: self.is_healthy(&status),
            stopping: self.intake.is_stopping(),
            draining: self.intake.is_draining.load(Ordering::Relaxed),
            ready: served().count() > 0 && served().all(|kind| kind.ready),
            kinds: kinds.into(),
            standby: status.standby.map_or("", condition).into(),
            backend: Some(self.backend(&status)),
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
        let jobs = self.jobs.unfinished();
        let queue = |kind| {
            let jobs = || jobs.iter().filter(|job| job.kind == kind);
            let running = jobs().filter(|job| job.is_running()).count() as u32;
            let pending = jobs().count() as u32 - running;
            let oldest_ms = jobs().map(|job| job.age().as_millis() as u64).max().unwrap_or(0);
            let [completed, failed] = self.metrics.ended(kind);
            Queue { kind: kind_name(kind).into(), pending, running, completed, failed, oldest_ms }
        };
        Kind::ALL.map(queue).into()
    }

    fn backend(&self, status: &Status) -> Backend {
        let backend = status.backend.clone();
        let (path, sha256) = backend.file.unwrap_or_default();
        let standing = self.backends.standing();
        Backend {
            name: backend.name,
            version: backend.version,
            path: path.to_string_lossy().into(),
            sha256,
            options: backend
                .options
                .into_iter()
                .map(|(name, value)| Setting { name, value })
                .collect(),
            canary: if let Some(Canary::Running(partitions)) = status.canary {
                partitions as u32
            } else {
                0
            },
            fallback_reason: standing.fallback_reason.unwrap_or_default(),
            saved: standing.is_saved,
        }
    }
}

fn condition(condition: Condition) -> &'static str {
    match condition {
        Condition::Ready => "ready",
        Condition::Retired => "retired",
        _ => "restarting",
    }
}

fn device(status: DeviceStatus) -> Device {
    Device {
        ordinal: status.ordinal,
        name: status.name,
        uuid: status.uuid,
        condition: condition(status.condition).into(),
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
