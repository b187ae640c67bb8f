//! Gives the kernels a query's points: all at once if they are cached on the card, and otherwise in
//! slabs (contiguous ranges of points) that are uploaded while the kernels run.

use std::ops::Range;
use std::time::Instant;

use bytemuck::Pod;
use proofbay_plugin_api::{Call, Phase, Result};

use super::arena::Arena;
use super::host_query::HostQuery;
use super::priority_stream::PriorityStream;
use crate::driver::{Ptr, Span};
use crate::threads::{join, spawn};

/// No kernel runs during the upload of a query's first slab, so slabs are capped even if memory is plentiful.
const MAX_SLAB_BYTES: usize = 3 << 30;
/// In [`Uploader::growing_slabs`], a full slab is this many times as large as the first slab.
const GROWTH: usize = 8;

pub(crate) enum Uploader<'a, 'key, P> {
    Cached(Span<P>),
    /// Double buffering: one buffer is uploaded while the kernels read the other.
    Streamed {
        host: &'a HostQuery<'key>,
        buffers: [Span<P>; 2],
        stream: &'a PriorityStream,
    },
}

impl<'a, 'key, P: Pod> Uploader<'a, 'key, P> {
    /// Uses the `cached` points if there are any, and otherwise allocates two buffers for streaming. They
    /// take at most half of the arena, and leave the rest to the MSM.
    pub(crate) fn new(
        cached: Option<Span<P>>,
        host: &'a HostQuery<'key>,
        stream: &'a PriorityStream,
        arena: &mut Arena,
    ) -> Result<Self> {
        if let Some(points) = cached {
            return Ok(Self::Cached(points));
        }
        let points = host.bytes.len() / size_of::<P>();
        let fitting = (arena.remaining() / 4).min(MAX_SLAB_BYTES) / size_of::<P>();
        // Slabs of equal size, plus 64 points so that each can hold a whole word of a variable set.
        let slab = points.div_ceil(points.div_ceil(fitting.saturating_sub(64).max(1)).max(1)) + 64;
        Ok(Self::Streamed { host, buffers: [arena.alloc(slab)?, arena.alloc(slab)?], stream })
    }

    /// The most points that are on the card in one slab. A cached query is a single slab.
    pub(crate) fn slab(&self) -> usize {
        match self {
            Self::Cached(points) => points.len,
            Self::Streamed { buffers, .. } => buffers[0].len,
        }
    }

    /// Splits `count` points into slabs, for work that takes longer than their upload. The first slab is
    /// small, so that the work begins soon. Each later slab is 1.5 times as large as the one before, whose
    /// work hides its upload, until they reach the full size.
    pub(crate) fn growing_slabs(&self, count: usize) -> Vec<Range<usize>> {
        let full = self.slab();
        let first = if matches!(self, Self::Cached(_)) { full } else { full.div_ceil(GROWTH) };
        let next = |slab: &Range<usize>| {
            let size = full.min(slab.len() + slab.len().div_ceil(2));
            (slab.end < count).then(|| slab.end..count.min(slab.end + size))
        };
        std::iter::successors((count > 0).then(|| 0..count.min(first)), next).collect()
    }

    /// Runs `work` on each of `slabs`, which pair an argument for `work` with a range of points. `work` also
    /// gets the address that point 0 of the query would have, so that it can use the query's own indices.
    /// `work` must wait for its kernels, because its buffer is overwritten next. With a `call`, the time
    /// spent waiting for uploads is reported as the phase `stream`.
    pub(crate) fn for_each<S>(
        &self,
        slabs: &[(S, Range<usize>)],
        call: Option<&Call<'_>>,
        mut work: impl FnMut(&S, Ptr<P>) -> Result<()>,
    ) -> Result<()> {
        let (host, buffers, stream) = match self {
            Self::Cached(points) => {
                return slabs.iter().try_for_each(|(slab, _)| work(slab, points.ptr));
            }
            Self::Streamed { host, buffers, stream } => (host, buffers, stream),
        };
        for next in 0..=slabs.len() {
            let points = slabs.get(next).map_or(0..0, |(_, range)| range.clone());
            let bytes = points.start * size_of::<P>()..points.end * size_of::<P>();
            let target = buffers[next % 2].cast();
            // Points that are not page-locked are copied by the host, so the upload has its own thread.
            let idle_since = std::thread::scope(|scope| {
                let upload = spawn(scope, || {
                    stream.gpu.bind()?;
                    host.upload(&stream.copy, &stream.staging, target, bytes)
                })?;
                if let Some((slab, range)) = next.checked_sub(1).map(|current| &slabs[current]) {
                    work(slab, buffers[(next + 1) % 2].ptr.offset(-(range.start as isize)))?;
                }
                let idle_since = Instant::now();
                join(upload).map(|()| idle_since)
            })?;
            let nanoseconds = idle_since.elapsed().as_nanos() as u64;
            call.inspect(|call| call.report(Phase { name: "stream".into(), nanoseconds }));
        }
        Ok(())
    }
}
