//! Whether each kind of proof can be proved now, and if not why.

use std::fmt;

use proofbay_engine::{Canary, Condition, DeviceStatus, Status};
use proofbay_filecoin::{CircuitId, Kind};

use crate::Daemon;
use crate::rpc::control::Readiness;
use crate::rpc::kind_name;

impl Daemon {
    /// Whether it is not stopping, and some device can work. This says nothing of keys.
    pub(crate) fn is_healthy(&self, status: &Status) -> bool {
        !self.intake.is_stopping()
            && status.devices.iter().any(|device| device.condition == Condition::Ready)
    }

    pub(crate) fn readiness(&self, kind: Kind, status: &Status) -> Readiness {
        let config = self.config();
        let circuits = self.served_circuits(kind, status);
        let is_preloading = |&&circuit: &&CircuitId| {
            !is_resident(circuit, status) && self.keys.seen.lock().is_preloading(circuit)
        };
        let problem = (self.check_intake(kind).err().map(|refusal| refusal.message().to_owned()))
            .or_else(|| self.key_problem(kind, status))
            .or_else(|| {
                Some(format!("the {} key is being read", circuits.iter().find(is_preloading)?))
            });
        let has_standby = kind == Kind::WinningPoSt && status.standby == Some(Condition::Ready);
        let (ready, reason) = match (problem, device_problem(kind, status)) {
            (None, None) => (true, String::new()),
            (None, Some(problem)) if has_standby => {
                (true, format!("only on the CPU, since {problem}"))
            }
            (Some(problem), _) | (_, Some(problem)) => (false, problem),
        };
        Readiness {
            kind: kind_name(kind).into(),
            served: config.takes(kind) && !(config.kinds.is_empty() && circuits.is_empty()),
            ready,
            reason: reason.replace(char::is_control, " "),
        }
    }

    /// What keeps a kind from being proved until somebody mends it.
    pub(crate) fn lasting_problem(&self, kind: Kind, status: &Status) -> Option<String> {
        self.key_problem(kind, status).or_else(|| devices_for(kind, status).err())
    }

    /// What is wrong with a kind's keys. That one has yet to be read is no problem.
    fn key_problem(&self, kind: Kind, status: &Status) -> Option<String> {
        let config = self.config();
        let circuits = self.served_circuits(kind, status);
        let seen = self.keys.seen.lock();
        if circuits.is_empty() {
            let none = || format!("there is no key for it in {:?}", config.params);
            return Some(seen.silence(&config).unwrap_or_else(none));
        }
        circuits.iter().find_map(|&circuit| {
            let problem = seen.problem(&config, circuit, is_resident(circuit, status));
            problem.or_else(|| self.check_cpu_size(circuit).err())
        })
    }

    /// A key that is in memory serves even after its file has gone.
    fn served_circuits(&self, kind: Kind, status: &Status) -> Vec<CircuitId> {
        let mut circuits = self.keys.seen.lock().served(&self.config(), kind);
        if circuits.is_empty() {
            circuits.extend(CircuitId::all().filter(|&c| c.kind == kind && is_resident(c, status)));
        }
        circuits
    }
}

fn is_resident(circuit: CircuitId, status: &Status) -> bool {
    status.keys.iter().any(|key| key.is_read && key.name == circuit.to_string())
}

/// The devices that take a kind, or why there are none.
pub(crate) fn devices_for(kind: Kind, status: &Status) -> Result<Vec<&DeviceStatus>, String> {
    let name = kind_name(kind);
    let takes = |device: &&DeviceStatus| {
        device.reserved_for.is_empty() || device.reserved_for.contains(&name)
    };
    let devices: Vec<_> = status.devices.iter().filter(takes).collect();
    match devices.is_empty() {
        true => Err(proofbay_engine::Failure::AllReserved(name).to_string()),
        false => Ok(devices),
    }
}

fn device_problem(kind: Kind, status: &Status) -> Option<String> {
    if let Some(Canary::Failed(reason)) = &status.canary {
        return Some(format!("the new backend is being rolled back: {reason}"));
    }
    let problem = |device: &DeviceStatus| {
        let state = match device.condition {
            Condition::Ready if !device.is_stalled => return None,
            Condition::Ready => {
                return Some(format!("device {} has not answered a late call", device.ordinal));
            }
            Condition::Retired => "is retired",
            _ => "is restarting",
        };
        let cause = device.trouble.as_ref().map_or(String::new(), |cause| format!(" ({cause})"));
        Some(format!("device {} {state}{cause}", device.ordinal))
    };
    match devices_for(kind, status) {
        Ok(devices) => {
            Some(devices.into_iter().map(problem).collect::<Option<Vec<_>>>()?.join(", "))
        }
        Err(problem) => Some(problem),
    }
}

/// A line of `/readyz`, and of `proofbay status`.
impl fmt::Display for Readiness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, served, ready, reason } = self;
        match (ready, served) {
            (true, _) if reason.is_empty() => write!(f, "{kind}: ready"),
            (true, _) => write!(f, "{kind}: ready, but {reason}"),
            (false, true) => write!(f, "{kind}: not ready: {reason}"),
            (false, false) => write!(f, "{kind}: not served: {reason}"),
        }
    }
}
