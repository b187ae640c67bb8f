//! Checks the driver, the installed backend libraries, and the devices of the backend that would serve.

use std::sync::Arc;

use proofbay_engine::{Condition, Engine};
use proofbay_prover::backend;

use super::Findings;
use crate::config::{Config, Kind};
use crate::lifecycle::devices_for;
use crate::lifecycle::{has_card, loadable_copy, start_for_doctor};

pub(super) fn driver(findings: &mut Findings<'_>) {
    let text = std::fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
    let major =
        |word: &str| word.split_once('.')?.0.parse::<u32>().ok().filter(|&major| major >= 100);
    match text.split_whitespace().find_map(|word| Some((word, major(word)?))) {
        Some((version, 525..)) => findings.ok("driver", format!("NVIDIA {version}")),
        Some((version, _)) => findings.warning(
            "driver",
            format!("NVIDIA {version} is too old for the cuda backend"),
            "install 525 or later",
        ),
        None if has_card() => findings.ok("driver", "a GPU driver is there".into()),
        None => findings.warning(
            "driver",
            "there is no NVIDIA driver, so only small sectors are practical".into(),
            "install NVIDIA's driver, 525 or later; in a container, pass the GPU through",
        ),
    }
}

/// Checks that each installed library loads. Loading runs the library's code, so a library that the daemon
/// would refuse is not loaded here either.
pub(super) async fn libraries(findings: &mut Findings<'_>, config: &Config) {
    for backend in backend::installed() {
        let described = async {
            let file = loadable_copy(backend::locate(&backend)?.as_deref(), config)?;
            let info =
                proofbay_runtime::BackendInfo::probe(file.as_ref(), backend::DESCRIBE_TIMEOUT);
            anyhow::Ok(info.await?.devices.err())
        };
        match described.await {
            Ok(None) => findings.ok("backend", format!("{backend} loads")),
            Ok(Some(reason)) => findings.warning(
                "backend",
                format!("{backend} has no device: {reason}"),
                "fix that before using it",
            ),
            Err(error) => findings.warning(
                "backend",
                format!("{backend}: {error:#}"),
                "fix that, or remove the file",
            ),
        }
    }
}

/// Starts the backend as the daemon would, with a known-answer proof on each device.
pub(super) async fn devices(findings: &mut Findings<'_>, config: &Arc<Config>) -> Option<Engine> {
    let remedy = "fix that, or set backend.path to another";
    let warn =
        |text| findings.warning("backend", text, "to try it again, run `proofbay backend swap`");
    let started = start_for_doctor(config, warn).await;
    let engine = started
        .inspect_err(|error| findings.problem("backend", format!("{error:#}"), remedy))
        .ok()?;
    let status = engine.status();
    for kind in Kind::ALL.into_iter().filter(|&kind| config.takes(kind)) {
        if let Err(problem) = devices_for(kind, &status) {
            findings.problem(
                "device",
                problem,
                "give that kind a device, or leave it out of daemon.kinds",
            );
        }
    }
    for device in status.devices {
        let name = format!("{} device {}, {}", status.backend.name, device.ordinal, device.name);
        match device.condition {
            Condition::Ready => findings.ok("device", format!("{name}, gives the known answer")),
            _ => findings.problem(
                "device",
                format!("{name}: {}", device.trouble.unwrap_or_default()),
                "repair it, or leave it out of gpus.devices",
            ),
        }
    }
    Some(engine)
}
