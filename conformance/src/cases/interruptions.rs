//! Cases for what a host does during a proof: cancelling a call, loading a key, and asking how much
//! memory is in use.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use proofbay_plugin_api::{Call, Capabilities, ErrorClass, Phase, Priority};
use proofbay_runtime::LoadedKey;

use super::problem::{AT_SIZE, Example, SMALL};
use super::{Case, Subject, prove_in};
use crate::tiled::Layout;

/// How long a running call is paused while a second call is made. The pause must be limited, because the
/// backend may legitimately make the second call wait for the first.
const HOLD: Duration = Duration::from_secs(1);

pub(super) fn cases() -> Vec<Case> {
    vec![
        Case::new("capability::cancel_at_each_phase", cancel_at_each_phase),
        Case::new("capability::cancel_is_prompt", |subject| cancel_is_prompt(subject, 2 * AT_SIZE)),
        Case::new("capability::cancel_one_of_two", cancel_one_of_two),
        Case::new("capability::load_during_proof", load_during_proof),
        Case::new("capability::memory_during_proof", memory_during_proof),
    ]
}

/// Proves `example` in a call that may be cancelled, and returns whether it was. The call must either
/// give the right proof or fail with `CANCELLED`.
fn was_cancelled(example: &Example, key: &LoadedKey, call: &Call<'_>) -> Result<bool> {
    match prove_in(key, &[&example.witness], call) {
        Ok(proofs) => example.check(&proofs[0]).map(|()| false),
        Err(error) if error.class == ErrorClass::CANCELLED => Ok(true),
        Err(error) => Err(error).context("in a cancelled call"),
    }
}

/// Cancels a call after each of its phases in turn. Nothing that a cancelled call leaves behind may
/// affect the next proof.
fn cancel_at_each_phase(subject: &Subject) -> Result<()> {
    subject.require(Capabilities::CANCEL | Capabilities::TIMINGS)?;
    let problem = subject.problem(Layout::dense(SMALL))?;
    let (key, examples) = (problem.load(&subject.open()?)?, problem.examples(2)?);
    for last in 1..=64 {
        let (flag, phases) = (AtomicBool::new(false), AtomicUsize::new(0));
        let listener = |_: Phase<'_>| {
            flag.store(phases.fetch_add(1, Ordering::Relaxed) + 1 >= last, Ordering::Relaxed)
        };
        was_cancelled(&examples[0], &key, &Call::new(Priority::NORMAL, &flag, &listener))?;
        examples[1]
            .prove(&key)
            .with_context(|| format!("after a call that was cancelled at phase {last}"))?;
        if !flag.into_inner() {
            break;
        }
    }
    Ok(())
}

/// A cancelled call must stop soon, because an urgent PoSt may be waiting for the device.
pub(super) fn cancel_is_prompt(subject: &Subject, rows: usize) -> Result<()> {
    subject.require(Capabilities::CANCEL)?;
    let problem = subject.problem(Layout::dense(rows))?;
    let (key, example) = (problem.load(&subject.open()?)?, problem.example(0)?);
    let start = Instant::now();
    example.prove(&key)?;
    let whole = start.elapsed();
    let limit = (whole / 3).max(Duration::from_millis(250));

    let (flag, start) = (AtomicBool::new(false), Instant::now());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(whole / 8);
            flag.store(true, Ordering::Relaxed);
        });
        was_cancelled(&example, &key, &Call::new(Priority::NORMAL, &flag, &|_| ()))
    })?;
    let delay = start.elapsed().saturating_sub(whole / 8);
    ensure!(delay <= limit, "a call of {whole:.1?} went on for {delay:.1?} after it was cancelled");
    Ok(())
}

fn cancel_one_of_two(subject: &Subject) -> Result<()> {
    subject.require(Capabilities::CANCEL | Capabilities::OVERLAP)?;
    let problem = subject.problem(Layout::dense(SMALL))?;
    let (key, examples) = (problem.load(&subject.open()?)?, problem.examples(2)?);
    let flag = AtomicBool::new(true);
    let other = || {
        was_cancelled(&examples[1], &key, &Call::new(Priority::CRITICAL, &flag, &|_| ())).map(drop)
    };
    examples[0]
        .prove_around(&key, HOLD, other)
        .map(drop)
        .context("while another call was cancelled")
}

fn load_during_proof(subject: &Subject) -> Result<()> {
    subject.require(Capabilities::OVERLAP)?;
    let device = subject.open()?;
    let (running, other) =
        (subject.problem(Layout::dense(SMALL))?, subject.problem(Layout::dense(3 * SMALL))?);
    let load_prove_and_drop = || {
        device.footprint(other.compiled())?;
        other.example(0)?.prove_at(Priority::CRITICAL, &other.load(&device)?)
    };
    let outcome =
        running.example(0)?.prove_around(&running.load(&device)?, HOLD, load_prove_and_drop);
    outcome.map(drop).context("while another key was loaded")
}

fn memory_during_proof(subject: &Subject) -> Result<()> {
    subject.require(Capabilities::TIMINGS)?;
    let (device, problem) = (subject.open()?, subject.problem(Layout::dense(SMALL))?);
    let ask = || Ok(device.memory().map(drop)?);
    let in_time = problem.example(0)?.prove_around(&problem.load(&device)?, 5 * HOLD, ask)?;
    ensure!(in_time, "`memory` waited for a running call");
    Ok(())
}
