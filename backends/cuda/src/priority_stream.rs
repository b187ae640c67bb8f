//! The card's three streams, each with its own workspace and pinned staging buffers. The main
//! stream runs one ordinary call at a time. The critical stream runs critical calls on small keys
//! concurrently, at high priority. The setup stream loads keys and makes development keys.

use std::sync::Arc;

use bytemuck::Pod;
use proofbay_plugin_api::Result;
use rayon::ThreadPool;
use rayon::prelude::*;

use crate::arena::Arena;
use crate::driver::{Buffer, Gpu, HostRegistration, PinnedBuffer, Span, Stream};
use crate::options::{Options, Pinning};
use crate::queue::StreamQueue;

/// The size of each of a stream's two pinned staging buffers.
const STAGING_BYTES: usize = 32 << 20;
/// The pinned memory of all three streams.
pub(crate) const PINNED_BYTES: usize = 3 * 2 * STAGING_BYTES;
/// Below this, the driver's own staging is as fast as pinning.
const SMALL_UPLOAD: usize = 1 << 16;

pub(crate) struct Streams {
    pub(crate) main: StreamQueue,
    pub(crate) critical: StreamQueue,
    setup: StreamQueue,
}

impl Streams {
    pub(crate) fn new(gpu: &Arc<Gpu>, options: &Options) -> Result<Self> {
        let queue = |urgent| PriorityStream::new(gpu, options, urgent).map(StreamQueue::new);
        Ok(Self { main: queue(false)?, critical: queue(true)?, setup: queue(true)? })
    }

    /// Runs `work` on the setup stream, which has no workspace and never waits for a proof.
    pub(crate) fn run_setup<T>(
        &self,
        work: impl FnOnce(&mut PriorityStream) -> Result<T>,
    ) -> Result<T> {
        self.setup.run(None, work)
    }
}

/// A compute stream and a copy stream of one priority, with their workspace and staging buffers.
pub(crate) struct PriorityStream {
    pub(crate) compute: Stream,
    /// Uploads streamed points while `compute` runs kernels.
    pub(crate) copy: Stream,
    pub(crate) gpu: Arc<Gpu>,
    /// The bytes of workspace that a call may use.
    capacity: usize,
    /// `None` with `presize=off`, where each buffer is allocated as it is needed.
    workspace: Option<Buffer>,
    presize: bool,
    pinning: Pinning,
    staging: Option<[PinnedBuffer; 2]>,
}

impl PriorityStream {
    fn new(gpu: &Arc<Gpu>, options: &Options, urgent: bool) -> Result<Self> {
        let staging = match options.pinning {
            Pinning::Pool => Some([
                PinnedBuffer::new(gpu, STAGING_BYTES)?,
                PinnedBuffer::new(gpu, STAGING_BYTES)?,
            ]),
            Pinning::PerProof | Pinning::Off => None,
        };
        Ok(Self {
            compute: Stream::new(gpu, urgent)?,
            copy: Stream::new(gpu, urgent)?,
            capacity: 0,
            gpu: gpu.clone(),
            workspace: None,
            presize: options.presize,
            pinning: options.pinning,
            staging,
        })
    }

    /// An arena over the workspace, for one proof.
    pub(crate) fn arena(&self) -> Arena {
        match &self.workspace {
            Some(workspace) => Arena::Bump(workspace.span()),
            None => Arena::Allocate {
                gpu: self.gpu.clone(),
                buffers: Vec::new(),
                remaining: self.capacity,
            },
        }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(crate) fn is_preallocated(&self) -> bool {
        self.presize
    }

    /// Reallocates the workspace. The old one is freed first, so after an error there is none.
    pub(crate) fn resize(&mut self, bytes: usize) -> Result<()> {
        if bytes != self.capacity {
            (self.workspace, self.capacity) = (None, 0);
            self.workspace =
                (self.presize && bytes > 0).then(|| Buffer::new(&self.gpu, bytes)).transpose()?;
            self.capacity = bytes;
        }
        Ok(())
    }

    /// Copies `source` to the start of `target`, and waits for that.
    pub(crate) fn upload<T: Pod>(
        &mut self,
        pool: &ThreadPool,
        target: Span<T>,
        source: &[T],
    ) -> Result<()> {
        let target = target.cast::<u8>();
        let source: &[u8] = bytemuck::cast_slice(source);
        let direct = || self.compute.upload(target, source, || ());
        let [front, back] = match &mut self.staging {
            _ if source.len() < SMALL_UPLOAD => return direct(),
            None if self.pinning == Pinning::PerProof => {
                // If registering fails, the memory is pageable or already pinned, and the copy
                // still works.
                let _registration = HostRegistration::new(&self.gpu, &[source]);
                return direct();
            }
            None => return direct(),
            Some(staging) => staging.each_mut(),
        };
        // Double buffering: one staging buffer is uploaded while the pool fills the other.
        let fill = |buffer: &mut PinnedBuffer, part: Option<&[u8]>| {
            const PIECE: usize = 1 << 19;
            let buffer = buffer.bytes();
            let part = part.unwrap_or_default();
            pool.install(|| {
                buffer
                    .par_chunks_mut(PIECE)
                    .zip(part.par_chunks(PIECE))
                    .for_each(|(to, from)| to[..from.len()].copy_from_slice(from))
            });
        };
        let mut ahead = source.chunks(STAGING_BYTES);
        fill(front, ahead.next());
        for start in (0..source.len()).step_by(STAGING_BYTES) {
            let end = source.len().min(start + STAGING_BYTES);
            self.compute.upload(target.slice(start..end), &front.bytes()[..end - start], || {
                fill(back, ahead.next())
            })?;
            std::mem::swap(front, back);
        }
        Ok(())
    }
}
