//! Cases for races, and for the threads and priorities with which a host calls.

use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use proofbay_plugin_api::{Capabilities, Priority};
use proofbay_runtime::OpenDevice;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::problem::{SMALL, TINY};
use super::{Case, Subject};
use crate::tiled::Layout;

const PROOFS: usize = 2000;

pub(super) fn cases() -> Vec<Case> {
    vec![
        Case::new("stress::repeated", repeated),
        Case::new("capability::overlapping_calls", overlapping_calls),
        Case::new("stress::priorities", priorities),
        Case::new("stress::any_thread", any_thread),
        Case::new("stress::thread_counts", thread_counts),
    ]
}

fn repeated(subject: &Subject) -> Result<()> {
    let problem = subject.problem(Layout { wide: 0.5, ..Layout::sparse(TINY) })?;
    let (key, examples) = (problem.load(&subject.open()?)?, problem.examples(16)?);
    let rng = &mut ChaCha8Rng::seed_from_u64(subject.seed);
    (1..=PROOFS).try_for_each(|number| {
        let example = examples.choose(rng).expect("the list is not empty");
        example.prove(&key).with_context(|| format!("at proof {number} under one key"))
    })
}

/// Four threads share two keys, at the priorities that the daemon uses.
fn overlapping_calls(subject: &Subject) -> Result<()> {
    const THREADS: usize = 4;
    subject.require(Capabilities::OVERLAP)?;
    let device = subject.open()?;
    let mut loaded = Vec::new();
    for layout in [Layout::dense(TINY), Layout::sparse(3 * TINY)] {
        let problem = subject.problem(layout)?;
        loaded.push((problem.load(&device)?, problem.examples(8)?, problem));
    }
    let caller = |thread: usize| {
        let rng = &mut ChaCha8Rng::seed_from_u64(subject.seed.wrapping_add(thread as u64));
        (0..PROOFS / THREADS).try_for_each(|number| {
            let (key, examples, _) = loaded.choose(rng).expect("the list is not empty");
            let priority =
                [Priority::NORMAL, Priority::HIGH, Priority::CRITICAL][(thread + number) % 3];
            let outcome = examples[number % examples.len()].prove_at(priority, key);
            outcome
                .with_context(|| format!("at proof {number} of thread {thread}, at {priority:?}"))
        })
    };
    thread::scope(|scope| {
        let threads =
            Vec::from_iter((0..THREADS).map(|thread| scope.spawn(move || caller(thread))));
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().ok().context("a thread panicked")?)
    })
}

/// A backend must accept any priority, because a later host may use numbers that have no name today.
fn priorities(subject: &Subject) -> Result<()> {
    let problem = subject.problem(Layout::dense(SMALL))?;
    let (key, example) = (problem.load(&subject.open()?)?, problem.example(0)?);
    [400, 100, 300, 0, 200, 250, u32::MAX].into_iter().try_for_each(|priority| {
        example
            .prove_at(Priority(priority), &key)
            .with_context(|| format!("at priority {priority}"))
    })
}

/// Each call comes from a new thread, which then exits.
fn any_thread(subject: &Subject) -> Result<()> {
    fn apart<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        thread::scope(|scope| scope.spawn(work).join().ok().context("a thread panicked")?)
    }
    let problem = subject.problem(Layout::dense(SMALL))?;
    let device: Arc<OpenDevice> = apart(|| subject.open())?;
    for example in problem.examples(2)? {
        apart(|| Ok(device.footprint(problem.compiled())?))?;
        let key = apart(|| problem.load(&device))?;
        apart(|| example.prove(&key))?;
        apart(|| Ok(device.memory()?))?;
        thread::spawn(move || drop(key)).join().ok().context("a thread panicked")?;
    }
    thread::spawn(move || drop(device)).join().ok().context("a thread panicked")
}

fn thread_counts(subject: &Subject) -> Result<()> {
    let problem = subject.problem(Layout::dense(SMALL))?;
    [1, 3, 61].into_iter().try_for_each(|threads| {
        let device =
            OpenDevice::open(&subject.library, subject.ordinal, threads, &subject.options)?;
        problem.load_and_prove(&device).with_context(|| format!("with {threads} threads"))
    })
}
