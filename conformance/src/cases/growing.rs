//! The case for a witness that the host is still making.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use proofbay_groth16::{WitnessError, WitnessWriter};
use proofbay_plugin_api::{Call, ErrorClass, Priority};
use proofbay_runtime::BackendInfo;

use super::problem::{SMALL, TINY};
use super::{Subject, Unclaimed};
use crate::inputs;
use crate::tiled::{Layout, Writing};

/// How long the host takes for each block, so that the backend has to wait.
const BLOCK_TIME: Duration = Duration::from_millis(2);

pub(super) fn witnesses(subject: &Subject) -> Result<()> {
    let in_many_blocks = Layout { tiles: 40, ..Layout::dense(SMALL) };
    [in_many_blocks, Layout::sparse(SMALL), Layout::dense(TINY)]
        .into_iter()
        .try_for_each(|layout| check(subject, layout).with_context(|| format!("for {layout:?}")))
}

/// The host gives up on a witness at its first block, and on one at its last block. It cancels a call whose
/// witness does not grow. Then it finishes a witness.
fn check(subject: &Subject, layout: Layout) -> Result<()> {
    ensure!(BackendInfo::of(&subject.library).takes_growing_witnesses(), Unclaimed);
    let problem = subject.problem(layout)?;
    let (key, example) = (problem.load(&subject.open()?)?, problem.example(0)?);
    inputs::save_proof(key.material(), &[&example.witness])?;
    let prove = |failing_block: Option<usize>| {
        let begun = problem.circuit.begin_witness(0, &example.witness.public_inputs())?;
        let partial = begun.partial();
        let fill = |block, writer: &mut WitnessWriter| {
            std::thread::sleep(BLOCK_TIME);
            problem.circuit.write_tile(0, Writing::Packed, block, writer);
            let is_sound = failing_block != Some(block);
            is_sound.then_some(()).ok_or_else(|| WitnessError::Refused("on purpose".into()))
        };
        let never = AtomicBool::new(false);
        anyhow::Ok(std::thread::scope(|scope| {
            scope.spawn(|| begun.finish(&fill));
            key.prove_growing(&partial, &Call::new(Priority::HIGH, &never, &|_| ()), &|| ())
        }))
    };
    for block in [0, layout.tiles - 1] {
        let class = prove(Some(block))?.err().map(|error| error.class);
        ensure!(
            class == Some(ErrorClass::CANCELLED),
            "it did not return the host's error for a witness that failed at block {block}"
        );
    }

    let stalled = problem.circuit.begin_witness(0, &example.witness.public_inputs())?;
    let cancel = AtomicBool::new(false);
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(10 * BLOCK_TIME);
            cancel.store(true, Ordering::Relaxed);
        });
        key.prove_growing(&stalled.partial(), &Call::new(Priority::HIGH, &cancel, &|_| ()), &|| ())
    });
    ensure!(
        outcome.is_err_and(|error| error.class == ErrorClass::CANCELLED),
        "it did not return the host's error for a call that was cancelled while it waited"
    );
    example.check(&prove(None)??)
}
