//! A folder's prepared keys. A production key's must come from the `.params` in the manifest.

use std::path::PathBuf;

use proofbay_groth16::{
    CompiledCircuit, Derivation, PrepareError, PreparedError, PreparedKey, Progress, prepare,
};

use crate::{CircuitId, KeyFolder, SectorSize};

impl KeyFolder {
    /// The same folder, with its prepared keys in another.
    pub fn with_prepared_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { prepared: folder.into(), ..self }
    }

    /// The path of a circuit's prepared key.
    pub fn prepared_path(&self, circuit: CircuitId) -> PathBuf {
        self.prepared.join(circuit.file_stem() + ".prepared")
    }

    /// Opens a circuit's prepared key, if it has one.
    pub fn open_prepared(&self, circuit: CircuitId) -> Option<Result<PreparedKey, PreparedError>> {
        let path = self.prepared_path(circuit);
        path.exists().then(|| {
            let key = PreparedKey::open(&path, &self.vk_path(circuit))?;
            self.production_digest(circuit).map_or(Ok(()), |digest| key.expect_source(&digest))?;
            Ok(key)
        })
    }

    /// Makes a circuit's prepared key, in place of any that it has.
    pub fn prepare(
        &self,
        circuit: CircuitId,
        compiled: &CompiledCircuit,
        derivation: Derivation<'_>,
        progress: Progress<'_>,
    ) -> Result<(), PrepareError> {
        let source = self.open(circuit, compiled)?;
        std::fs::create_dir_all(&self.prepared)
            .map_err(|error| PrepareError::Write { path: self.prepared.clone(), error })?;
        let digest = self.production_digest(circuit);
        let target = self.prepared_path(circuit);
        prepare(&source, compiled, derivation, digest.as_deref(), &target, progress)
    }

    fn production_digest(&self, circuit: CircuitId) -> Option<String> {
        self.is_production(circuit)
            .then(|| self.manifest.listing(circuit.file_stem() + ".params").digest)
    }
}

impl CircuitId {
    /// Whether its key is large enough for preparing to be worth an operator's while.
    pub fn is_worth_preparing(self) -> bool {
        self.size >= SectorSize::GiB32 && self.kind != crate::Kind::WinningPoSt
    }
}
