//! Choosing a prover's backend, device and keys.

use std::path::PathBuf;
use std::time::Duration;

use proofbay_engine::{BackendChoice, Failure, Settings};
use proofbay_filecoin::{CircuitId, KeyFolder};
use proofbay_groth16::Progress;
use proofbay_runtime::{Device, Library};

use crate::{Error, Prover, backend, filecoin};

/// The choices for a [`Prover`].
#[derive(Clone, Debug)]
pub struct Builder {
    backend: String,
    options: Vec<(String, String)>,
    device: u32,
    params: PathBuf,
    memory_budget: Option<u64>,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self {
            backend: "built-in".into(),
            options: Vec::new(),
            device: 0,
            params: filecoin::default_params_folder(),
            memory_budget: None,
        }
    }

    /// The [backend]'s name or path. The default is the built-in CPU backend.
    pub fn backend(self, name_or_path: impl Into<String>) -> Self {
        Self { backend: name_or_path.into(), ..self }
    }

    /// An option for the backend. Others come from the device's tuning file, or have their defaults.
    pub fn option(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.push((name.into(), value.into()));
        self
    }

    /// Which of the backend's devices to use. The default is 0.
    pub fn device(self, ordinal: u32) -> Self {
        Self { device: ordinal, ..self }
    }

    /// The folder of Filecoin's keys. The default is [`filecoin::default_params_folder`].
    pub fn params(self, folder: impl Into<PathBuf>) -> Self {
        Self { params: folder.into(), ..self }
    }

    /// The most host memory to use. Within it, keys stay loaded between proofs; an eighth of it, up
    /// to 16 GiB, is left unused. The default is the machine's memory, or its cgroup's limit.
    pub fn memory_budget(self, bytes: u64) -> Self {
        Self { memory_budget: Some(bytes), ..self }
    }

    /// Loads the backend, and opens its device.
    pub fn build(&self) -> Result<Prover, Error> {
        let (library, options) = self.load_backend()?;
        let mut choice = BackendChoice::default();
        choice.in_process = Some(library);
        choice.options = Some(options);
        choice.devices = vec![self.device.to_string()];

        // There is no other device to try, and a caller that waits would rather hear of a fault.
        let mut settings = Settings::default();
        settings.retry = false;
        settings.eviction_min_idle = Duration::ZERO;
        settings.budget = self.memory_budget.unwrap_or(settings.budget);
        Prover::start(settings, choice, KeyFolder::new(&self.params))
    }

    /// Makes development keys for a Filecoin circuit in the [folder](Self::params), unless it has
    /// them, and says whether it did. Whoever makes a key can forge proofs under it.
    pub fn make_development_key(
        &self,
        circuit: CircuitId,
        progress: Progress<'_>,
    ) -> Result<bool, Error> {
        let (library, options) = self.load_backend()?;
        let device = Device::open(&library, self.device, rayon::current_num_threads(), &options)
            .map_err(|error| Failure::Backend(format!("device {}: {error}", self.device)))?;
        let multiplier = device.fixed_base().ok_or(Error::CannotMakeKeys)?;
        let compiled = filecoin::compile(circuit)?;
        Ok(KeyFolder::new(&self.params).setup(circuit, &compiled, &multiplier, progress)?)
    }

    fn load_backend(&self) -> Result<(Library, Vec<(String, String)>), Error> {
        let library = backend::load(&self.backend)?;
        let options = library.tuned_options(self.device, &self.options)?;
        Ok((library, options))
    }
}
