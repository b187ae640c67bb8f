//! Cases for batches.

use anyhow::{Context, Result, ensure};
use proofbay_plugin_api::ErrorClass;

use super::problem::{AT_SIZE, Example, SMALL, TINY, prove_batch};
use super::{Case, Subject, prove};
use crate::tiled::{Layout, Writing};

/// A declared size above this is more than the daemon sends.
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
    // Each batch begins with another witness, and the last is smaller than the one before it.
    (1..=examples.len())
        .chain([1])
        .try_for_each(|size| prove_batch(&key, &examples[examples.len() - size..]))
}

/// The witnesses of a batch need not have the same wide variables, nor be different.
fn mixed_packing(subject: &Subject) -> Result<()> {
    let problem = subject.problem(Layout::sparse(SMALL))?;
    let key = problem.load(&subject.open()?)?;
    let packed = problem.example(0)?;
    let unpacked = Example::new(&problem.key, problem.circuit.witness(1, Writing::Unpacked, None)?);
    let order = [&packed, &unpacked, &packed, &packed, &unpacked];
    order.chunks(subject.max_batch()).try_for_each(|batch| prove_batch(&key, batch.iter().copied()))
}

/// One bad request must not spoil the others of its batch, unless the whole call is refused.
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

/// Ten, as a sector has.
pub(super) fn at_size(subject: &Subject, rows: usize) -> Result<()> {
    let problem = subject.problem(Layout::sparse(rows))?;
    prove_batch(&problem.load(&subject.open()?)?, &problem.examples(subject.max_batch().min(10))?)
}
