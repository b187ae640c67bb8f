//! Gives the kernels a query's points: all at once if they are cached on the card, and otherwise in
//! slabs (contiguous ranges of points) that are uploaded while the kernels run.

use std::ops::Range;
use std::time::Instant;

use bytemuck::{Pod, cast_slice};
use proofbay_plugin_api::{Call, Phase, Result};

use crate::arena::Arena;
use crate::driver::{Ptr, Span, Stream};

/// No kernel overlaps the first slab's upload, so slabs are capped even where memory is plentiful.
const MAX_SLAB_BYTES: usize = 3 << 30;

pub(crate) enum Uploader<'a, P> {
    Cached(Span<P>),
    /// Double buffering: one buffer is uploaded while the kernels read the other.
    Streamed {
        host: &'a [P],
        buffers: [Span<P>; 2],
        copies: &'a Stream,
    },
}

impl<'a, P: Pod> Uploader<'a, P> {
    /// Streaming takes half of the arena at most, and leaves the rest to the MSM.
    pub(crate) fn new(
        cached: Option<Span<P>>,
        host: &'a [P],
        copies: &'a Stream,
        arena: &mut Arena,
    ) -> Result<Self> {
        if let Some(points) = cached {
            return Ok(Self::Cached(points));
        }
        let fitting = (arena.remaining() / 4).min(MAX_SLAB_BYTES) / size_of::<P>();
        // Slabs of equal size, plus 64 points so that each can hold a whole word of a variable set.
        let slab =
            host.len().div_ceil(host.len().div_ceil(fitting.saturating_sub(64).max(1)).max(1)) + 64;
        Ok(Self::Streamed { host, buffers: [arena.alloc(slab)?, arena.alloc(slab)?], copies })
    }

    /// The most points that are on the card together.
    pub(crate) fn slab(&self) -> usize {
        match self {
            Self::Cached(points) => points.len,
            Self::Streamed { buffers, .. } => buffers[0].len,
        }
    }

    /// Runs `work` on each of `slabs`, with the address that point 0 would have. `work` must wait
    /// for its kernels, because its buffer is overwritten next. With a `call`, the time spent
    /// waiting for uploads is reported as the phase `stream`.
    pub(crate) fn for_each<S>(
        &self,
        slabs: &[(S, Range<usize>)],
        call: Option<&Call<'_>>,
        mut work: impl FnMut(&S, Ptr<P>) -> Result<()>,
    ) -> Result<()> {
        let (host, buffers, copies) = match self {
            Self::Cached(points) => {
                return slabs.iter().try_for_each(|(slab, _)| work(slab, points.ptr));
            }
            Self::Streamed { host, buffers, copies } => (host, buffers, copies),
        };
        for next in 0..=slabs.len() {
            let points = slabs.get(next).map_or(&[][..], |(_, range)| &host[range.clone()]);
            let idle_since =
                copies.upload(buffers[next % 2].cast(), cast_slice(points), || {
                    if let Some((slab, range)) = next.checked_sub(1).map(|current| &slabs[current])
                    {
                        work(slab, buffers[(next + 1) % 2].ptr.offset(-(range.start as isize)))?;
                    }
                    Ok(Instant::now())
                })??;
            let nanoseconds = idle_since.elapsed().as_nanos() as u64;
            call.inspect(|call| call.report(Phase { name: "stream".into(), nanoseconds }));
        }
        Ok(())
    }
}
