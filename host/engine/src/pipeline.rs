//! One statement on one device: witnesses, proving and verifying, each on a thread of its own.

use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use proofbay_groth16::{PackedWitness, Proof, Statement, Verifier, WitnessError};
use proofbay_plugin_api::{Call, Phase, Priority};
use rayon::prelude::*;

use crate::accept::{Rejection, accept};
use crate::{LoadedKey, Timings};

/// Why a statement was not proved.
#[derive(Debug, thiserror::Error)]
pub enum ProveError {
    /// There is no witness.
    #[error(transparent)]
    Witness(#[from] WitnessError),
    /// The backend reported a failure.
    #[error("the backend failed: {0}")]
    Backend(#[from] proofbay_plugin_api::Error),
    /// The backend's proof of a partition does not verify.
    #[error("partition {0}: {1}")]
    Rejected(usize, Rejection),
}

/// A statement that has passed every check, with its first witness. No device has been needed yet.
pub struct Prepared<'a> {
    statement: &'a dyn Statement,
    first: PackedWitness,
    timings: Timings,
}

impl<'a> Prepared<'a> {
    /// Checks every partition of `statement`.
    pub fn new(statement: &'a dyn Statement) -> Result<Self, WitnessError> {
        let mut timings = Timings::default();
        let first = timed(&mut timings.synthesis, || statement.witness(0, None))?;
        let others = (1..statement.partitions()).into_par_iter();
        timed(&mut timings.check, || others.find_map_first(|k| statement.check(k).err()))
            .map_or(Ok(()), Err)?;
        Ok(Self { statement, first, timings })
    }

    /// The verified proof of each partition. `progress` is called as each is verified.
    pub fn prove(
        self,
        key: &LoadedKey,
        verifier: &Verifier,
        progress: &(dyn Fn() + Sync),
    ) -> Result<(Vec<Proof>, Timings), ProveError> {
        let Self { statement, first, timings } = self;
        let Timings { mut synthesis, mut backend, mut verification, .. } = timings;
        let timings = Mutex::new(timings);
        let on_phase = |phase: Phase<'_>| {
            let mut timings = timings.lock().unwrap_or_else(PoisonError::into_inner);
            timings.add_phase(&phase.name, Duration::from_nanos(phase.nanoseconds));
        };
        let (never, batch_size) = (AtomicBool::new(false), key.best_batch()?);
        let call = Call::new(Priority::NORMAL, &never, &on_phase);

        // A stage that stops drops its channels, which stops the others.
        let (send_witness, witnesses) = mpsc::sync_channel(0);
        let (send_raw, raw_proofs) = mpsc::channel();
        let (send_spent, spent) = mpsc::channel();
        let (synthesis_time, backend_time) = (&mut synthesis, &mut backend);
        let proofs = std::thread::scope(|scope| {
            scope.spawn(move || {
                let later = (1..statement.partitions())
                    .map(|k| timed(synthesis_time, || statement.witness(k, spent.try_recv().ok())));
                std::iter::once(Ok(first))
                    .chain(later)
                    .try_for_each(|witness| send_witness.send(witness).ok())
            });
            scope.spawn(move || {
                let mut prove = |batch: Result<Vec<_>, WitnessError>| -> Result<_, ProveError> {
                    let batch = batch?;
                    Ok((timed(backend_time, || key.prove(&Vec::from_iter(&batch), &call))?, batch))
                };
                loop {
                    match witnesses.iter().take(batch_size).collect::<Result<Vec<_>, _>>() {
                        Ok(batch) if batch.is_empty() => return Some(()),
                        batch => match prove(batch) {
                            Ok((raw, batch)) => raw
                                .into_iter()
                                .zip(batch)
                                .try_for_each(|pair| send_raw.send(Ok(pair)).ok())?,
                            Err(error) => return send_raw.send(Err(error)).ok(),
                        },
                    }
                }
            });
            let verify = |(k, outcome): (usize, Result<_, ProveError>)| {
                let (raw, witness) = outcome?;
                let proof = timed(&mut verification, || {
                    accept(&raw, verifier, key.circuit(), statement, k, &witness)
                });
                drop(send_spent.send(witness));
                progress();
                proof.map_err(|rejection| ProveError::Rejected(k, rejection))
            };
            raw_proofs.into_iter().enumerate().map(verify).collect::<Result<_, _>>()
        })?;
        let timings = timings.into_inner().unwrap_or_else(PoisonError::into_inner);
        Ok((proofs, Timings { synthesis, backend, verification, ..timings }))
    }
}

fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let output = work();
    *total += start.elapsed();
    output
}
