//! Which library the daemon may load, and which it loads when none is named.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use proofbay_engine::BackendChoice;
use proofbay_prover::backend::locate;
use proofbay_runtime::{LibraryFile, SEARCH_PATH_VARIABLE, SearchPath};

use crate::config::Config;

/// Whether a GPU driver's device is there, on Linux or under WSL.
pub(crate) fn has_driver() -> bool {
    ["/dev/nvidiactl", "/dev/dxg"].iter().any(|node| Path::new(node).exists())
}

/// The config's backend. If it names none: `cuda` where NVIDIA's driver is, and else the built-in.
pub(crate) fn configured(config: &Config) -> Result<BackendChoice> {
    let path = match &config.backend.path {
        Some(backend) => locate(backend)?,
        None if has_driver() => locate("cuda").context(
            "this machine has a GPU, so the backend is cuda unless backend.path names another",
        )?,
        None => {
            tracing::warn!(
                "no NVIDIA card was found and backend.path is not set, so proofs are made on the CPU"
            );
            None
        }
    };
    choice(path.as_deref(), config)
}

/// The library at `path`, or the built-in backend, with the config's options and devices.
pub(crate) fn choice(path: Option<&Path>, config: &Config) -> Result<BackendChoice> {
    let mut choice = BackendChoice::default();
    choice.library = path.map(LibraryFile::read).transpose()?;
    if let Some((path, file)) = path.zip(choice.library.as_ref()).filter(|_| config.require_report)
    {
        crate::conformance_report::require(path, file.sha256())?;
    }
    choice.options = Some(config.backend.options.clone());
    choice.devices.clone_from(&config.backend.devices);
    choice.reserved.clone_from(&config.backend.reserved);
    choice.threads = config.backend.threads;
    choice.watchdog = config.backend.watchdog;
    Ok(choice)
}

/// Resolves symlinks. Fails unless the file is in the backend path or is the config's own library.
pub(crate) fn resolve_allowed(path: &Path, config: &Config) -> Result<PathBuf, String> {
    let real = |path: &Path| path.canonicalize().ok();
    let folders = SearchPath::from_environment().0;
    let configured =
        config.backend.path.as_deref().and_then(|backend| real(&locate(backend).ok()??));
    let allowed = |file: &PathBuf| {
        folders.iter().any(|folder| real(folder).as_deref() == file.parent())
            || Some(file) == configured.as_ref()
    };
    real(path).filter(allowed).ok_or_else(|| {
        format!(
            "{path:?} is not a file in the backend path, {folders:?}; copy it there, or add its folder to the daemon's {SEARCH_PATH_VARIABLE}"
        )
    })
}
