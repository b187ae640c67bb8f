//! Deriving a key from its points. Each step saves its result in the partial file, so that an
//! interrupted derivation can resume.

use blstrs::G1Projective;
use group::Group;
use proofbay_groth16::Progress;
use proofbay_plugin_api::{Butterflies, Circuit, G1, Matrix, Scalar};
use rayon::prelude::*;

use super::PrepareError;
use super::partial::Partial;
use crate::derive::{Arithmetic, Deriver, Element, padding};
use crate::points::Section;

type Result<T> = std::result::Result<T, PrepareError>;

/// The number of steps that each run one NTT over points. A final step checks their result.
pub(super) const NTT_STEPS: u64 = 4;

/// The butterflies of one NTT over a circuit's domain.
pub(super) fn butterflies_per_ntt(circuit: &Circuit<'_>) -> u64 {
    let n = circuit.domain_size() as u64;
    n / 2 * u64::from(n.ilog2())
}

pub(super) struct Steps<'a> {
    pub(super) circuit: Circuit<'a>,
    pub(super) partial: &'a mut Partial,
    /// Fills a slice with the H or the L of the plain key.
    pub(super) read_source: &'a dyn Fn(Section, &mut [G1]) -> Result<()>,
}

impl Steps<'_> {
    /// Writes the derived H and L. `progress` counts butterflies.
    pub(super) fn run(
        &mut self,
        backend: &dyn Butterflies,
        between_steps: impl Fn() -> Result<()>,
        progress: Progress<'_>,
    ) -> Result<()> {
        let of_one = butterflies_per_ntt(&self.circuit);
        let of_all_ntts = |butterflies, _| progress(butterflies, NTT_STEPS * of_one);
        of_all_ntts(self.partial.steps().min(NTT_STEPS) * of_one, of_one);
        let apply = |x: &mut [G1], y: &mut [G1], twiddles: &[Scalar]| backend.apply(x, y, twiddles);
        let deriver = Deriver::new(self.circuit, Arithmetic(&apply));
        for step in self.partial.steps()..=NTT_STEPS {
            between_steps()?;
            self.run_step(step, &deriver, &of_all_ntts)?;
            self.partial.finish_step()?;
            tracing::info!("step {} of {} is saved", step + 1, NTT_STEPS + 1);
        }
        Ok(())
    }

    /// Runs one step. No step overwrites its own input, so an interrupted step can be run again.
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
                partial.write_l_density(&mut l)?;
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

    /// The source's H, padded with one point so that it has the domain's size.
    fn source_h(&self) -> Result<Vec<G1>> {
        let last = self.circuit.domain_size() - 1;
        let mut h = bytemuck::zeroed_vec(last + 1);
        (self.read_source)(Section::H, &mut h[..last])?;
        h[last] = G1::normalise(&[G1Projective::generator() * padding()])[0];
        Ok(h)
    }

    /// The source's L, expanded to a point for each variable. The inputs get the point at infinity.
    fn source_l(&self) -> Result<Vec<G1>> {
        let mut l = bytemuck::zeroed_vec(self.circuit.variables as usize);
        (self.read_source)(Section::L, &mut l[self.circuit.inputs as usize..])?;
        Ok(l)
    }
}
