//! Loads a backend, and calls it in this process or in a worker process.
//!
//! A [`Library`] is a loaded backend. An [`OpenDevice`] is one of its devices, and a [`LoadedKey`] is a key
//! on that device. These types are safe owners of the ABI's handles, and return a backend's proofs
//! unchecked. The engine uses them through an executor.

mod base;
mod core_dumps;
mod device;
#[doc(hidden)]
pub mod executor;
mod info;
mod library;
mod loader;
mod options;
mod tuning;

use std::time::Duration;

pub use core_dumps::forbid_core_dumps;
pub use device::{LoadedKey, OpenDevice};
pub use executor::Fault;
pub use executor::worker::{OUTPUT_TARGET, WORKER_ARGUMENT, run_worker};
pub use info::{BackendInfo, BaseInfo, DeviceInfo, OptionInfo};
pub use library::Library;
pub use loader::{LibraryFile, LoadError, SEARCH_PATH_VARIABLE, SearchPath};
pub use options::{OptionError, nearest, parse_option};

/// The time on the system's monotonic clock. Unlike an `Instant`, it means the same in every process.
pub fn clock() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).try_into().unwrap_or_default()
}

/// Replaces the control characters in text from a backend with spaces, so that the text cannot forge a log
/// line.
fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// The version of the newest list of conformance cases, which the suite runs.
#[doc(hidden)]
pub const CONFORMANCE_LIST: u32 = 5;
