//! Turns a backend's name or path into a checked function table.

mod error;
mod file;
mod search_path;
mod table;

pub use self::error::LoadError;
pub use self::file::LibraryFile;
pub use self::search_path::SearchPath;
pub(crate) use self::table::Table;

/// The environment variable that lists the folders to search for backends, in the format of `PATH`.
pub const SEARCH_PATH_VARIABLE: &str = "PROOFBAY_BACKEND_PATH";
