//! Making a prepared file from a `.params` file.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use blstrs::G1Projective;
use bytemuck::Zeroable;
use group::Group;
use proofbay_groth16::{CompiledCircuit, Progress};
use proofbay_lanes::convert::Point;
use proofbay_plugin_api::{Butterflies, Circuit, FixedBase, G1, G2, Matrix, Scalar};
use rayon::prelude::*;

use super::header::Header;
use super::partial::Partial;
use super::read::has_digest;
use super::{PrepareError, from_trapdoor};
use crate::derive::{Arithmetic, Deriver, Element, padding};
use crate::layout::{Layout, List};
use crate::points::Section;
use crate::{KeyDamage, KeyError, KeyFile, Trapdoor};

type Result<T> = std::result::Result<T, PrepareError>;

/// The steps that have an NTT over points. One more checks their result.
const NTT_STEPS: u64 = 4;

/// How a prepared key's H and L are made. The last two ways give the same file.
#[non_exhaustive]
pub enum Derivation<'a> {
    /// They stay as they are.
    None,
    /// They are derived from the points, which takes long.
    Points(&'a dyn Butterflies),
    /// They are derived from their discrete logarithms.
    Trapdoor(Trapdoor, &'a dyn FixedBase),
}

/// Writes the prepared file of `source` to `target`, whole or not at all. An interrupted derivation
/// goes on from its last step.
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
    let header = Header::new(&vk, circuit.fingerprint(), !matches!(derivation, Derivation::None));
    let circuit = circuit.view();
    let needs_scratch = matches!(derivation, Derivation::Points(_));
    if let Derivation::Points(backend) = derivation {
        // The backend takes its memory at the first call, and so tells a lack of it now.
        backend.apply(&mut [G1::zeroed()], &mut [G1::zeroed()], &[Scalar::zeroed()])?;
    }
    let partial = Partial::open(target, header, &circuit, needs_scratch)?;

    // The digest takes one thread most of a minute, so the rest goes on beside it.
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
        Ok(hash) => maker.partial.commit(hash),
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
        // These come first, so that damage in them shows before the long work.
        self.copy::<G1>(Layout::ALPHA, Section::Alpha)?;
        self.copy::<G2>(Layout::BETA, Section::Beta)?;
        self.copy::<G1>(layout.a, Section::A)?;
        self.copy::<G2>(layout.b_g2, Section::B)?;

        match derivation {
            Derivation::None => {
                self.copy::<G1>(layout.h, Section::H)?;
                self.copy::<G1>(layout.l, Section::L)?;
                self.partial.set_l_points(layout.l.count)
            }
            Derivation::Trapdoor(trapdoor, backend) => {
                from_trapdoor::derive(&self.partial, &self.circuit, trapdoor, backend, progress)
            }
            Derivation::Points(backend) => {
                let of_all_ntts =
                    |butterflies, of_one: u64| progress(butterflies, NTT_STEPS * of_one);
                let n = self.circuit.domain_size() as u64;
                let of_one = n / 2 * u64::from(n.ilog2());
                of_all_ntts(self.partial.steps().min(NTT_STEPS) * of_one, of_one);
                let apply =
                    |x: &mut [G1], y: &mut [G1], twiddles: &[Scalar]| backend.apply(x, y, twiddles);
                let deriver = Deriver::new(self.circuit, Arithmetic(&apply));
                for step in self.partial.steps()..=NTT_STEPS {
                    between_steps()?;
                    self.run_step(step, &deriver, &of_all_ntts)?;
                    self.partial.finish_step()?;
                    tracing::info!("step {} of {} is saved", step + 1, NTT_STEPS + 1);
                }
                Ok(())
            }
        }
    }

    /// No step overwrites what it reads, so each can be done again.
    fn run_step(&self, step: u64, deriver: &Deriver<'_, G1>, progress: Progress<'_>) -> Result<()> {
        let Self { circuit, partial, .. } = self;
        let first_slot = partial.offset(Section::L);
        let lagrange = || partial.read(partial.offset(Section::H), circuit.rows as usize);
        match step {
            0 => {
                let lagrange = deriver.lagrange(self.source_h()?, progress)?;
                match lagrange.par_iter().any(G1::is_zero) {
                    true => Err(PrepareError::Degenerate),
                    false => partial.write_points(Section::H, 0, &lagrange),
                }
            }
            1 => partial.write(first_slot, &deriver.spectrum(lagrange()?, progress)?),
            2 => {
                let spectrum = partial.read(first_slot, circuit.domain_size())?;
                let weights = deriver.b_weights(spectrum, lagrange, progress)?;
                let mut l = self.source_l()?;
                deriver.fold(&mut l, Matrix::B, &weights)?;
                partial.write(partial.scratch(), &l)
            }
            3 => {
                let weights = deriver.c_weights(self.source_h()?, progress)?;
                let mut l = partial.read(partial.scratch(), circuit.variables as usize)?;
                deriver.fold(&mut l, Matrix::C, &weights)?;
                partial.retain_in_l(&mut l)?;
                partial.write_points(Section::L, 0, &l)
            }
            _ => {
                let source = [&|| self.source_l(), &|| self.source_h()] as [&dyn Fn() -> _; 2];
                let derived_l = || partial.read_l(circuit.variables as usize);
                let matches = deriver.check([&lagrange, &derived_l, source[0], source[1]])?;
                matches.then_some(()).ok_or(PrepareError::Mismatch)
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

    /// H, with a point for each of the domain's.
    fn source_h(&self) -> Result<Vec<G1>> {
        let list = self.source.layout.h;
        let mut h = self.read_source(list, 0, list.count + 1)?;
        h[list.count] = G1::normalise(&[G1Projective::generator() * padding()])[0];
        Ok(h)
    }

    /// L, with a point for each variable.
    fn source_l(&self) -> Result<Vec<G1>> {
        let Circuit { inputs, variables, .. } = self.circuit;
        self.read_source(self.source.layout.l, inputs as usize, variables as usize)
    }

    /// A vector of `count` points, which holds `list` from index `first` on, and else infinity.
    fn read_source(&self, list: List, first: usize, count: usize) -> Result<Vec<G1>> {
        let mut points = bytemuck::zeroed_vec(count);
        let read = self.source.read_list(list, &mut points[first..][..list.count], &|_, _| ());
        read.map_err(|damage| damage.in_file(&self.source.path))?;
        Ok(points)
    }
}
