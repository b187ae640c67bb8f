//! Choosing a prover's backend, device and keys.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use proofbay_engine::{BackendChoice, EngineSettings, Failure};
use proofbay_groth16::{CompiledCircuit, Progress};
use proofbay_keys::{KeyDamage, KeyError, KeyForm, KeyPaths};
use proofbay_runtime::{Library, OpenDevice};

use crate::{Error, Prover, backend};

/// The choices for a [`Prover`].
#[derive(Clone, Debug)]
pub struct Builder {
    backend: String,
    options: Vec<(String, String)>,
    device: u32,
    #[cfg(feature = "filecoin")]
    pub(crate) filecoin: crate::filecoin::Choices,
    pub(crate) prepared: Option<PathBuf>,
    memory_budget: Option<u64>,
    maps_large_keys: bool,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self {
            backend: "built-in".into(),
            options: Vec::new(),
            device: 0,
            #[cfg(feature = "filecoin")]
            filecoin: Default::default(),
            prepared: None,
            memory_budget: None,
            maps_large_keys: false,
        }
    }

    /// The [backend]'s name or path. The default is the built-in CPU backend.
    pub fn backend(self, name_or_path: impl Into<String>) -> Self {
        Self { backend: name_or_path.into(), ..self }
    }

    /// Sets an option of the backend. Options that are not set come from the device's tuning file, or
    /// have their defaults.
    pub fn option(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.push((name.into(), value.into()));
        self
    }

    /// Which of the backend's devices to use. The default is 0.
    pub fn device(self, ordinal: u32) -> Self {
        Self { device: ordinal, ..self }
    }

    /// The folder of prepared keys. By default each prepared key is next to its `.params` file.
    pub fn prepared(self, folder: impl Into<PathBuf>) -> Self {
        Self { prepared: Some(folder.into()), ..self }
    }

    /// The most host memory to use. Keys stay loaded between proofs as long as they fit. An eighth of the
    /// budget, up to 16 GiB, is left unused. The default is the machine's memory, or the cgroup's limit.
    pub fn memory_budget(self, bytes: u64) -> Self {
        Self { memory_budget: Some(bytes), ..self }
    }

    /// Lets the prover map a prepared key's file, instead of copying it, if the key is too large for the
    /// memory.
    ///
    /// # Safety
    ///
    /// No prepared key's file may be truncated or written to while the key is in use.
    pub unsafe fn map_large_keys(self) -> Self {
        Self { maps_large_keys: true, ..self }
    }

    /// Loads the backend, and opens its device.
    pub fn build(&self) -> Result<Prover, Error> {
        let (library, options) = self.load_backend()?;
        let mut choice = BackendChoice::default();
        choice.in_process = Some(library);
        choice.options = Some(options);
        choice.devices = vec![self.device.to_string()];

        // Do not retry: there is no other device to try, and a blocked caller is better served by a
        // prompt error.
        let mut settings = EngineSettings::default();
        settings.retry = false;
        settings.eviction_min_idle = Duration::ZERO;
        settings.budget = self.memory_budget.unwrap_or(settings.budget);
        if self.maps_large_keys {
            // SAFETY: only the unsafe `Builder::map_large_keys` sets this flag, and its caller has
            // promised that no prepared key's file is truncated or written to while it is in use.
            unsafe { settings.map_large_keys() };
        }
        Prover::start(settings, choice, self.clone())
    }

    /// Prepares any circuit's `.params`, so that [`Prover::load_compiled`] finds the key in `form` from
    /// then on. A [prepared](KeyForm::Prepared) key loads faster. A [derived](KeyForm::Derived) key also
    /// proves faster, but takes long to make, and needs a backend that can derive keys.
    ///
    /// Returns the form that the key has now, and whether this call made it. An intact file of that form
    /// or a better one is kept, so asking for [`KeyForm::Params`] only checks that the key fits the
    /// circuit.
    pub fn prepare_compiled(
        &self,
        circuit: &CompiledCircuit,
        params: impl AsRef<Path>,
        form: KeyForm,
        progress: Progress<'_>,
    ) -> Result<(KeyForm, bool), Error> {
        let paths = self.key_paths(params.as_ref())?;
        if form == KeyForm::Params {
            paths.open_params(circuit)?;
            return Ok((paths.form(KeyForm::Derived), false));
        } else if form == KeyForm::Prepared {
            return Ok(paths.ensure_prepared(circuit, None, progress)?);
        }
        let device = self.open_device()?;
        let butterflies = device.butterflies().ok_or(Error::CannotDeriveKeys)?;
        Ok(paths.ensure_prepared(circuit, Some(&butterflies), progress)?)
    }

    /// The paths of the key whose `.params` is at this path. They are absolute, so a later change of the
    /// working folder does not affect them.
    pub(crate) fn key_paths(&self, params: &Path) -> Result<KeyPaths, KeyError> {
        let absolute = |path: &Path| {
            std::path::absolute(path).map_err(|error| KeyDamage::from(error).in_file(path))
        };
        let mut paths = KeyPaths::of_params(absolute(params)?);
        if let Some((folder, name)) = self.prepared.as_ref().zip(paths.prepared.file_name()) {
            paths.prepared = absolute(&folder.join(name))?;
        }
        Ok(paths)
    }

    pub(crate) fn open_device(&self) -> Result<Arc<OpenDevice>, Error> {
        let (library, options) = self.load_backend()?;
        let device =
            OpenDevice::open(&library, self.device, rayon::current_num_threads(), &options);
        Ok(device.map_err(|error| Failure::Backend(format!("device {}: {error}", self.device)))?)
    }

    fn load_backend(&self) -> Result<(Library, Vec<(String, String)>), Error> {
        let library = backend::load(&self.backend)?;
        let options = library.tuned_options(self.device, &self.options)?;
        Ok((library, options))
    }
}
