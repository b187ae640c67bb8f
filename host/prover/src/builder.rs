//! Choosing a prover's backend, device and keys.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use proofbay_engine::{BackendChoice, Failure, Settings};
use proofbay_filecoin::{CircuitId, KeyFolder, Manifest};
use proofbay_groth16::{CompiledCircuit, Progress};
use proofbay_keys::{Derivation, KeyForm};
use proofbay_plugin_api::Butterflies;
use proofbay_runtime::{Device, Library};

use crate::{Error, Prover, backend, filecoin};

/// The choices for a [`Prover`].
#[derive(Clone, Debug)]
pub struct Builder {
    backend: String,
    options: Vec<(String, String)>,
    device: u32,
    params: Option<PathBuf>,
    manifest: Manifest,
    prepared: Option<PathBuf>,
    memory_budget: Option<u64>,
    maps_large_keys: bool,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self {
            backend: "built-in".into(),
            options: Vec::new(),
            device: 0,
            params: None,
            manifest: Manifest::default(),
            prepared: None,
            memory_budget: None,
            maps_large_keys: false,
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
    ///
    /// A development key is made in, and taken from, only a folder that is named here.
    pub fn params(self, folder: impl Into<PathBuf>) -> Self {
        Self { params: Some(folder.into()), ..self }
    }

    /// Another network's list of keys. The keys that it lists count as production keys.
    pub fn manifest(self, manifest: Manifest) -> Self {
        Self { manifest, ..self }
    }

    /// The folder of prepared keys. The default is that of [`Self::params`].
    pub fn prepared(self, folder: impl Into<PathBuf>) -> Self {
        Self { prepared: Some(folder.into()), ..self }
    }

    /// The most host memory to use. Within it, keys stay loaded between proofs; an eighth of it, up
    /// to 16 GiB, is left unused. The default is the machine's memory, or its cgroup's limit.
    pub fn memory_budget(self, bytes: u64) -> Self {
        Self { memory_budget: Some(bytes), ..self }
    }

    /// Has a prepared key that is too large for the memory proved from its mapped file.
    ///
    /// # Safety
    ///
    /// No prepared key's file may be cut or written to while it is in use.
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

        // There is no other device to try, and a caller that waits would rather hear of a fault.
        let mut settings = Settings::default();
        settings.retry = false;
        settings.eviction_min_idle = Duration::ZERO;
        settings.budget = self.memory_budget.unwrap_or(settings.budget);
        if self.maps_large_keys {
            // SAFETY: the caller of this builder's `map_large_keys` has answered for the files.
            unsafe { settings.map_large_keys() };
        }
        Prover::start(settings, choice, self.key_folder())
    }

    /// Makes development keys for a Filecoin circuit in the [folder](Self::params), unless it has
    /// them, and says whether it did. Whoever makes a key can forge proofs under it.
    pub fn make_development_key(
        &self,
        circuit: CircuitId,
        progress: Progress<'_>,
    ) -> Result<bool, Error> {
        let device = self.open_device()?;
        let multiplier = device.fixed_base().ok_or(Error::CannotMakeKeys)?;
        let compiled = filecoin::compile(circuit)?;
        Ok(self.key_folder().setup(circuit, &compiled, &multiplier, progress)?.is_some())
    }

    /// As [`Self::make_development_key`]. The key is also prepared. If it is new, its trapdoor gives
    /// the file of [`Self::prepare_key`] in a fraction of the time.
    pub fn make_prepared_development_key(
        &self,
        circuit: CircuitId,
        [making, deriving]: [Progress<'_>; 2],
    ) -> Result<bool, Error> {
        let device = self.open_device()?;
        let multiplier = device.fixed_base().ok_or(Error::CannotMakeKeys)?;
        let compiled = filecoin::compile(circuit)?;
        let folder = self.key_folder();
        let Some(trapdoor) = folder.setup(circuit, &compiled, &multiplier, making)? else {
            return self.prepare_on(&device, circuit, &compiled, deriving).map(|_| false);
        };
        folder.paths(circuit).prepare(
            &compiled,
            Derivation::Trapdoor(trapdoor, &multiplier),
            deriving,
        )?;
        Ok(true)
    }

    /// As [`Self::make_prepared_development_key`], but a new key gets no `.params`. That takes half
    /// the disk.
    pub fn make_prepared_only_key(
        &self,
        circuit: CircuitId,
        progress: Progress<'_>,
    ) -> Result<bool, Error> {
        let folder = self.key_folder();
        if folder.params_path(circuit).exists() {
            return self.make_prepared_development_key(circuit, [&|_, _| (), progress]);
        }
        let device = self.open_device()?;
        let multiplier = device.fixed_base().ok_or(Error::CannotMakeKeys)?;
        let compiled = filecoin::compile(circuit)?;
        let made = folder.setup_prepared(circuit, &compiled, &multiplier, progress)?;
        if !made && let Some(kept) = folder.paths(circuit).open_prepared().transpose()? {
            kept.expect_circuit(&compiled).and_then(|()| kept.verify(progress))?;
        }
        Ok(made)
    }

    /// Prepares a circuit's `.params`: in derived form if the backend can make that, which takes
    /// long. Returns the form, and whether it was made; a sound file of that form is kept.
    pub fn prepare_key(
        &self,
        circuit: CircuitId,
        progress: Progress<'_>,
    ) -> Result<(KeyForm, bool), Error> {
        let device = self.open_device()?;
        self.prepare_on(&device, circuit, &filecoin::compile(circuit)?, progress)
    }

    fn prepare_on(
        &self,
        device: &Device,
        circuit: CircuitId,
        compiled: &CompiledCircuit,
        progress: Progress<'_>,
    ) -> Result<(KeyForm, bool), Error> {
        let butterflies = device.butterflies();
        let butterflies = butterflies.as_ref().map(|backend| backend as &dyn Butterflies);
        Ok(self.key_folder().paths(circuit).ensure_prepared(compiled, butterflies, progress)?)
    }

    /// The keys that these choices name.
    pub fn key_folder(&self) -> KeyFolder {
        let folder = self.params.as_ref().map_or_else(KeyFolder::of_machine, KeyFolder::new);
        let folder = folder.with_manifest(self.manifest.clone());
        self.prepared.iter().fold(folder, KeyFolder::with_prepared_folder)
    }

    fn open_device(&self) -> Result<Arc<Device>, Error> {
        let (library, options) = self.load_backend()?;
        let device = Device::open(&library, self.device, rayon::current_num_threads(), &options);
        Ok(device.map_err(|error| Failure::Backend(format!("device {}: {error}", self.device)))?)
    }

    fn load_backend(&self) -> Result<(Library, Vec<(String, String)>), Error> {
        let library = backend::load(&self.backend)?;
        let options = library.tuned_options(self.device, &self.options)?;
        Ok((library, options))
    }
}
