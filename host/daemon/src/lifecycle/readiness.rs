//! Whether each kind of proof can be proved now, and if not why.

use proofbay_client::proto::control::Readiness;
use proofbay_engine::{Canary, Condition, DeviceStatus, Status};

use super::machine::{Admission, Machine, Standing};
use crate::config::{KeyName, Kind, kind_name, parse_kind};

/// Whether the daemon is not stopping, and some device can work. This says nothing of keys.
pub(crate) fn is_alive(machine: &Machine, status: &Status) -> bool {
    !machine.is_stopping() && status.devices.iter().any(|it| it.condition == Condition::Ready)
}

/// Whether the daemon serves some kind, and all that it serves are ready.
pub(crate) fn are_ready(kinds: &[Readiness]) -> bool {
    let served = || kinds.iter().filter(|kind| kind.served);
    served().count() > 0 && served().all(|kind| kind.ready)
}

pub(crate) fn readiness(kind: Kind, machine: &Machine, status: &Status) -> Readiness {
    judge(kind, machine.standing(kind), machine, status)
}

/// The readiness of the kind or circom circuit called `name`, or `None` if there is no such name.
pub(crate) fn readiness_by_name(
    name: &str,
    machine: &Machine,
    status: &Status,
) -> Option<Readiness> {
    if let Some(kind) = parse_kind(name) {
        return Some(readiness(kind, machine, status));
    }
    let name = name.parse().ok().filter(|name| machine.config().circuits.contains_key(name))?;
    let standing = machine.key_standing(KeyName::Circom(name));
    Some(Readiness { kind: name.to_string(), ..judge(Kind::Circom, standing, machine, status) })
}

fn judge(kind: Kind, standing: Standing, machine: &Machine, status: &Status) -> Readiness {
    let config = machine.config();
    let has_key = !machine.served_circuits(kind).is_empty();
    let served = config.takes(kind) && (has_key || !config.kinds.is_empty());
    let problem = match (machine.admission(kind), &standing) {
        (Admission::NotServed, _) if kind == Kind::Circom => {
            Some("the config has no circuit".into())
        }
        (Admission::NotServed, _) => Some("daemon.kinds leaves it out".into()),
        (Admission::Hold(cause), _) if served => Some(format!("its calls wait for {cause}")),
        (Admission::PassOn | Admission::Stopped, _) => Some("the daemon is stopping".into()),
        (_, Standing::Unusable(problem)) => Some(problem.clone()),
        (_, Standing::Pending(circuit)) if machine.may_read(*circuit) => {
            Some(format!("the {circuit} key is being read and tried"))
        }
        (_, Standing::Pending(circuit)) => {
            Some(format!("the {circuit} key is tried once another daemon has freed the memory"))
        }
        (_, Standing::Proved | Standing::Untried(_)) => None,
    };
    let has_standby = kind == Kind::WinningPoSt && status.standby == Some(Condition::Ready);
    let (ready, reason) = match (problem, device_problem(kind, status), &standing) {
        (None, None, Standing::Untried(circuit)) => {
            let setting = match circuit {
                KeyName::Filecoin(_) => "srs.preload".into(),
                KeyName::Circom(name) => format!("circuits.{name}.sample"),
            };
            (
                true,
                format!("nothing has been proved under the {circuit} key; {setting} would try it"),
            )
        }
        (None, None, _) => (true, String::new()),
        (None, Some(problem), _) if has_standby => {
            (true, format!("only on the CPU, since {problem}"))
        }
        (Some(problem), ..) | (_, Some(problem), _) => (false, problem),
    };
    Readiness {
        kind: kind_name(kind).into(),
        served,
        ready,
        reason: reason.replace(char::is_control, " "),
        untried: ready && matches!(standing, Standing::Untried(_)),
    }
}

/// The devices that take a kind, or why there are none.
pub(crate) fn devices_for(kind: Kind, status: &Status) -> Result<Vec<&DeviceStatus>, String> {
    let kind = proofbay_engine::Kind { name: kind_name(kind) };
    let devices: Vec<_> = status.devices.iter().filter(|device| device.takes(kind)).collect();
    match devices.is_empty() {
        true => Err(crate::config::explain(&proofbay_engine::Failure::AllReserved(kind.name))),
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
