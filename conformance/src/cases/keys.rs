//! Cases for several keys, for their loading, and for the host's buffers.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use proofbay_groth16::{CompiledCircuit, PackedWitness, SharedBuffer};
use proofbay_keys::{KeyMaterial, ProvingKey};
use proofbay_plugin_api::{ErrorClass, Loading};

use super::problem::{AT_SIZE, Example, SMALL, TINY};
use super::{Case, Subject, derived};
use crate::KeyPoints;
use crate::tiled::{Layout, Writing};

pub(super) fn cases() -> Vec<Case> {
    vec![
        Case::new("keys::same_shape", same_shape),
        Case::new("keys::many", many),
        Case::new("loading::cancelled", cancelled),
        Case::new("loading::cache", cache),
        Case::new("loading::mapped", mapped),
        Case::new("buffers::reused_witness", reused_witness),
        Case::new("buffers::read_only", read_only),
        Case::new("prepared::small_circuits", derived::all_proofs),
        Case::new("prepared::at_size", |subject| derived_at_size(subject, AT_SIZE)),
        Case::new("prepared::beside_plain", beside_plain),
        Case::new("extension::butterflies", derived::butterflies),
    ]
}

fn same_shape(subject: &Subject) -> Result<()> {
    let (device, problem) = (subject.open()?, subject.problem(Layout::dense(SMALL))?);
    let other = problem.with_other_key(subject, 1)?;
    let mut loaded = Vec::new();
    for key in [&problem.key, &other] {
        let example = Example::new(key, problem.circuit.witness(0, Writing::Packed, None)?);
        loaded.push((device.load_key(key.material.clone(), Loading::default())?, example));
    }
    [0, 1, 0].into_iter().try_for_each(|number| {
        let (key, example) = &loaded[number];
        example.prove(key).with_context(|| format!("under key {number} of two for one circuit"))
    })
}

/// Loads and drops several keys in turn. The system usually maps a new key at the address of the last
/// one, so a backend must not identify points by their address.
pub(super) fn same_address(subject: &Subject) -> Result<()> {
    let device = subject.open()?;
    let problem = subject.problem(Layout::dense(SMALL))?;
    (1..=8).try_for_each(|number| {
        let key = problem.with_other_key(subject, number)?;
        let example = Example::new(&key, problem.circuit.witness(0, Writing::Packed, None)?);
        let outcome = example.prove(&device.load_key(key.material.clone(), Loading::default())?);
        outcome.with_context(|| {
            format!("under key {number} for one circuit, after the others were dropped")
        })
    })
}

/// Loads twelve keys, and drops them one by one, starting in the middle. The remaining keys must keep
/// working.
fn many(subject: &Subject) -> Result<()> {
    let device = subject.open()?;
    let mut loaded = Vec::new();
    for multiple in 1..=12 {
        let problem = subject.problem(Layout::dense(multiple * TINY))?;
        loaded.push((problem.load(&device)?, problem.example(0)?, problem));
    }
    while !loaded.is_empty() {
        let outcome = loaded.iter().try_for_each(|(key, example, _)| example.prove(key));
        outcome.with_context(|| format!("with {} keys loaded", loaded.len()))?;
        loaded.remove(loaded.len() / 2);
    }
    Ok(())
}

/// Cancels the loading of a key. A backend may ignore the flag, and need not report progress. Either way,
/// its later proofs must be right.
fn cancelled(subject: &Subject) -> Result<()> {
    let (device, problem) = (subject.open()?, subject.problem(Layout::dense(SMALL))?);
    let example = problem.example(0)?;
    for from_the_start in [true, false] {
        let (flag, is_past_total) = (AtomicBool::new(from_the_start), AtomicBool::new(false));
        let listener = |done, total| {
            flag.store(true, Ordering::Relaxed);
            is_past_total.fetch_or(done > total, Ordering::Relaxed);
        };
        match device.load_key(problem.key.material.clone(), Loading::new(&flag, &listener)) {
            Ok(key) => example
                .prove(&key)
                .context("under a key that was loaded although that was cancelled")?,
            Err(error) => {
                ensure!(error.class == ErrorClass::CANCELLED, "a cancelled loading gave {error}")
            }
        }
        ensure!(!is_past_total.into_inner(), "it reports more steps done than there are");
        example.prove(&problem.load(&device)?).context("after a cancelled loading")?;
    }
    Ok(())
}

/// A backend must give right proofs even if its cache holds another key's files, or if the files were
/// truncated by a crash or deleted.
fn cache(subject: &Subject) -> Result<()> {
    fn each_file(folder: &Path, act: fn(&Path) -> std::io::Result<()>) -> std::io::Result<()> {
        folder.read_dir().into_iter().flatten().try_for_each(|entry| match entry?.path() {
            path if path.is_dir() => each_file(&path, act),
            path => act(&path),
        })
    }
    // This case truncates and deletes files, so it accepts only the temporary folder that the runner has
    // made for it.
    let folder =
        proofbay_groth16::cache_folder().filter(|folder| folder.starts_with(std::env::temp_dir()));
    let folder = folder.context("PROOFBAY_CACHE must be a temporary folder")?.join("backends");
    let problem = subject.problem(Layout::dense(SMALL))?;
    problem.load_and_prove(&subject.open()?)?;
    problem.load_and_prove(&subject.open()?).context("with its cache")?;

    let other = problem.with_other_key(subject, 1)?;
    let example = Example::new(&other, problem.circuit.witness(0, Writing::Packed, None)?);
    example
        .prove(&subject.open()?.load_key(other.material.clone(), Loading::default())?)
        .context("with another key's cache")?;

    each_file(&folder, |path| {
        std::fs::File::options().write(true).open(path)?.set_len(path.metadata()?.len() / 2)
    })?;
    problem.load_and_prove(&subject.open()?).context("with its cache cut short")?;
    each_file(&folder, |path| std::fs::remove_file(path))?;
    problem.load_and_prove(&subject.open()?).context("with its cache deleted")
}

fn mapped(subject: &Subject) -> Result<()> {
    let (device, problem) = (subject.open()?, subject.problem(Layout::dense(SMALL))?);
    let (example, bytes) = (problem.example(0)?, problem.key.material.points.buffer().size());
    [0, 1001, bytes / 2, bytes].into_iter().try_for_each(|lockable_bytes| {
        let mut loading = Loading::default();
        loading.lockable_bytes = lockable_bytes;
        let key = device.load_key(problem.key.material.clone(), loading)?;
        example.prove(&key).with_context(|| format!("with {lockable_bytes} bytes lockable"))
    })
}

/// The daemon writes each new witness over the last one, so a backend must not identify a witness by its
/// address.
fn reused_witness(subject: &Subject) -> Result<()> {
    let problem = subject.problem(Layout::sparse(SMALL))?;
    let (key, mut reusable) = (problem.load(&subject.open()?)?, None);
    (0..3).try_for_each(|number| {
        let example = Example::new(
            &problem.key,
            problem.circuit.witness(number, Writing::Packed, reusable.take())?,
        );
        example.prove(&key).with_context(|| format!("at witness {number} in one buffer"))?;
        reusable = Some(example.witness);
        Ok(())
    })
}

/// Maps the circuit, the key and the witness read-only, as a worker does. Any write to them crashes, even
/// a write of the value that is already there.
fn read_only(subject: &Subject) -> Result<()> {
    // SAFETY: the descriptor comes from `SharedBuffer::fd`, and nothing writes to that buffer again.
    let remap = |buffer: &SharedBuffer| unsafe {
        SharedBuffer::from_fd(buffer.fd().try_clone_to_owned()?, 0)
    };
    let problem = subject.problem(Layout { wide: 0.5, ..Layout::sparse(SMALL) })?;
    let KeyMaterial { circuit, points, path } = &*problem.key.material;
    let material = KeyMaterial {
        circuit: CompiledCircuit::from_buffer(remap(circuit.buffer())?)?,
        points: ProvingKey::from_buffer(remap(points.buffer())?),
        path: path.clone(),
    };
    let buffer = remap(problem.example(0)?.witness.buffer())?;
    // SAFETY: the buffer is a second mapping of a `PackedWitness`'s own buffer.
    let witness = unsafe { PackedWitness::from_buffer_unchecked(buffer) };
    Example::new(&problem.key, witness)
        .prove(&subject.open()?.load_key(Arc::new(material), Loading::default())?)
}

pub(super) fn derived_at_size(subject: &Subject, rows: usize) -> Result<()> {
    subject
        .problem_with(Layout::sparse(rows), KeyPoints::Distinct, subject.derived_form()?)?
        .load_and_prove(&subject.open()?)
}

fn beside_plain(subject: &Subject) -> Result<()> {
    let derived =
        subject.problem_with(Layout::dense(SMALL), KeyPoints::Distinct, subject.derived_form()?)?;
    let (device, plain) = (subject.open()?, subject.problem(Layout::dense(SMALL))?);
    let keys = [derived.load(&device)?, plain.load(&device)?];
    let examples = [derived.example(0)?, plain.example(0)?];
    [0, 1, 0].into_iter().try_for_each(|form| {
        examples[form]
            .prove(&keys[form])
            .with_context(|| format!("under the {} key", ["derived", "plain"][form]))
    })
}
