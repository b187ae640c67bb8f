//! What release 0.1 exported from this crate, and has since moved or been replaced.

#![allow(deprecated)]

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use proofbay_groth16::{PackedWitness, Proof, Statement, Verifier, WitnessError};
use proofbay_plugin_api::{Call, Phase, Priority};
#[doc(hidden)]
pub use proofbay_runtime::{
    Device, KeyMaterial, Library, LibraryFile, LoadError, LoadedKey, OUTPUT_TARGET, OptionError,
    SEARCH_PATH_VARIABLE, SearchPath, WORKER_ARGUMENT, clock, nearest, parse_option, run_worker,
};

#[doc(hidden)]
pub use crate::DecodedRequest as Assignment;
use crate::{Rejection, Timings};

#[doc(hidden)]
#[deprecated(note = "renamed to `JobHandle`")]
pub type Ticket = crate::JobHandle;

#[doc(hidden)]
#[deprecated(note = "renamed to `BoxError`")]
pub type Reason = crate::BoxError;

/// Why a [`Prepared`] statement was not proved.
#[deprecated(note = "`Engine::prove` fails with a `Failure`")]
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

/// A statement that has passed every check, with its first witness.
///
/// It borrows its statement and its key, so it cannot hand them to an engine. It proves one partition
/// after another, on the calling thread.
#[deprecated(
    note = "use `proofbay_prover::Prover` or `Engine`, which overlap witnesses and proofs"
)]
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
        timed(&mut timings.check, || crate::job::check(statement, 1))?;
        Ok(Self { statement, first, timings })
    }

    /// The verified proof of each partition. `progress` is called as each is verified.
    pub fn prove(
        self,
        key: &LoadedKey,
        verifier: &Verifier,
        progress: &(dyn Fn() + Sync),
    ) -> Result<(Vec<Proof>, Timings), ProveError> {
        let Self { statement, first: mut witness, mut timings } = self;
        let phases = Mutex::new(Timings::default());
        let listener = |phase: Phase<'_>| {
            phases.lock().add_phase(&phase.name, Duration::from_nanos(phase.nanoseconds));
        };
        let never = AtomicBool::new(false);
        let call = Call::new(Priority::NORMAL, &never, &listener);

        let mut proofs = Vec::new();
        for k in 0..statement.partitions() {
            if k > 0 {
                witness = timed(&mut timings.synthesis, || statement.witness(k, Some(witness)))?;
            }
            let raw = timed(&mut timings.backend, || key.prove(&[&witness], &call))?;
            let proof = timed(&mut timings.verification, || {
                crate::job::verify(&raw[0], verifier, key.circuit(), statement, k, &witness)
            });
            progress();
            proofs.push(proof.map_err(|rejection| ProveError::Rejected(k, rejection))?);
        }
        Ok((proofs, Timings { phases: phases.into_inner().phases, ..timings }))
    }
}

fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let output = work();
    *total += start.elapsed();
    output
}
