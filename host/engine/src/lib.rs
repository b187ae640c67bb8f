//! Loads backends, and feeds them witnesses. It knows nothing of Filecoin.
//!
//! In one process, a [`Library`] opens a [`Device`], which loads a [`LoadedKey`]. A statement that
//! has been [`Prepared`] is then proved under that key.
//!
//! A daemon has an [`Engine`], which does the same in a worker process for each device, for many
//! jobs at once.

mod accept;
mod device;
mod library;
mod loader;
mod pipeline;
mod service;
mod timings;
mod tuning;
mod worker;

pub use accept::Rejection;
pub use device::{Device, KeyMaterial, LoadedKey};
pub use library::{Library, OptionError, nearest, parse_option};
pub use loader::{LibraryFile, LoadError, SEARCH_PATH_VARIABLE, SearchPath};
pub use pipeline::{Prepared, ProveError};
pub use service::{
    Assignment, BackendChoice, BackendStatus, Condition, DeviceStatus, Engine, Failure, JobTimes,
    KeySource, KeyStatus, Kind, OUTPUT_TARGET, Reason, Reservation, Settings, Status,
    TIMING_TARGET, Ticket, clock, memory_limit,
};
pub use timings::Timings;
pub use worker::{WORKER_ARGUMENT, run_worker};
