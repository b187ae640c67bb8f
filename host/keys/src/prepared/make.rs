//! Making a prepared file from a `.params` file.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::Zeroable;
use proofbay_groth16::{CompiledCircuit, Progress};
use proofbay_lanes::convert::Point;
use proofbay_plugin_api::{Butterflies, Circuit, FixedBase, G1, G2, Scalar};
use rayon::prelude::*;

use super::header::Header;
use super::partial::Partial;
use super::read::has_digest;
use super::steps::Steps;
use super::{PrepareError, from_trapdoor};
use crate::layout::{Layout, List};
use crate::points::Section;
use crate::{KeyDamage, KeyError, KeyFile, KeyForm, Trapdoor};

type Result<T> = std::result::Result<T, PrepareError>;

/// How a prepared key's H and L are made. `Points` and `Trapdoor` give the same file.
#[non_exhaustive]
pub enum Derivation<'a> {
    /// H and L are copied unchanged.
    None,
    /// H and L are derived from the source's points, which is slow.
    Points(&'a dyn Butterflies),
    /// H and L are derived from their discrete logarithms, which a development key's trapdoor
    /// gives.
    Trapdoor(Trapdoor, &'a dyn FixedBase),
}

/// Writes the prepared file of `source` to `target`, whole or not at all. After an interrupted
/// derivation, the next call resumes after the last saved step.
///
/// With a `digest`, the source's BLAKE2b-512 must begin with those hex digits. `progress` counts a
/// derivation's butterflies, or the points that come from a trapdoor.
pub fn prepare(
    source: &KeyFile,
    circuit: &CompiledCircuit,
    derivation: Derivation<'_>,
    digest: Option<&str>,
    target: &Path,
    progress: Progress<'_>,
) -> Result<()> {
    let mut vk = vec![0; source.layout.ic.end as usize];
    source.file.read_exact_at(&mut vk, 0).map_err(|error| source.failed(error))?;
    let form = if let Derivation::None = derivation { KeyForm::Prepared } else { KeyForm::Derived };
    let header = Header::new(&vk, circuit.fingerprint(), form);
    let circuit = circuit.view();
    let needs_scratch = matches!(derivation, Derivation::Points(_));
    if let Derivation::Points(backend) = derivation {
        // The backend allocates its memory at its first call. Make a trivial call now, so that a
        // lack of memory is reported before any work is done.
        backend.apply(&mut [G1::zeroed()], &mut [G1::zeroed()], &[Scalar::zeroed()])?;
    }
    let partial = Partial::open(target, header, &circuit, needs_scratch)?;

    // Hashing a large source takes one thread most of a minute, so it runs concurrently with the
    // rest.
    let hashed = OnceLock::new();
    let is_abandoned = AtomicBool::new(false);
    let check_digest = |hashed: &io::Result<[u8; 64]>| match hashed {
        Ok(hash) if digest.is_none_or(|digest| has_digest(hash, digest)) => Ok(*hash),
        Ok(_) => Err(PrepareError::SourceDigest(source.path.clone())),
        Err(error) => Err(source.failed(error.kind().into()).into()),
    };
    let mut maker = Maker { source, circuit, partial };
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| hashed.set(source.digest(&is_abandoned)));
        let between_steps = || hashed.get().map(check_digest).transpose().map(drop);
        let made = maker.make(derivation, between_steps, progress);
        is_abandoned.store(made.is_err(), Ordering::Relaxed);
        made.and_then(|()| check_digest(hashed.wait()))
    });
    match outcome {
        Ok(hash) => maker.partial.commit(hash, &[]),
        Err(error @ (PrepareError::Backend(_) | PrepareError::Write { .. }))
            if maker.partial.steps() > 0 =>
        {
            Err(error)
        }
        Err(error @ PrepareError::Source(KeyError { damage: KeyDamage::Io(_), .. })) => Err(error),
        Err(error) => {
            maker.partial.discard();
            Err(error)
        }
    }
}

struct Maker<'a> {
    source: &'a KeyFile,
    circuit: Circuit<'a>,
    partial: Partial,
}

impl Maker<'_> {
    fn make(
        &mut self,
        derivation: Derivation<'_>,
        between_steps: impl Fn() -> Result<()>,
        progress: Progress<'_>,
    ) -> Result<()> {
        let layout = &self.source.layout;
        // Copy these sections first, so that damage in them is found before the slow derivation.
        self.copy::<G1>(Layout::ALPHA, Section::Alpha)?;
        self.copy::<G2>(Layout::BETA, Section::Beta)?;
        self.copy::<G1>(layout.a, Section::A)?;
        self.copy::<G2>(layout.b_g2, Section::B)?;

        match derivation {
            Derivation::None => {
                self.copy::<G1>(layout.h, Section::H)?;
                self.copy::<G1>(layout.l, Section::L)?;
                self.partial.write_section_lengths(layout.l.count)
            }
            Derivation::Trapdoor(trapdoor, backend) => {
                from_trapdoor::derive(&self.partial, &self.circuit, trapdoor, backend, progress)
            }
            Derivation::Points(backend) => {
                let source = self.source;
                let read_source = &|section, points: &mut [G1]| {
                    let list = if let Section::H = section { layout.h } else { layout.l };
                    let read = source.read_list(list, points, &|_, _| ());
                    Ok(read.map_err(|damage| damage.in_file(&source.path))?)
                };
                let mut steps =
                    Steps { circuit: self.circuit, partial: &mut self.partial, read_source };
                steps.run(backend, between_steps, progress)
            }
        }
    }

    fn copy<P: Point>(&self, list: List, section: Section) -> Result<()> {
        const POINTS: usize = 1 << 16;
        (0..list.count).step_by(POINTS).par_bridge().try_for_each(|first| {
            let mut points = vec![P::zeroed(); POINTS.min(list.count - first)];
            let read = self.source.read_chunk(list, first, &mut points);
            read.map_err(|damage| damage.in_file(&self.source.path))?;
            self.partial.write_points(section, first, &points)
        })
    }
}
