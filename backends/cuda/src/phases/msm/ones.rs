//! The sum of the points whose scalar is a packed 1, for one witness.

use std::ops::Range;

use bytemuck::Zeroable;
use proofbay_plugin_api::Result;

use super::ones_memory::OnesMemory;
use super::reduction::{reduce, to_group};
use super::{DeviceWitness, Msm, QueryDensity};
use crate::driver::kernels::{
    Accumulate, Kernels, LIST_ONES, Ones, SPLIT_ONES, Sums, VariableSet, Windows, Xyzz,
};
use crate::driver::{Grid, Ptr};
use crate::memory::arena::Arena;

impl Msm<'_> {
    /// The sum of the points whose scalar is a packed 1, among the variables in this range of 64-variable
    /// `words`.
    pub(super) fn sum_of_ones<P: Kernels>(
        &self,
        mut arena: Arena,
        density: &QueryDensity,
        points: Ptr<P>,
        witness: &DeviceWitness<'_>,
        words: &Range<usize>,
    ) -> Result<P::Group> {
        let stream = self.stream;
        let first = words.start as isize;
        let packed = 64 * words.len() - witness.wide_in(words).len();
        let OnesMemory { entries, entry_count, ranges, sums } =
            OnesMemory::<P>::alloc(&mut arena, packed.min(density.points(words).len()))?;
        stream.zero(entry_count)?;
        stream.zero(sums)?;
        let args = Ones {
            ones: witness.device.ones.offset(first),
            query: VariableSet {
                words: density.device.words.offset(first),
                ranks: density.device.ranks.offset(first),
            },
            entries: entries.ptr,
            entry_count: entry_count.ptr,
            ranges: ranges.ptr,
            words: words.len() as u32,
            slots: sums.len as u32,
        };
        stream.launch(LIST_ONES, Grid::Threads(words.len()), &args)?;
        stream.launch(SPLIT_ONES, Grid::Threads(sums.len), &args)?;
        stream.launch(
            P::ACCUMULATE,
            Grid::Threads(sums.len),
            &Accumulate::plain(Sums::in_xyzz(sums), sums.len, points, entries.ptr, ranges.ptr),
        )?;
        reduce::<P>(stream, sums, Windows::single(sums.len), false)?;
        let mut total = [Xyzz::zeroed()];
        stream.download(&mut total, sums)?;
        Ok(to_group::<P>(&total[0]))
    }
}
