//! The card's three streams, each with its own pinned staging buffers. The main stream runs one ordinary call
//! at a time. The critical stream runs critical calls on small keys, at high priority and concurrently with
//! the main stream. Each of these two has its own workspace. The setup stream loads keys, makes development
//! keys, and runs MSMs outside any proof.

use std::sync::Arc;

use proofbay_plugin_api::Result;
use rayon::ThreadPool;

use super::priority_stream::PriorityStream;
use super::queue::StreamQueue;
use super::staging::STAGING_BYTES;
use crate::driver::Gpu;
use crate::options::{MAX_TRACKS, Options};

/// The pinned memory of all three streams.
pub(crate) const PINNED_BYTES: usize = 3 * 2 * STAGING_BYTES;

pub(crate) struct Streams {
    pub(crate) main: StreamQueue,
    pub(crate) critical: StreamQueue,
    setup: StreamQueue,
}

impl Streams {
    /// The threads of `pool` copy data into the staging buffers. They can block on the disk that holds a
    /// memory-mapped key, so the critical stream has `critical_pool` instead.
    pub(crate) fn new(
        gpu: &Arc<Gpu>,
        options: &Options,
        pool: &Arc<ThreadPool>,
        critical_pool: &Arc<ThreadPool>,
    ) -> Result<Self> {
        let queue = |pool, urgent, tracks| {
            PriorityStream::new(gpu, options, pool, urgent, tracks).map(StreamQueue::new)
        };
        Ok(Self {
            main: queue(pool, false, MAX_TRACKS)?,
            critical: queue(critical_pool, true, MAX_TRACKS)?,
            setup: queue(pool, true, 1)?,
        })
    }

    /// Runs `work` on the setup stream, which has no workspace, and which no proof occupies.
    pub(crate) fn run_setup<T>(
        &self,
        work: impl FnOnce(&mut PriorityStream) -> Result<T>,
    ) -> Result<T> {
        self.setup.run(None, work)
    }
}
