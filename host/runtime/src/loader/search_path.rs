//! Finding a backend's file by its name.

use std::path::PathBuf;

use super::{LoadError, SEARCH_PATH_VARIABLE};

/// The folders in which backends are looked up by name.
pub struct SearchPath(pub Vec<PathBuf>);

impl SearchPath {
    /// The folders in [`SEARCH_PATH_VARIABLE`], then the one that holds this program.
    pub fn from_environment() -> Self {
        let listed = std::env::var_os(SEARCH_PATH_VARIABLE).unwrap_or_default();
        let beside =
            std::env::current_exe().ok().and_then(|program| Some(program.parent()?.to_owned()));
        // An empty entry would mean the working folder, and loading code from there is unsafe.
        Self(
            std::env::split_paths(&listed)
                .filter(|folder| !folder.as_os_str().is_empty())
                .chain(beside)
                .collect(),
        )
    }

    /// Finds the file for `backend`. If it contains a `/` or ends in `.so`, it is taken as a path.
    /// Otherwise it is a name, and the folders are searched for `libproofbay_NAME.so`.
    pub fn resolve(&self, backend: &str) -> Result<PathBuf, LoadError> {
        if backend.contains('/') || backend.ends_with(".so") {
            return Ok(backend.into());
        }
        let file = format!("libproofbay_{}.so", backend.to_lowercase());
        let found = self.0.iter().map(|folder| folder.join(&file)).find(|path| path.is_file());
        found.ok_or_else(|| LoadError::UnknownName {
            name: backend.into(),
            file,
            folders: self.0.clone(),
        })
    }
}
