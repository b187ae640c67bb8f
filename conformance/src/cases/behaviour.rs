//! Cases for cancellation, priorities, phase timings, and loading and dropping keys.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use proofbay_plugin_api::{Call, Capabilities, ErrorClass, Phase, Priority};

use super::{Case, Subject, TestCircuit, prove, prove_in};

pub(super) fn cases() -> Vec<Case> {
    vec![
        Case::new("capability::cancel", cancel),
        Case::new("capability::urgent_call", urgent_call),
        Case::new("capability::timings", timings),
        Case::new("behaviour::two_keys", two_keys),
        Case::new("behaviour::drop_and_reload", drop_and_reload),
    ]
}

/// The cancellation flag stops a call, whether it is set before the call or during it.
fn cancel(subject: &Subject) -> Result<()> {
    subject.require(Capabilities::CANCEL)?;
    let device = subject.open()?;
    let test_circuit = TestCircuit::new(4000, subject.seed, &device)?;
    let key = test_circuit.load(&device)?;
    let batch =
        vec![&test_circuit.witness; subject.library.description().max_batch.clamp(1, 4) as usize];
    for from_the_start in [true, false] {
        let flag = AtomicBool::new(from_the_start);
        let phases = Mutex::new(0);
        let listener = |_: Phase<'_>| {
            flag.store(true, Ordering::Relaxed);
            phases.lock().map(|mut phases| *phases += 1).unwrap_or_default();
        };
        match prove_in(&key, &batch, &Call::new(Priority::NORMAL, &flag, &listener)) {
            Err(error) => {
                ensure!(error.class == ErrorClass::CANCELLED, "a cancelled call gave {error}")
            }
            // The flag may have come too late for a call of few phases.
            Ok(proofs) if !from_the_start && phases.into_inner()? <= 2 => {
                test_circuit.compare(&proofs[0])?
            }
            Ok(_) => bail!("the call ran to its end although it was cancelled"),
        }
    }
    test_circuit.prove_and_compare(&key).context("after a cancelled call")
}

/// A critical call that begins during a long call must end first. The long call's listener sleeps after
/// each phase, so that the call lasts long enough on a fast device too.
fn urgent_call(subject: &Subject) -> Result<()> {
    subject.require(Capabilities::OVERLAP)?;
    let device = subject.open()?;
    let description = subject.library.description();
    let has_phases = description.capabilities.contains(Capabilities::TIMINGS);
    let long = TestCircuit::new(if has_phases { 4000 } else { 1 << 18 }, subject.seed, &device)?;
    let short = TestCircuit::new(100, subject.seed, &device)?;
    let long_key = long.load(&device)?;
    let short_key = short.load(&device)?;
    let batch = vec![&long.witness; description.max_batch.clamp(1, 4) as usize];

    // With no phase to signal that the long call has begun, wait an eighth of its measured time.
    let start = Instant::now();
    let head_start = match has_phases {
        true => Duration::ZERO,
        false => prove(&long_key, &batch).map(|_| start.elapsed() / 8)?,
    };
    let never_cancelled = AtomicBool::new(false);
    let urgent_is_done = AtomicBool::new(false);
    let (begun, has_begun) = mpsc::channel();
    let no_listener = |_: Phase<'_>| ();
    let slow_listener = |_: Phase<'_>| {
        let _ = begun.send(());
        if !urgent_is_done.load(Ordering::Relaxed) {
            std::thread::sleep(Duration::from_millis(400));
        }
    };
    std::thread::scope(|scope| {
        let running = scope.spawn(|| {
            let _ = (!has_phases).then(|| begun.send(()));
            let proofs = prove_in(
                &long_key,
                &batch,
                &Call::new(Priority::NORMAL, &never_cancelled, &slow_listener),
            );
            (proofs, urgent_is_done.load(Ordering::Relaxed))
        });
        let _ = has_begun.recv_timeout(Duration::from_secs(60));
        std::thread::sleep(head_start);
        let urgent = prove_in(
            &short_key,
            &[&short.witness],
            &Call::new(Priority::CRITICAL, &never_cancelled, &no_listener),
        );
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
    let test_circuit = TestCircuit::new(4000, subject.seed, &device)?;
    let key = test_circuit.load(&device)?;
    let reported = Mutex::new(Vec::new());
    let start = Instant::now();
    let listener = |phase: Phase<'_>| {
        let entry =
            (phase.name.to_string(), Duration::from_nanos(phase.nanoseconds), start.elapsed());
        reported.lock().map(|mut reported| reported.push(entry)).unwrap_or_default();
    };
    let proofs = prove_in(
        &key,
        &[&test_circuit.witness],
        &Call::new(Priority::NORMAL, &AtomicBool::new(false), &listener),
    )?;
    let elapsed = start.elapsed();
    let reported = reported.into_inner()?;

    let ((_, _, first_reported), later) =
        reported.split_first().context("no phase was reported")?;
    for (name, length, when) in &reported {
        let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        ensure!(is_plain && !name.is_empty(), "a phase is named {name:?}");
        ensure!(length <= when, "the phase {name} took {length:?}, {when:?} into the call");
    }
    let longest_later = later.iter().map(|(_, length, _)| *length).max().unwrap_or_default();
    ensure!(
        *first_reported + longest_later / 2 <= elapsed,
        "the phases came at the call's end, and not each at its own"
    );
    test_circuit.compare(&proofs[0])
}

fn two_keys(subject: &Subject) -> Result<()> {
    let device = subject.open()?;
    let small = TestCircuit::new(500, subject.seed, &device)?;
    let large = TestCircuit::new(3000, !subject.seed, &device)?;
    let small_key = small.load(&device)?;
    let large_key = large.load(&device)?;
    small.prove_and_compare(&small_key).context("under the key that was loaded first")?;
    large.prove_and_compare(&large_key).context("under the key that was loaded second")?;
    drop(large_key);
    small.prove_and_compare(&small_key).context("after the other key was dropped")
}

fn drop_and_reload(subject: &Subject) -> Result<()> {
    let test_circuit = TestCircuit::new(1500, subject.seed, &*subject.open()?)?;
    for opening in 1..=2 {
        let device = subject.open()?;
        for loading in 1..=2 {
            let outcome = test_circuit.prove_and_compare(&test_circuit.load(&device)?);
            outcome.with_context(|| format!("at load {loading} after opening {opening}"))?;
        }
    }
    Ok(())
}
