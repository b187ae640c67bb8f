//! The sums of the packed ones of several witnesses, with one addition for each point.
//!
//! A variable's pattern has one bit for each witness, which is set if the variable is 1 in that witness. The
//! pattern is the index of the bucket to which the variable's point is added. Bucket reduction gives a sum
//! for each bit, and so for each witness. If ten witnesses of random bits were summed separately, each point
//! would be added five times on average.

use std::iter::successors;
use std::ops::Range;

use group::Group;
use proofbay_plugin_api::Result;

use super::buckets::Buckets;
use super::layout::{Layout, Load, MIN_CHUNK, MsmConfig};
use super::windows::MAX_BUCKETS;
use super::{DeviceWitness, Msm, QueryDensity, SPARSEST};
use crate::driver::Ptr;
use crate::driver::kernels::{Kernels, Multiples, PATTERN_DIGITS, PatternDigits, Windows};
use crate::memory::arena::Arena;

/// With fewer witnesses than this, sorting the points costs more than sharing the additions saves.
const MIN_GROUP: usize = 3;
/// Roughly how many points go into each bucket, so that reducing the buckets is cheap compared with filling
/// them.
const POINTS_PER_BUCKET: usize = 64;
/// A point has one entry here, and a dozen in an MSM. So a chunk may have this many times the points of an
/// MSM's chunk, which gives enough buckets for affine additions.
const CHUNK_FACTOR: usize = 4;

impl Msm<'_> {
    /// For each witness of `group`, the sum of the points whose scalar is a packed 1, among the variables in
    /// this range of 64-variable `words`.
    pub(crate) fn sums_of_ones<P: Kernels>(
        &self,
        mut arena: Arena,
        density: &QueryDensity,
        points: Ptr<P>,
        group: &[DeviceWitness<'_>],
        words: &Range<usize>,
    ) -> Result<Vec<P::Group>> {
        let has_ones = |witness: &DeviceWitness<'_>| {
            witness.host.ones[words.clone()].iter().any(|&word| word != 0)
        };
        if !group.iter().any(has_ones) {
            return Ok(vec![P::Group::identity(); group.len()]);
        }
        let count = density.points(words).len().max(64 * words.len() / SPARSEST);
        let Some(layout) = self.config.pattern_layout::<P>(group.len(), count, arena.remaining())
        else {
            let alone = |witness| self.sum_of_ones(arena.scope(), density, points, witness, words);
            return group.iter().map(alone).collect();
        };
        let buckets = Buckets::<P>::alloc(&mut arena, layout)?;
        buckets.clear(self.stream)?;
        let ones = std::array::from_fn(|w| group.get(w).map_or(Ptr::NULL, |w| w.device.ones));
        let variables = 64 * words.start..64 * words.end;
        self.add_all(&buckets, points, &mut [variables], PATTERN_DIGITS, |append| PatternDigits {
            append,
            ones,
            query: density.device,
            witnesses: group.len() as u32,
        })?;
        Ok(buckets.bit_sums(self.stream)?[0].bits[..group.len()].to_vec())
    }
}

impl MsmConfig {
    /// The cheapest layout within `max_bytes`. `None` if none fits, or if summing each witness separately is
    /// faster.
    fn pattern_layout<P: Kernels>(
        &self,
        witnesses: usize,
        points: usize,
        max_bytes: usize,
    ) -> Option<Layout> {
        if witnesses < MIN_GROUP || points < 1 << witnesses {
            return None;
        }
        let largest = points.min(CHUNK_FACTOR * self.chunk).max(MIN_CHUNK);
        let layouts = |chunk: usize| {
            let buckets =
                (chunk / POINTS_PER_BUCKET).next_power_of_two().clamp(1 << witnesses, MAX_BUCKETS);
            self.with_multiples(Multiples::NONE).variants::<P>(Windows::single(buckets), chunk)
        };
        successors(Some(largest), |chunk| Some(chunk.div_ceil(2)).filter(|&half| half >= MIN_CHUNK))
            .flat_map(layouts)
            .filter(|layout| layout.bytes::<P>() <= max_bytes)
            .min_by_key(|layout| layout.cost(Load::single(points)))
    }
}

#[cfg(test)]
mod tests {
    use proofbay_plugin_api::G1;

    use super::*;
    use crate::memory::host_query::L;
    use crate::testing::open;

    #[test]
    fn the_largest_chunk_gets_no_more_buckets_than_the_sort_takes() {
        let config = MsmConfig::new(&open(0, &[("chunk", "26")]).profile, L);
        let layout = config.pattern_layout::<G1>(MIN_GROUP, 1 << 28, usize::MAX).unwrap();
        assert_eq!((layout.chunk, layout.windows.buckets()), (1 << 28, MAX_BUCKETS));
    }
}
