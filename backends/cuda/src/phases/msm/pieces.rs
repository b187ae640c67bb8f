//! An MSM over a witness's wide values, which reach the card piece by piece.

use std::ops::Range;

use proofbay_plugin_api::Result;

use super::buckets::Buckets;
use super::layout::Load;
use super::{DeviceWitness, Msm, QueryDensity, chunked_scalars};
use crate::driver::Ptr;
use crate::driver::kernels::Kernels;
use crate::memory::arena::Arena;

/// The buckets of such an MSM, with the pieces so far added into them.
pub(crate) struct SumInPieces<'a, P: Kernels> {
    msm: &'a Msm<'a>,
    density: &'a QueryDensity,
    points: Ptr<P>,
    witness: &'a DeviceWitness<'a>,
    buckets: Buckets<P>,
    _memory: Arena,
}

impl<'a> Msm<'a> {
    /// Begins Σ zᵢ·Pᵢ over the wide variables of `witness`, whose set must be on the card before any piece.
    pub(crate) fn sum_in_pieces<P: Kernels>(
        &'a self,
        mut arena: Arena,
        density: &'a QueryDensity,
        points: Ptr<P>,
        witness: &'a DeviceWitness<'a>,
    ) -> Result<SumInPieces<'a, P>> {
        let point_count = density.points(&density.words()).len();
        let load = Load::single(chunked_scalars(witness.values_on_card(), point_count));
        let buckets = self.buckets(&mut arena, load)?;
        Ok(SumInPieces { msm: self, density, points, witness, buckets, _memory: arena })
    }
}

impl<P: Kernels> SumInPieces<'_, P> {
    /// Adds the terms of this range of the wide values.
    pub(crate) fn add(&self, values: Range<usize>) -> Result<()> {
        let group = std::slice::from_ref(self.witness);
        self.msm.add_values(&self.buckets, self.density, self.points, group, &mut [values])
    }

    pub(crate) fn total(&self) -> Result<P::Group> {
        Ok(self.buckets.totals(self.msm.stream)?[0])
    }
}
