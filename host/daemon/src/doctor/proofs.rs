//! `doctor --prove`: a real proof of each kind, with the config's backend, budget and keys.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use proofbay_engine::{DecodedRequest, Engine, Event, JobTimes, run_detached};
use proofbay_filecoin::{CircuitId, Job, Kind, WitnessPath};
use proofbay_prover::filecoin::{self, FilecoinKey, FilecoinRequest, usual_class};

use super::Findings;
use crate::config::{Config, explain};
use crate::lifecycle::KeyFiles;
use crate::observe::metrics::late_after;

pub(super) async fn prove_each_kind(
    findings: &mut Findings<'_>,
    config: &Config,
    files: &KeyFiles,
    engine: &Engine,
) {
    // Collect the failed attempts. Otherwise a fault would go unnoticed whenever the retry succeeds.
    let faults = Arc::new(Mutex::new(BTreeMap::new()));
    let own_faults = faults.clone();
    engine.subscribe(move |event| {
        if let Event::AttemptFailed { device, error, .. } = event {
            own_faults.lock().insert(*device, error.clone());
        }
    });
    // WinningPoSt goes first. It is the quickest, and its key then stays loaded while the other kinds are
    // proved, as in a daemon.
    let kinds = Kind::ALL.into_iter().rev().filter(|&kind| config.takes(kind));
    for circuit in kinds.flat_map(|kind| files.served(config, kind)) {
        match prove(config, engine, circuit).await {
            Ok(JobTimes { total, key, .. }) => {
                let time = total.saturating_sub(key);
                let text = format!(
                    "{circuit} is proved and verified in {:.2} s, after {:.1} s for its key",
                    time.as_secs_f64(),
                    key.as_secs_f64()
                );
                match late_after(circuit.kind.into()).filter(|&limit| time > limit) {
                    Some(limit) => findings.problem(
                        "proof",
                        text,
                        &format!("use a faster device, since it is late after {limit:?}"),
                    ),
                    None => findings.ok("proof", text),
                }
            }
            Err(error) => findings.problem(
                "proof",
                format!("{circuit}: {error:#}"),
                "fix that before any client is pointed here",
            ),
        }
        if !usual_class(circuit.kind).keeps_key {
            engine.unload(&circuit.to_string()).await;
        }
    }
    for (ordinal, fault) in faults.lock().iter() {
        findings.problem(
            "proof",
            format!("device {ordinal} has failed: {fault}"),
            "repair it, or leave it out of gpus.devices",
        );
    }
}

async fn prove(config: &Config, engine: &Engine, circuit: CircuitId) -> Result<JobTimes> {
    let request =
        Arc::new(run_detached(move || proofbay_filecoin::sample(circuit, None, 0)).await??);
    let class = usual_class(circuit.kind);
    let explained = |failure| anyhow!(explain(&failure));
    let _reservation =
        engine.reserve(request.payload_bytes() as u64, class.priority).map_err(explained)?;
    let handle = engine.accept(circuit.to_string(), class).map_err(explained)?;

    let key = FilecoinKey::following(circuit, Arc::new(config.keys.clone().into()));
    let own_request = request.clone();
    let decode = move || {
        let job = Job::new(&own_request, WitnessPath::Native)?;
        Ok(Arc::new(FilecoinRequest::new(job, key)) as Arc<dyn DecodedRequest>)
    };
    let proof = engine.prove(handle.clone(), decode).await.map_err(explained)?;
    let times = handle.times();
    filecoin::verify(&Job::new(&request, WitnessPath::Native)?, &proof, &config.keys.folder)?;
    Ok(times)
}
