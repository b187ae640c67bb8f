//! Cases for batches.

use anyhow::{Context, Result, ensure};
use proofbay_plugin_api::ErrorClass;

use super::problem::{AT_SIZE, Example, SMALL, TINY, prove_batch};
use super::{Case, Subject, prove};
use crate::tiled::{Layout, Writing};

/// The largest batch that the daemon sends. Larger batches are not tested, even if a backend declares a
/// larger `max_batch`.
const LARGEST_BATCH: usize = proofbay_runtime::executor::MAX_BATCH;

pub(super) fn cases() -> Vec<Case> {
    vec![
        Case::new("batch::each_size", each_size),
        Case::new("batch::mixed_packing", mixed_packing),
        Case::new("batch::beside_unsatisfied", beside_unsatisfied),
        Case::new("batch::at_size", |subject| at_size(subject, AT_SIZE)),
    ]
}

fn each_size(subject: &Subject) -> Result<()> {
    let problem = subject.problem(Layout { wide: 0.3, ..Layout::sparse(5 * TINY) })?;
    let key = problem.load(&subject.open()?)?;
    let examples = problem.examples(subject.max_batch().min(LARGEST_BATCH))?;
    // Each size of batch begins with a different witness. A batch of one comes last, to check a small
    // batch after a large one.
    (1..=examples.len())
        .chain([1])
        .try_for_each(|size| prove_batch(&key, &examples[examples.len() - size..]))
}

/// The witnesses of a batch may differ in which variables are wide, and one witness may occur several
/// times.
fn mixed_packing(subject: &Subject) -> Result<()> {
    let problem = subject.problem(Layout::sparse(SMALL))?;
    let key = problem.load(&subject.open()?)?;
    let packed = problem.example(0)?;
    let unpacked = Example::new(&problem.key, problem.circuit.witness(1, Writing::Unpacked, None)?);
    let order = [&packed, &unpacked, &packed, &packed, &unpacked];
    order.chunks(subject.max_batch()).try_for_each(|batch| prove_batch(&key, batch.iter().copied()))
}

/// A witness that does not satisfy the circuit must not spoil the other proofs of its batch. The backend
/// may instead refuse the whole call as bad input.
fn beside_unsatisfied(subject: &Subject) -> Result<()> {
    let problem = subject.problem(Layout::dense(SMALL))?;
    let (key, good) = (problem.load(&subject.open()?)?, problem.example(0)?);
    let bad = problem.circuit.witness(1, Writing::Unsatisfying, None)?;
    let batch = [&bad, &good.witness, &good.witness];
    match prove(&key, &batch[..subject.max_batch().min(batch.len())]) {
        Ok(proofs) => proofs[1..]
            .iter()
            .try_for_each(|proof| good.check(proof))
            .context("beside an unsatisfied circuit")?,
        Err(error) => ensure!(
            error.class == ErrorClass::BAD_INPUT,
            "an unsatisfied circuit gave {:?}",
            error.to_string()
        ),
    }
    good.prove(&key).context("after an unsatisfied circuit")
}

/// Proves a batch of up to ten witnesses, since the PoRep of a full-size sector has ten partitions.
pub(super) fn at_size(subject: &Subject, rows: usize) -> Result<()> {
    let problem = subject.problem(Layout::sparse(rows))?;
    prove_batch(&problem.load(&subject.open()?)?, &problem.examples(subject.max_batch().min(10))?)
}
