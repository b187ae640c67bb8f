//! Cases about the life of keys and calls.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use proofbay_plugin_api::{Call, Capabilities, ErrorClass, Phase, Priority};

use super::{Case, Problem, Subject, prove};

pub(super) fn cases() -> Vec<Case> {
    vec![
        Case::new("capability::cancel", cancel),
        Case::new("capability::urgent_call", urgent_call),
        Case::new("capability::timings", timings),
        Case::new("behaviour::two_keys", two_keys),
        Case::new("behaviour::drop_and_reload", drop_and_reload),
    ]
}

/// A flag that is set before a call stops it, and so does one that is set as it runs.
fn cancel(subject: &Subject) -> Result<()> {
    subject.require(Capabilities::CANCEL)?;
    let device = subject.open()?;
    let problem = Problem::new(4000, subject.seed, &device)?;
    let key = problem.load(&device)?;
    let batch =
        vec![&problem.witness; subject.library.description().max_batch.clamp(1, 4) as usize];
    for from_the_start in [true, false] {
        let (flag, phases) = (AtomicBool::new(from_the_start), Mutex::new(0));
        let listener = |_: Phase<'_>| {
            flag.store(true, Ordering::Relaxed);
            phases.lock().map(|mut phases| *phases += 1).unwrap_or_default();
        };
        match key.prove(&batch, &Call::new(Priority::NORMAL, &flag, &listener)) {
            Err(error) => {
                ensure!(error.class == ErrorClass::CANCELLED, "a cancelled call gave {error}")
            }
            // The flag may have come too late for a call of few phases.
            Ok(proofs) if !from_the_start && phases.into_inner()? <= 2 => {
                problem.compare(&proofs[0])?
            }
            Ok(_) => bail!("the call ran to its end although it was cancelled"),
        }
    }
    problem.is_solved_by(&key).context("after a cancelled call")
}

/// A critical call that begins during a long one ends before it. The listener keeps that one long.
fn urgent_call(subject: &Subject) -> Result<()> {
    subject.require(Capabilities::OVERLAP)?;
    let (device, description) = (subject.open()?, subject.library.description());
    let has_phases = description.capabilities.contains(Capabilities::TIMINGS);
    let long = Problem::new(if has_phases { 4000 } else { 1 << 18 }, subject.seed, &device)?;
    let short = Problem::new(100, subject.seed, &device)?;
    let (long_key, short_key) = (long.load(&device)?, short.load(&device)?);
    let batch = vec![&long.witness; description.max_batch.clamp(1, 4) as usize];

    // Without phases, only its length alone tells when the long call is under way.
    let start = Instant::now();
    let head_start = match has_phases {
        true => Duration::ZERO,
        false => prove(&long_key, &batch).map(|_| start.elapsed() / 8)?,
    };
    let (never, urgent_is_done, (begun, has_begun)) =
        (AtomicBool::new(false), AtomicBool::new(false), mpsc::channel());
    let quiet = |_: Phase<'_>| ();
    let dawdle = |_: Phase<'_>| {
        let _ = begun.send(());
        if !urgent_is_done.load(Ordering::Relaxed) {
            std::thread::sleep(Duration::from_millis(400));
        }
    };
    std::thread::scope(|scope| {
        let running = scope.spawn(|| {
            let _ = (!has_phases).then(|| begun.send(()));
            let proofs = long_key.prove(&batch, &Call::new(Priority::NORMAL, &never, &dawdle));
            (proofs, urgent_is_done.load(Ordering::Relaxed))
        });
        let _ = has_begun.recv_timeout(Duration::from_secs(60));
        std::thread::sleep(head_start);
        let urgent =
            short_key.prove(&[&short.witness], &Call::new(Priority::CRITICAL, &never, &quiet));
        urgent_is_done.store(true, Ordering::Relaxed);
        let (proofs, was_overtaken) = running.join().ok().context("the long call panicked")?;
        short.compare(&urgent?[0])?;
        let proofs = proofs?;
        ensure!(
            proofs.iter().all(|proof| *proof == proofs[0]),
            "one witness gave different proofs"
        );
        long.compare(&proofs[0])?;
        ensure!(was_overtaken, "the critical call ended after the long one");
        Ok(())
    })
}

fn timings(subject: &Subject) -> Result<()> {
    subject.require(Capabilities::TIMINGS)?;
    let device = subject.open()?;
    let problem = Problem::new(4000, subject.seed, &device)?;
    let (key, heard, start) = (problem.load(&device)?, Mutex::new(Vec::new()), Instant::now());
    let listener = |phase: Phase<'_>| {
        let entry =
            (phase.name.to_string(), Duration::from_nanos(phase.nanoseconds), start.elapsed());
        heard.lock().map(|mut heard| heard.push(entry)).unwrap_or_default();
    };
    let proofs = key.prove(
        &[&problem.witness],
        &Call::new(Priority::NORMAL, &AtomicBool::new(false), &listener),
    )?;
    let (elapsed, heard) = (start.elapsed(), heard.into_inner()?);

    let ((_, _, first_heard), later) = heard.split_first().context("no phase was reported")?;
    for (name, length, when) in &heard {
        let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        ensure!(is_plain && !name.is_empty(), "a phase is named {name:?}");
        ensure!(length <= when, "the phase {name} took {length:?}, {when:?} into the call");
    }
    let longest_later = later.iter().map(|(_, length, _)| *length).max().unwrap_or_default();
    ensure!(
        *first_heard + longest_later / 2 <= elapsed,
        "the phases came at the call's end, and not each at its own"
    );
    problem.compare(&proofs[0])
}

fn two_keys(subject: &Subject) -> Result<()> {
    let device = subject.open()?;
    let [small, large] =
        [Problem::new(500, subject.seed, &device)?, Problem::new(3000, !subject.seed, &device)?];
    let (small_key, large_key) = (small.load(&device)?, large.load(&device)?);
    small.is_solved_by(&small_key).context("under the key that was loaded first")?;
    large.is_solved_by(&large_key).context("under the key that was loaded second")?;
    drop(large_key);
    small.is_solved_by(&small_key).context("after the other key was dropped")
}

fn drop_and_reload(subject: &Subject) -> Result<()> {
    let problem = Problem::new(1500, subject.seed, &*subject.open()?)?;
    for opening in 1..=2 {
        let device = subject.open()?;
        for loading in 1..=2 {
            let solved = problem.is_solved_by(&problem.load(&device)?);
            solved.with_context(|| format!("at load {loading} after opening {opening}"))?;
        }
    }
    Ok(())
}
