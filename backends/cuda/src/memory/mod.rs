//! Shares out the card's memory and streams among keys and calls, and uploads data to the card.

pub(crate) mod arena;
pub(crate) mod device_keys;
pub(crate) mod host_query;
pub(crate) mod loader;
pub(crate) mod priority_stream;
pub(crate) mod queue;
pub(crate) mod requirements;
mod staging;
pub(crate) mod streams;
pub(crate) mod track;
pub(crate) mod uploader;
