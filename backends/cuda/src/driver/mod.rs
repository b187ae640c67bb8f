//! Owning wrappers for the CUDA driver's objects, and the kernels' arguments. An error names the
//! call that failed.

mod device;
mod gpu;
mod kernel;
pub(crate) mod kernels;
#[cfg_attr(test, allow(dead_code, reason = "unit tests have the mock"))]
mod library;
mod margins;
mod memory;
#[cfg(test)]
pub(crate) mod mock;
mod raw;
mod status;
mod stream;
#[cfg(test)]
mod tests;

pub(crate) use self::device::devices;
pub(crate) use self::gpu::Gpu;
pub(crate) use self::kernel::{Grid, Kernel};
pub(crate) use self::margins::{CONTEXT_BYTES, DRIVER_BYTES};
pub(crate) use self::memory::{Buffer, HostRegistration, PAGE, PinnedBuffer, Ptr, Span};
pub(crate) use self::stream::Stream;
