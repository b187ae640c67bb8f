//! Checks Filecoin's keys: the keys that are present, and any that the config needs but are missing.

use anyhow::Result;
use proofbay_filecoin::{CircuitId, Kind, SectorSize};
use proofbay_keys::{KeyFile, KeyForm};
use proofbay_prover::filecoin::compile;

use super::{Findings, Level};
use crate::config::Config;
use crate::config::kind_name;
use crate::lifecycle::KeyFiles;

/// Checks each key without reading its points.
pub(super) fn check(
    findings: &mut Findings<'_>,
    config: &Config,
    files: &KeyFiles,
    best_form: KeyForm,
) {
    for circuit in files.circuits() {
        let is_prepared = check_prepared(findings, config, circuit, best_form);
        match open(config, circuit, is_prepared) {
            Ok(()) => check_origin(findings, config, circuit),
            Err(error) => {
                findings.problem("keys", format!("{circuit}: {error}"), &fetch(config, circuit))
            }
        }
    }
    for &circuit in config.preload.iter().filter(|&&wanted| files.circuits().all(|c| c != wanted)) {
        let text = format!("{circuit} is to be preloaded, and its key is missing");
        findings.problem("keys", text, &fetch(config, circuit));
    }
    // A daemon that has circom circuits and none of Filecoin's keys is assumed to serve only circom.
    if config.kinds.is_empty() && !config.circuits.is_empty() && files.circuits().next().is_none() {
        return;
    }
    let is_missing = |&kind: &Kind| config.takes(kind) && files.served(config, kind).is_empty();
    for kind in Kind::ALL.into_iter().filter(is_missing) {
        // Curio sends every kind to its one daemon, and a PoSt that fails costs a penalty or a block.
        let is_needed = config.kinds.contains(&kind.into())
            || kind == Kind::WindowPoSt
            || kind == Kind::WinningPoSt && config.keys.require_production;
        let size = files.circuits().map(|circuit| circuit.size).max().unwrap_or(SectorSize::GiB32);
        findings.add(
            if is_needed { Level::Problem } else { Level::Warning },
            "keys",
            format!("there is no key for {} in {:?}", kind_name(kind), config.params),
            &format!(
                "{}, set srs.param_cache, or list the other kinds in daemon.kinds",
                fetch(config, CircuitId { kind, size })
            ),
        );
    }
}

/// Returns whether the circuit has a prepared file that would serve.
fn check_prepared(
    findings: &mut Findings<'_>,
    config: &Config,
    circuit: CircuitId,
    best_form: KeyForm,
) -> bool {
    let prepare = format!(
        "run `proofbay params prepare {circuit} {} --out {} --backend cuda`",
        folder_flags(config),
        config.prepared.display()
    );
    let key = config.keys.folder.paths(circuit).open_prepared().map(|key| {
        let key = key?;
        if !is_slow_to_compile(circuit) {
            key.expect_circuit(&compile(circuit)?)?;
        }
        anyhow::Ok(key)
    });
    let form = match key {
        Some(Ok(key)) if key.form() <= best_form => key.form(),
        Some(Ok(_)) => {
            let text = format!("{circuit} is prepared in a form that this backend does not take");
            findings.warning("keys", text, "keep its .params, or use another backend");
            return false;
        }
        Some(Err(error)) => {
            findings.warning("keys", format!("{circuit}: {error}"), &prepare);
            return false;
        }
        None => KeyForm::Params,
    };
    if form < best_form && circuit.is_worth_preparing() {
        findings.warning(
            "keys",
            format!("{circuit} would be faster with a prepared key"),
            &prepare,
        );
    }
    form > KeyForm::Params
}

/// Only the large Snap circuits, which come from upstream's code, are slow to compile. `doctor` skips the
/// checks that need them compiled.
fn is_slow_to_compile(circuit: CircuitId) -> bool {
    circuit.kind == Kind::Snap && circuit.size > SectorSize::MiB8
}

fn open(config: &Config, circuit: CircuitId, is_prepared: bool) -> Result<()> {
    let folder = &config.keys.folder;
    folder.verifier(circuit)?;
    match is_slow_to_compile(circuit) {
        _ if is_prepared => Ok(()),
        true => Ok(KeyFile::check_length(&folder.params_path(circuit), &folder.vk_path(circuit))?),
        false => Ok(folder.paths(circuit).open_params(&compile(circuit)?).map(drop)?),
    }
}

fn check_origin(findings: &mut Findings<'_>, config: &Config, circuit: CircuitId) {
    if config.keys.folder.is_production(circuit) {
        return findings
            .ok("keys", format!("{circuit} is there; `proofbay params check` reads all of it"));
    }
    let is_allowed = config.keys.check(circuit).is_ok();
    let level = if is_allowed { Level::Warning } else { Level::Problem };
    let fetch = fetch(config, circuit);
    let allow = if is_allowed { "" } else { ", or set srs.allow_development" };
    let (text, remedy) = match &config.manifest {
        Some(path) => (
            format!("{circuit} has a key that the manifest {path:?} does not list"),
            format!("{fetch}{allow}"),
        ),
        None => (
            format!(
                "{circuit} has a development key or another network's, whose proofs Filecoin's chain does not accept"
            ),
            format!("for another network, set srs.manifest; for Filecoin, {fetch}{allow}"),
        ),
    };
    findings.add(level, "keys", text, &remedy);
}

fn fetch(config: &Config, circuit: CircuitId) -> String {
    format!("run `proofbay params fetch {circuit} {}`", folder_flags(config))
}

/// The flags that point a `proofbay params` command at the config's key folder and manifest.
fn folder_flags(config: &Config) -> String {
    let manifest = config.manifest.as_ref().map(|path| format!(" --manifest {}", path.display()));
    format!("--params {}{}", config.params.display(), manifest.unwrap_or_default())
}
