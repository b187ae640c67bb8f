//! Making a prepared file from a development key's trapdoor.

use std::io;
use std::ops::Range;
use std::path::Path;

use proofbay_groth16::{CompiledCircuit, Progress};
use proofbay_plugin_api::{Circuit, FixedBase, G1, G2, Scalar};
use rand::{CryptoRng, RngCore};

use super::PrepareError;
use super::header::Header;
use super::partial::{Partial, bytes_at_most};
use crate::multiples::{Multiple, make_and_write};
use crate::points::Section;
use crate::setup::verifying_key;
use crate::trapdoor::Derived;
use crate::{KeyForm, SetupError, Trapdoor};

type Result<T, E = PrepareError> = std::result::Result<T, E>;

/// Makes a development key that has a prepared file, at `target`, and no `.params`. Returns the
/// contents of its `.vk` file. `progress` counts points.
pub fn setup_prepared(
    circuit: &CompiledCircuit,
    backend: &dyn FixedBase,
    rng: &mut (impl RngCore + CryptoRng),
    target: &Path,
    progress: Progress<'_>,
) -> Result<Vec<u8>, SetupError> {
    let fingerprint = circuit.fingerprint();
    let circuit = &circuit.view();
    let trapdoor = Trapdoor::draw(circuit, rng)?;
    let vk = verifying_key(&trapdoor, circuit, backend)?;
    let make = || {
        let partial =
            Partial::open(target, Header::new(&vk, fingerprint, KeyForm::Derived), circuit, false)?;
        let total = circuit.in_a.count() + circuit.in_b.count() + derived_points(circuit);
        let writer = Writer { partial: &partial, circuit, backend, progress, total };
        match writer.unchanged(&trapdoor).and_then(|()| writer.derived(trapdoor)) {
            Ok(()) => partial.commit([0; 64], &[]),
            Err(error) => {
                partial.discard();
                Err(error)
            }
        }
    };
    let bytes = bytes_at_most(circuit);
    make().map_err(|error| match error {
        PrepareError::Backend(error) => SetupError::Backend(error),
        PrepareError::Room { error, .. } => SetupError::Write { bytes, error },
        other => SetupError::Write { bytes, error: io::Error::other(other) },
    })?;
    Ok(vk)
}

/// Writes the derived H and L.
pub(super) fn derive(
    partial: &Partial,
    circuit: &Circuit<'_>,
    trapdoor: Trapdoor,
    backend: &dyn FixedBase,
    progress: Progress<'_>,
) -> Result<()> {
    Writer { partial, circuit, backend, progress, total: derived_points(circuit) }.derived(trapdoor)
}

fn derived_points(circuit: &Circuit<'_>) -> usize {
    circuit.rows as usize + circuit.variables as usize
}

struct Writer<'a> {
    partial: &'a Partial,
    circuit: &'a Circuit<'a>,
    backend: &'a dyn FixedBase,
    progress: Progress<'a>,
    /// The total number of points to write, for `progress`.
    total: usize,
}

impl Writer<'_> {
    /// Writes the sections that are the same in every form of a key: α, β, A and B.
    fn unchanged(&self, trapdoor: &Trapdoor) -> Result<()> {
        let &Self { partial, circuit, backend, .. } = self;
        partial.write_points(Section::Alpha, 0, &[G1::single(backend, trapdoor.alpha)?])?;
        partial.write_points(Section::Beta, 0, &[G2::single(backend, trapdoor.beta)?])?;
        self.section::<G1>(Section::A, circuit.in_a.count(), |range| trapdoor.a(circuit, range))?;
        self.section::<G2>(Section::B, circuit.in_b.count(), |range| trapdoor.b(circuit, range))
    }

    fn derived(&self, trapdoor: Trapdoor) -> Result<()> {
        let (derived, mut l) = Derived::new(trapdoor, self.circuit);
        self.section::<G1>(Section::H, self.circuit.rows as usize, |rows| derived.lagrange(rows))?;
        self.partial.write_l_density(&mut l)?;
        (self.progress)(u64::from(self.circuit.variables) - l.len() as u64, self.total as u64);
        self.section::<G1>(Section::L, l.len(), |range| l[range].to_vec())
    }

    fn section<P: Multiple>(
        &self,
        section: Section,
        count: usize,
        scalars: impl Fn(Range<usize>) -> Vec<Scalar>,
    ) -> Result<()> {
        let &Self { partial, backend, progress, total, .. } = self;
        let make = |range, points: &mut [P]| Ok(P::multiply(backend, &scalars(range), points)?);
        make_and_write(count, make, |first, points| {
            partial.write_points(section, first, points)?;
            progress(points.len() as u64, total as u64);
            Ok(())
        })
    }
}
