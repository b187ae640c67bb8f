//! A snapshot of the daemon, for `proofbay status`, `/status` and the metrics.

use proofbay_client::proto::control::{
    Backend, Device, Key, Memory, Queue, Readiness, Setting, State,
};
use proofbay_engine::{Canary, Condition, DeviceStatus, KeyStatus, Status};

use super::Daemon;
use crate::config::{Kind, kind_name};
use crate::lifecycle::machine::{Machine, Setback};
use crate::lifecycle::{are_ready, is_alive, readiness, readiness_by_name};

impl Daemon {
    pub(super) fn state(&self) -> State {
        let queues = self.queues();
        self.lifecycle.read_with_engine(|machine, status| {
            let kinds = of_shown_kinds(machine, &status);
            State {
                format: 1,
                version: env!("CARGO_PKG_VERSION").into(),
                uptime_ms: self.started.elapsed().as_millis() as u64,
                healthy: is_alive(machine, &status),
                stopping: machine.is_stopping(),
                draining: machine.is_draining(),
                has_successor: machine.has_successor(),
                ready: are_ready(&kinds),
                kinds,
                standby: status.standby.map_or("", condition).into(),
                backend: Some(backend(machine, &status)),
                devices: status.devices.into_iter().map(device).collect(),
                keys: status.keys.into_iter().map(key).collect(),
                queues,
                memory: Some(Memory {
                    budget_bytes: status.budget_bytes,
                    key_bytes: status.key_bytes,
                    witness_bytes: status.witness_bytes,
                    request_bytes: status.request_bytes,
                }),
                refused_reload: machine.refused_reload().unwrap_or_default().into(),
                state_dir: self
                    .lifecycle
                    .state
                    .path()
                    .map(|it| it.display().to_string())
                    .unwrap_or_default(),
                unprepared_keys: machine.unprepared_keys().map(|key| key.to_string()).collect(),
            }
        })
    }

    pub(super) fn readiness(&self) -> Vec<Readiness> {
        self.lifecycle.read_with_engine(|machine, status| of_shown_kinds(machine, &status))
    }

    /// The readiness of the kind or circom circuit called `name`, or `None` if there is no such name.
    pub(super) fn readiness_by_name(&self, name: &str) -> Option<Readiness> {
        self.lifecycle.read_with_engine(|machine, status| readiness_by_name(name, machine, &status))
    }

    pub(super) fn queues(&self) -> Vec<Queue> {
        let jobs = self.jobs.table.unfinished();
        let queue = |kind: Kind| {
            let jobs = || jobs.iter().filter(|job| job.kind == kind);
            let running = jobs().filter(|job| job.is_running()).count() as u32;
            let in_engine = jobs().filter(|job| job.is_in_engine()).count() as u32;
            let [completed, failed] = self.lifecycle.metrics.ended(kind);
            Queue {
                kind: kind_name(kind).into(),
                pending: in_engine.saturating_sub(running),
                running,
                held: self.lifecycle.read(|machine| machine.held_calls(kind)) as u32,
                completed,
                failed,
                oldest_ms: jobs().map(|job| job.age().as_millis() as u64).max().unwrap_or(0),
            }
        };
        self.lifecycle.config().shown_kinds().map(queue).collect()
    }
}

fn of_shown_kinds(machine: &Machine, status: &Status) -> Vec<Readiness> {
    machine.config().shown_kinds().map(|kind| readiness(kind, machine, status)).collect()
}

fn backend(machine: &Machine, status: &Status) -> Backend {
    let backend = status.backend.clone();
    let (path, sha256) = backend.file.unwrap_or_default();
    let (base_path, base_sha256) =
        backend.base.map(|base| (base.path, base.sha256)).unwrap_or_default();
    let (fallback_reason, rollback_reason) = match machine.setback().cloned() {
        Some(Setback::Fallback(reason)) => (reason, String::new()),
        Some(Setback::Rollback(reason)) => (String::new(), reason),
        None => Default::default(),
    };
    Backend {
        name: backend.name,
        version: backend.version,
        path: path.to_string_lossy().into(),
        sha256,
        options: backend.options.into_iter().map(|(name, value)| Setting { name, value }).collect(),
        canary: match status.canary {
            Some(Canary::Running(partitions)) => partitions as u32,
            _ => 0,
        },
        fallback_reason,
        rollback_reason,
        saved: machine.is_saved(),
        base_path,
        base_sha256,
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
