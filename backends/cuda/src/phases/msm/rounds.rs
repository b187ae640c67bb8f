//! The rounds of batched affine additions, which `cuda/msm_affine.cu` explains.

use proofbay_backend_common::Curve;
use proofbay_plugin_api::Result;

use crate::driver::kernels::{
    Accumulate, INVERTED_TOGETHER, Invert, Kernels, Pending, Round, TRANSPOSE, Transpose,
};
use crate::driver::{Grid, Span, Stream};
use crate::memory::arena::Arena;

/// With fewer additions than this for each inversion, batched affine is slower than XYZZ.
const MIN_BATCH: usize = 7;

#[derive(Clone, Copy)]
pub(super) struct Batching {
    /// The threads that the card runs at once.
    pub(super) threads: usize,
    /// Set by `additions=affine`: use affine rounds however small the MSM is.
    pub(super) is_forced: bool,
}

impl Batching {
    /// The most slots that the rounds leave unfinished.
    pub(super) fn unfinished(&self) -> usize {
        MIN_BATCH * self.threads
    }

    /// Whether affine rounds pay off: there must be enough buckets for large batches, and enough entries for
    /// several rounds.
    pub(super) fn is_worthwhile(&self, buckets: usize, entries: usize) -> bool {
        buckets >= 2 * MIN_BATCH * self.threads && entries >= 4 * buckets
    }
}

pub(super) struct AffineRounds<P: Curve> {
    batching: Batching,
    pending: Span<Pending<P>>,
    products: Span<P::Field>,
    degenerate: Span<u32>,
}

impl<P: Kernels> AffineRounds<P> {
    /// Allocates the buffers for up to `ranks` slots. Only the slots with two or more entries count.
    pub(super) fn alloc(arena: &mut Arena, ranks: usize, batching: Batching) -> Result<Self> {
        Ok(Self {
            batching,
            pending: arena.alloc(ranks.div_ceil(32))?,
            products: arena.alloc(batching.threads.min(ranks))?,
            degenerate: arena.alloc(ranks)?,
        })
    }

    /// Queues affine rounds over the entries that `rest` describes, for as long as the batches are large
    /// enough. Then updates `rest`, so that the `accumulate` kernel continues from the partial sums. `sizes`
    /// is the sort's result, and `rows` is scratch memory with room for all entries.
    pub(super) fn run(
        &self,
        stream: &Stream,
        sizes: Span<u32>,
        rows: Span<u32>,
        rest: &mut Accumulate<P>,
    ) -> Result<()> {
        let mut at_least = vec![0; sizes.len];
        stream.download(&mut at_least, sizes)?;
        // For each round, how many slots have an entry in it. A slot with a single entry has nothing to add,
        // so it is left out.
        let mut counts: Vec<_> = at_least.into_iter().rev().skip(1).collect();
        let ranks = counts[1];
        counts[0] = ranks;
        let worthwhile = self.batching.unfinished();
        let least =
            if self.batching.is_forced { worthwhile.min(ranks as usize / 16) } else { worthwhile };
        counts.retain(|&count| count as usize > least);
        if counts.len() < 2 {
            return Ok(());
        }

        let rounds = counts.len() as u32;
        let threads = self.batching.threads.min(ranks.div_ceil(4) as usize);
        let Accumulate { entries, order, ranges, points, .. } = *rest;
        let slot_capacity = sizes.len as u32 - 1;
        let args = Transpose {
            entries,
            order,
            ranges,
            sizes: sizes.ptr,
            rows: rows.ptr,
            slot_capacity,
            ranks,
            rounds,
        };
        stream.launch(TRANSPOSE, Grid::Threads(ranks as usize), &args)?;
        stream.zero(self.degenerate.slice(0..ranks as usize))?;
        let mut row = rows.ptr;
        for (number, &count) in counts.iter().enumerate() {
            if number > 0 {
                let args = Invert { products: self.products.ptr, count: threads as u32 };
                stream.launch(
                    P::INVERT,
                    Grid::Threads(threads.div_ceil(INVERTED_TOGETHER)),
                    &args,
                )?;
            }
            let args = Round {
                pending: self.pending.ptr,
                products: self.products.ptr,
                degenerate: self.degenerate.ptr,
                points,
                sums: rest.sums.affine,
                order,
                row,
                next_row: row.offset(count as isize),
                count,
                next_count: counts.get(number + 1).copied().unwrap_or(0),
                threads: threads as u32,
                number: number as u32,
            };
            stream.launch(P::ADD_AFFINE, Grid::Threads(threads), &args)?;
            row = args.next_row;
        }
        (rest.partials, rest.degenerate, rest.ranks, rest.summed) =
            (self.pending.ptr, self.degenerate.ptr, ranks, rounds);
        Ok(())
    }
}
