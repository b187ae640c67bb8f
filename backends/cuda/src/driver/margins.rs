//! The part of a card's memory that is not available to keys.

/// Left for the driver, which rounds allocations up and loads kernels as they are first launched.
pub(crate) const DRIVER_BYTES: u64 = 256 << 20;
/// Roughly the card memory that a CUDA context uses, including the loaded kernels.
pub(crate) const CONTEXT_BYTES: u64 = 512 << 20;
