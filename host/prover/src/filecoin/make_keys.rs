//! Choosing the folder of Filecoin's keys, and making and preparing the keys in it.

use std::path::PathBuf;

use proofbay_filecoin::{CircuitId, KeyFolder, Manifest};
use proofbay_groth16::{CompiledCircuit, Progress};
use proofbay_keys::{Derivation, KeyForm};
use proofbay_plugin_api::Butterflies;
use proofbay_runtime::OpenDevice;

use crate::{Builder, Error, filecoin};

/// A [`Builder`]'s choices for Filecoin.
#[derive(Clone, Debug, Default)]
pub(crate) struct Choices {
    params: Option<PathBuf>,
    manifest: Manifest,
}

impl Builder {
    /// The folder of Filecoin's keys. The default is [`filecoin::default_params_folder`].
    ///
    /// Development keys are made in, and accepted from, only a folder that is named here.
    pub fn params(mut self, folder: impl Into<PathBuf>) -> Self {
        self.filecoin.params = Some(folder.into());
        self
    }

    /// Another network's list of keys. The keys that it lists count as production keys.
    pub fn manifest(mut self, manifest: Manifest) -> Self {
        self.filecoin.manifest = manifest;
        self
    }

    /// Makes development keys for a Filecoin circuit in the [folder](Self::params), unless the folder
    /// already has them. Returns whether keys were made. Whoever makes a key can forge proofs under it.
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

    /// Like [`Self::make_development_key`], but also prepares the key. For a new key, the trapdoor gives
    /// the same file as [`Self::prepare_key`] in a fraction of the time.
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

    /// Like [`Self::make_prepared_development_key`], but writes no `.params` for a new key, which halves
    /// the disk space.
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

    /// Prepares a circuit's `.params`. If the backend can derive keys, the key gets the derived form,
    /// which takes long. Returns the form, and whether this call made the file; an intact file of that
    /// form is kept.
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
        device: &OpenDevice,
        circuit: CircuitId,
        compiled: &CompiledCircuit,
        progress: Progress<'_>,
    ) -> Result<(KeyForm, bool), Error> {
        let butterflies = device.butterflies();
        let butterflies = butterflies.as_ref().map(|backend| backend as &dyn Butterflies);
        Ok(self.key_folder().paths(circuit).ensure_prepared(compiled, butterflies, progress)?)
    }

    /// The key folder that this builder's choices describe.
    pub fn key_folder(&self) -> KeyFolder {
        let folder =
            self.filecoin.params.as_ref().map_or_else(KeyFolder::of_machine, KeyFolder::new);
        let folder = folder.with_manifest(self.filecoin.manifest.clone());
        self.prepared.iter().fold(folder, KeyFolder::with_prepared_folder)
    }
}
