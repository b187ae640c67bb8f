//! A track is one host thread's share of a call: a CUDA stream, on which it runs one part after another.

use std::time::Instant;

use bytemuck::Pod;
use proofbay_plugin_api::{Call, Phase, Result};

use super::priority_stream::PriorityStream;
use crate::driver::{Span, Stream};

#[derive(Clone, Copy)]
pub(crate) struct Track<'a> {
    pub(crate) compute: &'a Stream,
    pub(crate) owner: &'a PriorityStream,
    /// How many tracks share the card with this one, itself included.
    count: u64,
}

impl PriorityStream {
    /// The track of a call that has no other.
    pub(crate) fn only_track(&self) -> Track<'_> {
        Track { compute: &self.compute, owner: self, count: 1 }
    }

    pub(crate) fn tracks(&self, count: usize) -> impl Iterator<Item = Track<'_>> {
        let streams = [&self.compute].into_iter().chain(&self.more_compute).take(count);
        streams.map(move |compute| Track { compute, owner: self, count: count as u64 })
    }
}

impl Track<'_> {
    /// Copies `source` to the start of `target`, and waits for that.
    pub(crate) fn upload<T: Pod>(self, target: Span<T>, source: &[T]) -> Result<()> {
        self.owner.staging.upload(self.compute, target.cast(), bytemuck::cast_slice(source))
    }

    /// As [`Call::phase`]. The time is divided among the tracks, so a call's phases add up to no more than the call.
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
