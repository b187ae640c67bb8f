//! Multi-scalar multiplications on the card: by the quotient, and by a packed witness.

mod buckets;
mod windows;

use blstrs::G1Projective;
use bytemuck::Zeroable;
use group::Group;
use proofbay_backend_common::Curve;
use proofbay_plugin_api::{Call, G1, Result, Scalar, Witness};

use self::buckets::{Buckets, fold, to_group};
pub(crate) use self::windows::{WINDOW_BITS, Windows};
use crate::arena::Arena;
use crate::driver::{Grid, Ptr, Span, Stream};
use crate::kernels::{
    self, Accumulate, Kernels, LIST_ONES, Ones, QUOTIENT_DIGITS, QuotientDigits, Range, SPLIT_ONES,
    WITNESS_DIGITS, WitnessDigits, Xyzz,
};

/// Chunks of a witness end on words of its sets, so none can be smaller than this.
const MIN_CHUNK: usize = 64;
/// The most digits in a chunk, which bounds its memory when the windows are many.
const MAX_ENTRIES: usize = 13 << 26;

/// A query on the card: a point for each member of a set of variables.
pub(crate) struct Query<P> {
    pub(crate) members: kernels::VariableSet,
    pub(crate) points: Span<P>,
}

/// A witness that is on the card too.
pub(crate) struct Uploaded<'a> {
    pub(crate) host: Witness<'a>,
    pub(crate) device: kernels::Witness,
}

/// The settings of one MSM.
pub(crate) struct Msm<'a> {
    pub(crate) stream: &'a Stream,
    pub(crate) call: &'a Call<'a>,
    pub(crate) window: Option<u32>,
    pub(crate) chunk: usize,
}

impl Msm<'_> {
    /// Σ hⱼ·`points[j]`, for coefficients in bit-reversed order.
    pub(crate) fn quotient_sum(
        &self,
        mut arena: Arena,
        points: Span<G1>,
        quotient: Span<Scalar>,
    ) -> Result<G1Projective> {
        let buckets = self.buckets(&mut arena, points.len, points.len)?;
        for first in (0..points.len).step_by(buckets.chunk) {
            let chunk = buckets.digits(buckets.chunk.min(points.len - first));
            let args = QuotientDigits {
                chunk,
                quotient: quotient.ptr,
                first: first as u32,
                domain_bits: quotient.len.ilog2(),
            };
            self.stream.launch(QUOTIENT_DIGITS, Grid::Threads(chunk.count as usize), &args)?;
            buckets.add(self.stream, chunk, points)?;
            self.pause()?;
        }
        buckets.total(self.stream)
    }

    /// Σ zᵢ·Pᵢ over a query, in two phases: the packed ones, and the wide values.
    pub(crate) fn witness_sum<P: Kernels>(
        &self,
        [ones, wide]: [&str; 2],
        arena: &Arena,
        query: &Query<P>,
        witness: &Uploaded<'_>,
    ) -> Result<P::Group> {
        let ones = self.call.phase(ones, || self.sum_of_ones(arena.scope(), query, witness))?;
        Ok(ones + self.call.phase(wide, || self.sum_of_wide(arena.scope(), query, witness))?)
    }

    fn sum_of_ones<P: Kernels>(
        &self,
        mut arena: Arena,
        query: &Query<P>,
        witness: &Uploaded<'_>,
    ) -> Result<P::Group> {
        let (stream, words) = (self.stream, witness.host.ones.len());
        let packed = 64 * words - witness.host.values.len();
        let OnesMemory { entries, entry_count, ranges, sums } =
            OnesMemory::<P>::take(&mut arena, packed.min(query.points.len))?;
        stream.zero(entry_count)?;
        stream.zero(sums)?;
        let slots = sums.len as u32;
        let args = Ones {
            ones: witness.device.ones,
            query: query.members,
            entries: entries.ptr,
            entry_count: entry_count.ptr,
            ranges: ranges.ptr,
            words: words as u32,
            slots,
        };
        stream.launch(LIST_ONES, Grid::Threads(words), &args)?;
        stream.launch(SPLIT_ONES, Grid::Threads(sums.len), &args)?;
        let args = Accumulate {
            sums: sums.ptr,
            points: query.points.ptr,
            entries: entries.ptr,
            ranges: ranges.ptr,
            order: Ptr::NULL,
            slots,
        };
        stream.launch(P::ACCUMULATE, Grid::Threads(sums.len), &args)?;
        fold::<P>(stream, sums, Windows::single(sums.len), false)?;
        let mut total = [Xyzz::zeroed()];
        stream.download(&mut total, sums)?;
        Ok(to_group::<P>(&total[0]))
    }

    fn sum_of_wide<P: Kernels>(
        &self,
        mut arena: Arena,
        query: &Query<P>,
        witness: &Uploaded<'_>,
    ) -> Result<P::Group> {
        let (ranks, values) = (&witness.host.wide.ranks, witness.host.values.len());
        if query.points.len == 0 {
            return Ok(P::Group::identity());
        }
        // The windows depend little on the number of scalars, so the query's share of them will do.
        let buckets =
            self.buckets(&mut arena, values, values * query.points.len / (64 * ranks.len()))?;
        let before = |word: usize| ranks.get(word).map_or(values, |&rank| rank as usize);
        let mut first = 0;
        while first < ranks.len() {
            let limit = before(first) + buckets.chunk;
            let end = if values <= limit {
                ranks.len()
            } else {
                ranks.partition_point(|&rank| rank as usize <= limit) - 1
            };
            let chunk = buckets.digits(before(end) - before(first));
            let args = WitnessDigits {
                chunk,
                witness: witness.device,
                query: query.members,
                first_word: first as u32,
                words: (end - first) as u32,
            };
            self.stream.launch(WITNESS_DIGITS, Grid::Threads(64 * (end - first)), &args)?;
            buckets.add(self.stream, chunk, query.points)?;
            self.pause()?;
            first = end;
        }
        buckets.total(self.stream)
    }

    /// Empty buckets for `scalars` scalars, of which about `useful` are not zero. The arena was
    /// sized for a dense witness. A sparser one has more windows, and may need smaller chunks.
    fn buckets<P: Kernels>(
        &self,
        arena: &mut Arena,
        scalars: usize,
        useful: usize,
    ) -> Result<Buckets<P>> {
        let windows = Windows::choose(useful, self.window);
        let mut chunk = largest_chunk(scalars, windows, self.chunk);
        while chunk > MIN_CHUNK
            && Arena::measure(|arena| Buckets::<P>::take(arena, windows, chunk)) > arena.room()
        {
            chunk = MIN_CHUNK.max(chunk / 2);
        }
        let buckets = Buckets::take(arena, windows, chunk)?;
        buckets.clear(self.stream).map(|()| buckets)
    }

    /// The point between two chunks at which a call can be cancelled.
    fn pause(&self) -> Result<()> {
        self.stream.wait().and_then(|()| self.call.check_cancelled())
    }
}

fn largest_chunk(scalars: usize, windows: Windows, limit: usize) -> usize {
    scalars.min(limit).min(MAX_ENTRIES / windows.count as usize).max(MIN_CHUNK)
}

/// The working memory for MSMs of up to `scalars` scalars over `points` points.
pub(crate) fn workspace_bytes<P: Kernels>(
    scalars: usize,
    points: usize,
    window: Option<u32>,
    chunk: usize,
) -> usize {
    let windows = Windows::choose(points, window);
    let buckets = Arena::measure(|arena| {
        Buckets::<P>::take(arena, windows, largest_chunk(scalars, windows, chunk))
    });
    let smallest =
        Arena::measure(|arena| Buckets::<P>::take(arena, Windows::choose(0, window), MIN_CHUNK));
    (buckets + smallest).max(Arena::measure(|arena| OnesMemory::<P>::take(arena, points)))
}

struct OnesMemory<P: Curve> {
    entries: Span<u32>,
    entry_count: Span<u32>,
    ranges: Span<Range>,
    sums: Span<Xyzz<P::Field>>,
}

impl<P: Curve> OnesMemory<P> {
    /// Memory for at most `ones` ones. Each thread adds some dozens, before its sum is folded.
    fn take(arena: &mut Arena, ones: usize) -> Result<Self> {
        let slots = (ones / 64).next_power_of_two().min(1 << 20);
        Ok(Self {
            entries: arena.take(ones)?,
            entry_count: arena.take(1)?,
            ranges: arena.take(slots)?,
            sums: arena.take(slots)?,
        })
    }
}
