//! The card's three streams, each with its own workspace and pinned staging buffers. The main
//! stream runs one ordinary call at a time. The critical stream runs critical calls on small keys
//! concurrently, at high priority. The setup stream loads keys and makes development keys.

use std::sync::Arc;

use bytemuck::Pod;
use proofbay_plugin_api::Result;
use rayon::ThreadPool;

use crate::arena::Arena;
use crate::driver::{Buffer, Gpu, Span, Stream};
use crate::options::Options;
use crate::queue::StreamQueue;
use crate::staging::{STAGING_BYTES, Staging};

/// The pinned memory of all three streams.
pub(crate) const PINNED_BYTES: usize = 3 * 2 * STAGING_BYTES;

pub(crate) struct Streams {
    pub(crate) main: StreamQueue,
    pub(crate) critical: StreamQueue,
    setup: StreamQueue,
}

impl Streams {
    /// `pool` copies into the staging buffers. It can be stuck on a mapped key's storage, so the
    /// critical stream does without it.
    pub(crate) fn new(gpu: &Arc<Gpu>, options: &Options, pool: &Arc<ThreadPool>) -> Result<Self> {
        let queue =
            |pool, urgent| PriorityStream::new(gpu, options, pool, urgent).map(StreamQueue::new);
        Ok(Self {
            main: queue(Some(pool), false)?,
            critical: queue(None, true)?,
            setup: queue(Some(pool), true)?,
        })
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
    pub(crate) staging: Staging,
}

impl PriorityStream {
    fn new(
        gpu: &Arc<Gpu>,
        options: &Options,
        pool: Option<&Arc<ThreadPool>>,
        urgent: bool,
    ) -> Result<Self> {
        Ok(Self {
            compute: Stream::new(gpu, urgent)?,
            copy: Stream::new(gpu, urgent)?,
            capacity: 0,
            gpu: gpu.clone(),
            workspace: None,
            presize: options.presize,
            staging: Staging::new(gpu, options.pinning, pool)?,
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
    pub(crate) fn upload<T: Pod>(&self, target: Span<T>, source: &[T]) -> Result<()> {
        self.staging.upload(&self.compute, target.cast(), bytemuck::cast_slice(source))
    }
}
