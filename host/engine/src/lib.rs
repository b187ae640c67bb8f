//! Loads backends, and feeds them witnesses. It knows nothing of Filecoin.
//!
//! A [`Library`] opens a [`Device`], which loads a [`LoadedKey`]. A statement that has been
//! [`Prepared`] is then proved under that key.

mod accept;
mod device;
mod library;
mod loader;
mod pipeline;
mod timings;

pub use accept::Rejection;
pub use device::{Device, KeyMaterial, LoadedKey};
pub use library::{Library, OptionError, parse_option};
pub use loader::{LoadError, SEARCH_PATH_VARIABLE, SearchPath};
pub use pipeline::{Prepared, ProveError};
pub use timings::Timings;
