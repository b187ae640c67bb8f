//! One stream for calls of one priority, with the memory that they work in.

use std::sync::Arc;

use bytemuck::Pod;
use proofbay_plugin_api::Result;
use rayon::ThreadPool;

use super::arena::Arena;
use super::staging::Staging;
use crate::driver::{Buffer, Gpu, Span, Stream};
use crate::options::Options;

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
    pub(super) fn new(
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
