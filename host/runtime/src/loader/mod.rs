//! From a name or a path to a checked function table.

mod error;
mod file;
mod search_path;
mod table;

pub use self::error::LoadError;
pub use self::file::LibraryFile;
pub use self::search_path::SearchPath;
pub(crate) use self::table::Table;

/// The variable that lists folders of backends, as `PATH` does.
pub const SEARCH_PATH_VARIABLE: &str = "PROOFBAY_BACKEND_PATH";
