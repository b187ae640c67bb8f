//! The config's circom circuits, opened as a daemon opens them.

use anyhow::{Result, anyhow, bail};
use proofbay_engine::Engine;
use proofbay_prover::circom::CLASS;

use super::{Capacity, Findings};
use crate::config::{Config, KeyName, explain};
use crate::lifecycle::{Circuits, KeyFiles};

/// Opens each circuit, and checks that its key fits. If `proves` is set, also runs each circuit's trial.
pub(super) async fn check(
    findings: &mut Findings<'_>,
    config: &Config,
    files: &KeyFiles,
    engine: &Engine,
    capacity: &mut Capacity<'_>,
    proves: bool,
) {
    let explained = |failure| anyhow!(explain(&failure));
    for &name in config.circuits.keys() {
        let examined: Result<_> = async {
            if let Some(problem) = files.problem(config, KeyName::Circom(name)) {
                bail!(problem);
            }
            let circuit = Circuits::default().get(name, config, engine).await?;
            // A witness counts against the budget twice: as a request, and again when it is packed.
            let witness_bytes = circuit.witness_bytes() as u64;
            drop(engine.reserve(witness_bytes, CLASS.priority).map_err(explained)?);
            let checked = capacity.check(findings, circuit.source(), CLASS, |_| witness_bytes);
            checked.await.map_err(explained)?;
            let outcome = match proves {
                false => "can be opened",
                true if circuit.try_key().await.map_err(explained)? => "has proved its sample",
                true => "is loaded, and has no sample to prove",
            };
            Ok((outcome, circuit.is_production()))
        }
        .await;
        match examined {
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
