//! The part of a card's memory that keys cannot have.

/// Left for the driver, which rounds allocations up and loads kernels as they are first launched.
pub(crate) const DRIVER_BYTES: u64 = 256 << 20;
/// About what a context takes of a card, with the kernels.
pub(crate) const CONTEXT_BYTES: u64 = 512 << 20;
