//! Offers the MSMs in G1 to a [replacement](crate::replacement), one slab at a time. A slab is a run of
//! consecutive terms, which the replacement sums in one call.

use std::iter::successors;
use std::ops::Range;

use blstrs::G1Projective;
use group::Group;
use proofbay_plugin_api::{G1, Result, Scalar};

use super::{DeviceWitness, Msm, Order, QueryDensity};
use crate::driver::kernels::{QUOTIENT_TERMS, QuotientTerms, WITNESS_TERMS, WitnessTerms};
use crate::driver::{Grid, Ptr, Span};
use crate::memory::arena::Arena;
use crate::replacement::{Buffers, Replacement};

/// The most times that a slab is halved to make it fit in memory. With still smaller slabs, this backend's
/// own MSM is faster.
const MAX_HALVINGS: usize = 6;

/// Where the bases of a slab are.
#[derive(Clone, Copy)]
pub(crate) enum Bases {
    /// In the query itself: term `i` uses the query's point `i`. The pointer is the address of point 0.
    InPlace(Ptr<G1>),
    /// In a separate buffer, to which each term's point is copied.
    Copied,
}

impl Bases {
    fn alloc(
        self,
        arena: &mut Arena,
        terms: &Range<usize>,
        workspace_bytes: usize,
    ) -> Result<Buffers> {
        let bases = match self {
            Self::InPlace(points) => points.offset(terms.start as isize),
            Self::Copied => arena.alloc(terms.len())?.ptr,
        };
        Ok(Buffers {
            bases,
            scalars: arena.alloc(terms.len())?,
            workspace: arena.alloc(workspace_bytes)?,
        })
    }

    /// The memory that a slab of `count` terms takes, including a workspace of `workspace_bytes`.
    pub(crate) fn bytes(self, count: usize, workspace_bytes: usize) -> usize {
        Arena::estimate(|arena| self.alloc(arena, &(0..count), workspace_bytes))
    }
}

impl Msm<'_> {
    /// Calls [`Self::offer`] on these `terms` of the quotient's MSM.
    pub(super) fn offer_quotient(
        &self,
        arena: &Arena,
        points: Ptr<G1>,
        (quotient, order): (Span<Scalar>, Order),
        terms: &mut Range<usize>,
    ) -> Result<G1Projective> {
        self.offer(arena, Bases::InPlace(points), terms, |first, buffers| {
            self.write_quotient_terms((quotient, order), first, buffers.scalars)
        })
    }

    /// Queues filling `scalars` with the quotient's scalars for the points from index `first` on. They are
    /// written as plain integers, in the order of the points.
    pub(crate) fn write_quotient_terms(
        &self,
        (quotient, order): (Span<Scalar>, Order),
        first: usize,
        scalars: Span<Scalar>,
    ) -> Result<()> {
        let (reversed_bits, inverted) = order.index_map(quotient.len);
        let args = QuotientTerms {
            quotient: quotient.ptr,
            scalars: scalars.ptr,
            first: first as u32,
            count: scalars.len as u32,
            reversed_bits,
            inverted,
        };
        self.stream.launch(QUOTIENT_TERMS, Grid::Threads(scalars.len), &args)
    }

    /// Like [`Self::sums_of_wide`], but each witness's terms are first offered to the replacement, if there
    /// is one. Once the replacement leaves any terms, this backend sums those and the terms of all later
    /// witnesses.
    pub(crate) fn sums_of_wide_g1(
        &self,
        arena: Arena,
        density: &QueryDensity,
        points: Ptr<G1>,
        group: &[DeviceWitness<'_>],
        words: &Range<usize>,
    ) -> Result<Vec<G1Projective>> {
        let on_card = density.points(words);
        if self.replacement.is_none() || on_card.is_empty() {
            return self.sums_of_wide(arena, density, points, group, words);
        }
        let mut values = Vec::from_iter(group.iter().map(|witness| witness.wide_in(words)));
        let mut sums = vec![G1Projective::identity(); group.len()];
        for ((witness, values), sum) in group.iter().zip(&mut values).zip(&mut sums) {
            *sum = self.offer(&arena, Bases::Copied, values, |first, buffers| {
                let args = WitnessTerms {
                    witness: witness.device,
                    query: density.device,
                    points,
                    bases: buffers.bases,
                    scalars: buffers.scalars.ptr,
                    first: first as u32,
                    count: buffers.scalars.len as u32,
                    words: density.words().end as u32,
                    filler: on_card.start as u32,
                };
                self.stream.launch(WITNESS_TERMS, Grid::Threads(buffers.scalars.len), &args)
            })?;
            if !Range::is_empty(values) {
                break;
            }
        }
        if !values.iter().all(Range::is_empty) {
            let rest =
                self.sums_of_values(arena, density, points, group, &mut values, on_card.len())?;
            sums.iter_mut().zip(rest).for_each(|(sum, rest)| *sum += rest);
        }
        Ok(sums)
    }

    /// Passes slabs from the front of `terms` to the replacement, removes them from the range, and returns
    /// their sum. `write` queues filling a slab's buffers with the terms from a given index on.
    ///
    /// This stops early if the replacement declines a slab, if no slab fits in the arena, or if the call is
    /// critical and the replacement is busy. The caller must sum the terms that are left in the range.
    fn offer(
        &self,
        arena: &Arena,
        bases: Bases,
        terms: &mut Range<usize>,
        write: impl Fn(usize, Buffers) -> Result<()>,
    ) -> Result<G1Projective> {
        let mut total = G1Projective::identity();
        let Some(replacement) = self.replacement else { return Ok(total) };
        while let Some((count, workspace_bytes)) =
            fitting_slab(replacement, bases, terms.len().min(self.config.chunk), arena.remaining())
        {
            let is_critical = self.yields_to.is_none();
            let turn = if is_critical {
                replacement.turn_if_free()
            } else {
                Some(replacement.wait_for_turn())
            };
            let Some(turn) = turn else { break };
            let mut arena = arena.scope();
            let buffers =
                bases.alloc(&mut arena, &(terms.start..terms.start + count), workspace_bytes)?;
            write(terms.start, buffers)?;
            let Some(sum) =
                turn.msm(self.stream, buffers, self.call.priority(), || self.yield_point())?
            else {
                break;
            };
            drop(turn);
            total += sum;
            terms.start += count;
            self.yield_point()?;
        }
        Ok(total)
    }
}

/// Finds a slab size that the replacement accepts and that fits in `room` bytes, by halving `count`. Returns
/// the number of terms and the size of the replacement's workspace.
fn fitting_slab(
    replacement: &Replacement,
    bases: Bases,
    count: usize,
    room: usize,
) -> Option<(usize, usize)> {
    let counts =
        successors((count > 0).then_some(count), |&count| (count > 1).then(|| count.div_ceil(2)));
    let mut smallest = None;
    for count in counts.take(1 + MAX_HALVINGS) {
        let Some(workspace_bytes) = replacement.workspace_bytes(count) else { continue };
        let needed = bases.bytes(count, workspace_bytes);
        if needed <= room {
            return Some((count, workspace_bytes));
        }
        smallest = Some((count, needed));
    }
    smallest.inspect(|&(count, needed)| replacement.log_no_room(count, needed, room));
    None
}
