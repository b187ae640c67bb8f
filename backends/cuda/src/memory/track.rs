//! Tracks let the parts of one call run concurrently. A track is a host thread with a CUDA stream of its own,
//! on which it runs one part after another.

use std::time::Instant;

use bytemuck::Pod;
use proofbay_plugin_api::{Call, Phase, Result};

use super::priority_stream::PriorityStream;
use crate::driver::{Span, Stream};

#[derive(Clone, Copy)]
pub(crate) struct Track<'a> {
    pub(crate) compute: &'a Stream,
    pub(crate) owner: &'a PriorityStream,
    /// How many tracks the call has, including this one.
    count: u64,
}

impl PriorityStream {
    /// The track for a call that uses only one.
    pub(crate) fn only_track(&self) -> Track<'_> {
        Track { compute: &self.compute, owner: self, count: 1 }
    }

    /// A track on the copy stream, for uploads beside a call's kernels. No query may be streaming.
    pub(crate) fn copy_track(&self) -> Track<'_> {
        Track { compute: &self.copy, owner: self, count: 1 }
    }

    pub(crate) fn tracks(&self, count: usize) -> impl Iterator<Item = Track<'_>> {
        let streams = [&self.compute].into_iter().chain(&self.more_compute).take(count);
        streams.map(move |compute| Track { compute, owner: self, count: count as u64 })
    }
}

impl Track<'_> {
    /// Copies `source` to the start of `target`, and waits for the copy.
    pub(crate) fn upload<T: Pod>(self, target: Span<T>, source: &[T]) -> Result<()> {
        self.owner.staging.upload(self.compute, target.cast(), bytemuck::cast_slice(source))
    }

    /// Like [`Call::phase`], but the reported time is divided by the number of tracks. So the phases of a
    /// call add up to no more than the call's duration.
    pub(crate) fn phase<T>(
        self,
        call: &Call<'_>,
        name: &str,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        call.check_cancelled()?;
        let start = Instant::now();
        let output = work()?;
        call.report(Phase {
            name: name.into(),
            nanoseconds: start.elapsed().as_nanos() as u64 / self.count,
        });
        Ok(output)
    }
}
