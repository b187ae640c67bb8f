//! Preparing powers of tau for phase 2, as `snarkjs powersoftau prepare phase2` does.

use std::path::Path;

use bytemuck::cast_slice;
use group::prime::PrimeCurveAffine;
use proofbay_groth16::{Fr, Progress};
use proofbay_keys::{Element, GroupOps};
use proofbay_lanes::convert::Point;
use proofbay_plugin_api::Butterflies;

use super::writer::Writer;
use super::{Groups, SetupError, pieces};
use crate::container::{Bytes, file_head, section_head};
use crate::curve::OnCurve;
use crate::ptau::{
    self, ALPHA_TAU, BETA_G2, BETA_TAU, CONTRIBUTIONS, Ptau, Series, TAU_G1, TAU_G2,
};
use crate::rows::Domain;

/// Writes the powers, and their Lagrange basis for each domain, to `target`, whole or not at all.
///
/// One domain's points are in memory at a time. `progress` counts butterflies.
pub fn prepare_powers(
    powers: &Path,
    target: &Path,
    groups: Groups<'_>,
    progress: Progress<'_>,
) -> Result<(), SetupError> {
    let ptau = Ptau::open(powers)?;
    let mut writer = Writer::create(target)?;
    let power = ptau.power;
    if ptau.has_known_secrets()? {
        tracing::warn!(
            "{powers:?} has no contribution, so no key can be made from it; run `snarkjs powersoftau contribute` first"
        );
    }
    writer.reserve(ptau.prepared_data_bytes()?)?;

    // The copies come first, so that a damaged point is found before the slow work.
    writer.append(&[file_head(b"ptau", 1, 11), ptau::header(power)].concat())?;
    copy_powers(&ptau, TAU_G1, &mut writer)?;
    copy_powers(&ptau, TAU_G2, &mut writer)?;
    copy_powers(&ptau, ALPHA_TAU, &mut writer)?;
    copy_powers(&ptau, BETA_TAU, &mut writer)?;
    copy_powers(&ptau, BETA_G2, &mut writer)?;
    copy_contributions(&ptau, &mut writer)?;

    let butterflies = |bits: u32| (0..=u64::from(bits)).map(|bits| (bits << bits) / 2).sum::<u64>();
    let total = butterflies(power + 1) + 3 * butterflies(power);
    let progress = &|done, _| progress(done, total);
    write_bases(&ptau, TAU_G1, groups.g1, &mut writer, progress)?;
    write_bases(&ptau, TAU_G2, groups.g2, &mut writer, progress)?;
    write_bases(&ptau, ALPHA_TAU, groups.g1, &mut writer, progress)?;
    write_bases(&ptau, BETA_TAU, groups.g1, &mut writer, progress)?;
    writer.commit()
}

fn copy_powers<P: OnCurve>(
    ptau: &Ptau,
    series: Series<P>,
    writer: &mut Writer<'_>,
) -> Result<(), SetupError> {
    let count = series.count(ptau.power);
    writer.begin_points::<P>(series.id, count)?;
    pieces(count).try_for_each(|range| writer.append(cast_slice(&ptau.powers(series, range)?)))
}

fn copy_contributions(ptau: &Ptau, writer: &mut Writer<'_>) -> Result<(), SetupError> {
    let section = ptau.section(CONTRIBUTIONS)?;
    writer.append(&section_head(CONTRIBUTIONS, section.length))?;
    pieces(section.length as usize).try_for_each(|range| {
        let mut bytes = vec![0; range.len()];
        let read = ptau.file.read_into(&mut bytes, section.start + range.start as u64);
        read.map_err(|error| ptau.error(error))?;
        writer.append(&bytes)
    })
}

fn write_bases<P: OnCurve + Element + Point<Affine: PrimeCurveAffine<Scalar = Fr>>>(
    ptau: &Ptau,
    series: Series<P>,
    backend: &dyn Butterflies<P>,
    writer: &mut Writer<'_>,
    progress: Progress<'_>,
) -> Result<(), SetupError> {
    writer.append(&section_head(series.lagrange_id(), series.lagrange_bytes(ptau.power)))?;
    for n in (0..=series.largest_domain(ptau.power).ilog2()).map(|bits| 1 << bits) {
        let mut powers = ptau.powers(series, 0..series.count(ptau.power).min(n))?;
        powers.resize(n, P::zeroed());
        let rows = GroupOps(backend).lagrange(powers, progress)?;
        for range in pieces(n) {
            writer.append_computed(&Vec::from_iter(range.map(|k| rows[Domain { n }.row(k)])))?;
        }
    }
    Ok(())
}
