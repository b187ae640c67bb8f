//! The config's circom circuits, opened as a daemon opens them.

use anyhow::{Result, bail};
use proofbay_engine::Engine;

use super::Findings;
use crate::config::{CircuitName, Config, KeyName, explain};
use crate::lifecycle::{Circuits, KeyFiles};

/// Opens each circuit. If `proves` is set, also runs each circuit's trial.
pub(super) async fn check(
    findings: &mut Findings<'_>,
    config: &Config,
    files: &KeyFiles,
    engine: &Engine,
    proves: bool,
) {
    let examine = async |name: CircuitName| -> Result<_> {
        if let Some(problem) = files.problem(config, KeyName::Circom(name)) {
            bail!(problem);
        }
        let circuit = Circuits::default().get(name, config, engine).await?;
        let outcome = match proves {
            false => "can be opened",
            true => match circuit.try_key().await {
                Ok(true) => "has proved its sample",
                Ok(false) => "is loaded, and has no sample to prove",
                Err(failure) => bail!(explain(&failure)),
            },
        };
        Ok((outcome, circuit.is_production()))
    };
    for &name in config.circuits.keys() {
        match examine(name).await {
            Ok((outcome, true)) => findings.ok("circuit", format!("{name} {outcome}")),
            Ok((outcome, false)) => findings.warning(
                "circuit",
                format!("{name} {outcome}, but has a development key, under which anyone can forge proofs"),
                "run `snarkjs zkey contribute`",
            ),
            Err(error) => findings.problem("circuit", format!("{name}: {error:#}"), "fix that, or remove the circuit from the config"),
        }
    }
}
