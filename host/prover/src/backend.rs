//! Finding a backend by its name or path.
//!
//! The name `cuda` means `libproofbay_cuda.so`, in a folder of `PROOFBAY_BACKEND_PATH` or next to the
//! running program. The CPU backend is built in. The name `built-in` always selects it, and so does `cpu`
//! unless a library has that name.

use std::path::PathBuf;
use std::time::Duration;

use proofbay_backend_cpu::Cpu;
use proofbay_engine::Failure;
use proofbay_runtime::{BackendInfo, Library, LibraryFile, LoadError, SearchPath};

use crate::Error;

#[doc(hidden)]
pub const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(60);

/// Finds the library file of the backend with this name or path. Returns `None` for the built-in backend.
pub fn locate(backend: &str) -> Result<Option<PathBuf>, LoadError> {
    if backend.eq_ignore_ascii_case("built-in") {
        return Ok(None);
    }
    let search_path = SearchPath::from_environment();
    match search_path.resolve(backend) {
        Err(LoadError::UnknownName { name, .. }) if name.eq_ignore_ascii_case("cpu") => Ok(None),
        // A bare file name that is not in the working folder is looked up like a backend's name.
        Ok(file) if !backend.contains('/') && !file.exists() => {
            let mut candidates = search_path.0.iter().map(|folder| folder.join(&file));
            Ok(candidates.find(|path| path.exists()).or(Some(file)))
        }
        path => path.map(Some),
    }
}

/// Loads the backend of this name or path into this process.
pub fn load(backend: &str) -> Result<Library, LoadError> {
    match locate(backend)? {
        Some(path) => Library::load(&path),
        None => Library::built_in::<Cpu>(),
    }
}

/// Describes the backend of this name or path. The library is loaded in a worker process, so a broken
/// library cannot crash the caller. The program must call [`run_worker`](proofbay_runtime::run_worker).
pub async fn describe(backend: &str) -> Result<BackendInfo, Error> {
    let file = locate(backend)?.as_deref().map(LibraryFile::read).transpose()?;
    let info = BackendInfo::probe(file.as_ref(), DESCRIBE_TIMEOUT).await;
    Ok(info.map_err(|fault| Failure::Other(fault.to_string()))?)
}

/// The paths of the backends that can be found by name. The list begins with `cpu`, for the built-in
/// backend, unless a library has that name.
pub fn installed() -> Vec<String> {
    let mut found = Vec::from_iter(matches!(locate("cpu"), Ok(None)).then(|| "cpu".into()));
    for folder in SearchPath::from_environment().0 {
        let is_backend = |name: &str| name.starts_with("libproofbay_") && name.ends_with(".so");
        let files = folder.read_dir().into_iter().flatten().flatten();
        let files = files.filter(|file| is_backend(&file.file_name().to_string_lossy()));
        let mut paths: Vec<String> =
            files.map(|file| file.path().to_string_lossy().into()).collect();
        paths.sort();
        paths.retain(|path| !found.contains(path));
        found.extend(paths);
    }
    found
}
