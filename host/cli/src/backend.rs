//! Choosing a backend and a device on the command line.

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
        let options = library.complete_options(&self.options)?;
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

/// The backend of this name or path. The built-in one answers to `cpu` unless a library does.
pub(crate) fn load(backend: Option<&str>) -> Result<Library, LoadError> {
    match backend.map(|backend| SearchPath::from_environment().resolve(backend)) {
        None => Library::built_in::<Cpu>(),
        Some(Err(LoadError::UnknownName { name, .. })) if name.eq_ignore_ascii_case("cpu") => {
            Library::built_in::<Cpu>()
        }
        Some(path) => Library::load(&path?),
    }
}
