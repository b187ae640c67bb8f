//! Choosing a backend and a device on the command line.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use proofbay_backend_cpu::Cpu;
use proofbay_engine::{Device, Library, LoadError, SearchPath};

#[derive(clap::Args)]
pub(crate) struct BackendArgs {
    /// A backend's path, or its name in PROOFBAY_BACKEND_PATH or beside this program [default: the built-in cpu]
    #[arg(long)]
    backend: Option<String>,
    /// An option for the backend
    #[arg(long = "option", value_name = "KEY=VALUE", value_parser = proofbay_engine::parse_option)]
    options: Vec<(String, String)>,
    /// The backend's device to use
    #[arg(long, value_name = "ORDINAL", default_value_t = 0)]
    device: u32,
}

impl BackendArgs {
    pub(crate) fn open(&self) -> Result<Arc<Device>> {
        let library = load(self.backend.as_deref())?;
        let options = library.tuned_options(self.device, &self.options)?;
        let device = Device::open(&library, self.device, rayon::current_num_threads(), &options);
        device.with_context(|| {
            format!(
                "the backend {:?} cannot open device {}",
                library.description().name,
                self.device
            )
        })
    }
}

/// The backend of this name or path, or the built-in one.
pub(crate) fn load(backend: Option<&str>) -> Result<Library, LoadError> {
    match backend.map(locate).transpose()?.flatten() {
        Some(path) => Library::load(&path),
        None => Library::built_in::<Cpu>(),
    }
}

/// The file of this name or path. None is the built-in backend, which answers to `built-in`,
/// and to `cpu` unless a library does.
pub(crate) fn locate(backend: &str) -> Result<Option<PathBuf>, LoadError> {
    let folders = SearchPath::from_environment();
    if backend.eq_ignore_ascii_case("built-in") {
        return Ok(None);
    }
    match folders.resolve(backend) {
        Err(LoadError::UnknownName { name, .. }) if name.eq_ignore_ascii_case("cpu") => Ok(None),
        Ok(file) if !backend.contains('/') && !file.exists() => {
            let found =
                folders.0.iter().map(|folder| folder.join(&file)).find(|path| path.exists());
            Ok(found.or(Some(file)))
        }
        path => path.map(Some),
    }
}
