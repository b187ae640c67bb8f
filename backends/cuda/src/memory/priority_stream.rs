//! The CUDA streams for calls of one priority, with the memory that those calls work in.

use std::sync::{Arc, Mutex};

use proofbay_plugin_api::{Result, Scalar};
use rayon::ThreadPool;

use super::arena::Arena;
use super::staging::Staging;
use crate::driver::{Buffer, Gpu, Stream};
use crate::options::Options;

/// A compute stream and a copy stream of one priority, with their workspace and staging buffers.
pub(crate) struct PriorityStream {
    pub(crate) compute: Stream,
    /// The compute streams for a call's [tracks](super::track) after the first.
    pub(super) more_compute: Vec<Stream>,
    /// Uploads streamed points while `compute` runs kernels.
    pub(crate) copy: Stream,
    pub(crate) gpu: Arc<Gpu>,
    /// The bytes of workspace that a call may use.
    capacity: usize,
    /// `None` with `presize=off`, where each buffer is allocated as it is needed.
    workspace: Option<Buffer>,
    presize: bool,
    pub(crate) staging: Staging,
    /// Host memory for the part of a column that does not fit in the workspace. It is kept between calls,
    /// because faulting in fresh pages would take longer than the copy itself.
    pub(crate) parked: Mutex<Vec<Scalar>>,
}

impl PriorityStream {
    pub(super) fn new(
        gpu: &Arc<Gpu>,
        options: &Options,
        pool: &Arc<ThreadPool>,
        urgent: bool,
        tracks: usize,
    ) -> Result<Self> {
        Ok(Self {
            compute: Stream::new(gpu, urgent)?,
            more_compute: (1..tracks).map(|_| Stream::new(gpu, urgent)).collect::<Result<_>>()?,
            copy: Stream::new(gpu, urgent)?,
            capacity: 0,
            gpu: gpu.clone(),
            workspace: None,
            presize: options.presize,
            staging: Staging::new(gpu, options.pinning, pool)?,
            parked: Mutex::default(),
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
            self.parked = Mutex::default();
            self.workspace =
                (self.presize && bytes > 0).then(|| Buffer::new(&self.gpu, bytes)).transpose()?;
            self.capacity = bytes;
        }
        Ok(())
    }
}
