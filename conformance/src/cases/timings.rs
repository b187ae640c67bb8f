//! The times that a report carries.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use anyhow::Result;
use proofbay_plugin_api::{Call, Phase, Priority};
use serde::{Deserialize, Serialize};

use super::{Subject, prove_in};
use crate::tiled::Layout;

const REPEATS: usize = 7;

/// The times of repeated proofs of one circuit that is shaped like a PoRep's. Every proof was checked.
#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Timings {
    pub circuit: String,
    pub threads: usize,
    /// The backend's phases in their order, and then `total`.
    pub phases: Vec<PhaseTimes>,
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct PhaseTimes {
    pub name: String,
    pub samples_ms: Vec<f64>,
}

impl Timings {
    /// Times the backend. The circuit does not depend on the subject's seed, so reports made with
    /// different seeds can be compared.
    pub fn measure(subject: Subject, is_large: bool) -> Result<Self> {
        let bits = if is_large { 25 } else { 18 };
        let subject = Subject { seed: 0, ..subject };
        let problem = subject.problem(Layout::sparse(1 << bits))?;
        let (key, example) = (problem.load(&subject.open()?)?, problem.example(0)?);
        example.prove(&key)?;

        let mut phases: Vec<PhaseTimes> = Vec::new();
        for repeat in 0..REPEATS {
            let (reported, never, start) =
                (Mutex::new(Vec::new()), AtomicBool::new(false), Instant::now());
            let listener = |phase: Phase<'_>| {
                let name = if phase.name == "total" {
                    "backend_total".into()
                } else {
                    phase.name.to_string()
                };
                reported
                    .lock()
                    .map(|mut all| all.push((name, phase.nanoseconds)))
                    .unwrap_or_default();
            };
            let proofs = prove_in(
                &key,
                &[&example.witness],
                &Call::new(Priority::NORMAL, &never, &listener),
            )?;
            let total = ("total".into(), start.elapsed().as_nanos() as u64);
            example.check(&proofs[0])?;
            for (name, nanoseconds) in reported.into_inner()?.into_iter().chain([total]) {
                let phase = match phases.iter().position(|phase| phase.name == name) {
                    Some(index) => &mut phases[index],
                    None => phases.push_mut(PhaseTimes { name, samples_ms: vec![0.0; REPEATS] }),
                };
                phase.samples_ms[repeat] += (nanoseconds / 1000) as f64 / 1e3;
            }
        }
        Ok(Self {
            circuit: format!("tiled-2^{bits}"),
            threads: rayon::current_num_threads(),
            phases,
        })
    }
}
