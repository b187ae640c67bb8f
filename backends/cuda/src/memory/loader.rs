//! Puts a key's tables on the card.

use std::sync::Arc;

use bytemuck::Pod;
use proofbay_plugin_api::Result;

use super::arena::Arena;
use super::streams::Streams;
use crate::driver::{Gpu, Span, Stream};

/// Allocates and uploads on the setup stream. [`Self::estimating`] only counts the bytes.
pub(crate) struct Loader<'a> {
    streams: Option<&'a Streams>,
    pub(crate) arena: Arena,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(gpu: &Arc<Gpu>, streams: &'a Streams) -> Self {
        Self { streams: Some(streams), arena: Arena::allocating(gpu) }
    }

    pub(crate) fn estimating() -> Self {
        Self { streams: None, arena: Arena::Estimate(0) }
    }

    pub(crate) fn upload<T: Pod>(&mut self, data: &[T]) -> Result<Span<T>> {
        let span = self.arena.alloc(data.len())?;
        self.streams.map_or(Ok(()), |streams| {
            streams.run_setup(|stream| stream.only_track().upload(span, data))
        })?;
        Ok(span)
    }

    pub(crate) fn run(&self, work: impl FnOnce(&Stream) -> Result<()>) -> Result<()> {
        self.streams.map_or(Ok(()), |streams| streams.run_setup(|stream| work(&stream.compute)))
    }
}
