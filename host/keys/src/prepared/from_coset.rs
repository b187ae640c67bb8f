//! Making a prepared file from a coset key. The prepared file also stores the compiled circuit,
//! because compiling the circuit from the source file is slow, and the source file may lack the
//! matrix C.

use std::path::Path;

use proofbay_groth16::{CompiledCircuit, Progress};
use proofbay_plugin_api::{Butterflies, G1, G2, Scalar};

use super::PrepareError;
use super::header::Header;
use super::partial::Partial;
use super::steps::{NTT_STEPS, Steps, butterflies_per_ntt};
use crate::derive::{Arithmetic, Element};
use crate::points::Section;
use crate::{KeyForm, ProvingKey};

/// How a coset key's H and L are converted for its prepared file. `Plain` and `Derived` need the
/// circuit's matrix C. `Plain` takes one NTT over points, and `Derived` takes five.
#[derive(Clone, Copy)]
pub enum Conversion<'a> {
    /// H and L are stored unchanged.
    None,
    /// H is converted to the H of a plain key.
    Plain(&'a dyn Butterflies),
    /// H and L are converted to those of a derived key.
    Derived(&'a dyn Butterflies),
}

impl Conversion<'_> {
    /// The form of the prepared file that this conversion produces.
    pub fn form(self) -> KeyForm {
        match self {
            Self::None => KeyForm::PreparedCoset,
            Self::Plain(_) => KeyForm::Prepared,
            Self::Derived(_) => KeyForm::Derived,
        }
    }
}

/// Writes the prepared file of the coset key `source` to `target`, whole or not at all. After an
/// interrupted derivation, the next call converts H again, and then resumes after the last saved
/// step.
///
/// `identity` can be any bytes that distinguish this key from all others. `progress` counts
/// butterflies.
pub fn prepare_coset(
    source: &ProvingKey,
    identity: &[u8],
    circuit: &CompiledCircuit,
    conversion: Conversion<'_>,
    target: &Path,
    progress: Progress<'_>,
) -> Result<(), PrepareError> {
    let header = Header::with_circuit(identity, circuit.buffer(), conversion.form());
    let needs_scratch = conversion.form() == KeyForm::Derived;
    let mut partial = Partial::open(target, header, &circuit.view(), needs_scratch)?;
    match write_points(source, circuit, conversion, &mut partial, progress) {
        Ok(()) => partial.commit([0; 64], circuit.buffer().bytes()),
        Err(error @ (PrepareError::Backend(_) | PrepareError::Write { .. }))
            if partial.steps() > 0 =>
        {
            Err(error)
        }
        Err(error) => {
            partial.discard();
            Err(error)
        }
    }
}

fn write_points(
    source: &ProvingKey,
    circuit: &CompiledCircuit,
    conversion: Conversion<'_>,
    partial: &mut Partial,
    progress: Progress<'_>,
) -> Result<(), PrepareError> {
    for section in [Section::Alpha, Section::A] {
        partial.write_points::<G1>(section, 0, source.section(section))?;
    }
    for section in [Section::Beta, Section::B] {
        partial.write_points::<G2>(section, 0, source.section(section))?;
    }
    let circuit = circuit.view();
    let [h, l] = [Section::H, Section::L].map(|section| source.section::<G1>(section));
    let write = |h| {
        partial.write_points::<G1>(Section::H, 0, h)?;
        partial.write_points(Section::L, 0, l)?;
        partial.write_section_lengths(l.len())
    };
    match conversion {
        Conversion::None => write(h),
        Conversion::Plain(backend) => write(&plain_h(h, backend, progress)?),
        Conversion::Derived(backend) => {
            let total = (1 + NTT_STEPS) * butterflies_per_ntt(&circuit);
            let progress = &|butterflies, _| progress(butterflies, total);
            let h = plain_h(h, backend, progress)?;
            let read_source = &|section, points: &mut [G1]| {
                points.copy_from_slice(if let Section::H = section { &h } else { l });
                Ok(())
            };
            Steps { circuit, partial, read_source }.run(backend, || Ok(()), progress)
        }
    }
}

fn plain_h(
    coset_h: &[G1],
    backend: &dyn Butterflies,
    progress: Progress<'_>,
) -> Result<Vec<G1>, PrepareError> {
    let apply = |x: &mut [G1], y: &mut [G1], twiddles: &[Scalar]| backend.apply(x, y, twiddles);
    let h =
        Arithmetic(&apply).plain_from_coset(coset_h, progress)?.ok_or(PrepareError::Mismatch)?;
    if h.iter().any(G1::is_zero) { Err(PrepareError::Degenerate) } else { Ok(h) }
}
