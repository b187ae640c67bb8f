//! Filecoin's requests and keys in the form that an engine takes, and verifying their proofs.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use proofbay_engine::{BoxError, DecodedRequest, KeySource, ReadOptions};
use proofbay_filecoin::{CircuitId, Envelope, Job, KeyFolder, Kind};
use proofbay_groth16::{
    CompileError, CompiledCircuit, KeyError, Proof, Statement, Verifier, WitnessError,
};
use proofbay_plugin_api::Priority;
use proofbay_runtime::KeyMaterial;

use crate::{Error, key_files};

/// Where Filecoin's tools keep keys: `FIL_PROOFS_PARAMETER_CACHE`, or else [`KeyFolder::DEFAULT`].
pub fn default_params_folder() -> PathBuf {
    let chosen = std::env::var_os("FIL_PROOFS_PARAMETER_CACHE").filter(|path| !path.is_empty());
    chosen.unwrap_or(KeyFolder::DEFAULT.into()).into()
}

/// Compiles a circuit, or takes it from the user's cache.
pub fn compile(circuit: CircuitId) -> Result<CompiledCircuit, CompileError> {
    circuit.compile(proofbay_filecoin::cache_folder().as_deref())
}

/// Checks that `proof` holds for a request. If it does not, the error is [`Error::Proof`].
pub fn verify(job: &Job, proof: &[u8], keys: &KeyFolder) -> Result<(), Error> {
    let verifier = keys.verifier(job.circuit())?;
    verifier
        .expect_inputs(job.public_inputs(0).len())
        .map_err(|damage| damage.in_file(&keys.vk_path(job.circuit())))?;
    Ok(Envelope::new(job, keys)?.verify(proof, &verifier)?)
}

/// A kind of proof as the engine knows it. Its name is the one in cuzk's protocol.
pub fn engine_kind(kind: Kind) -> proofbay_engine::Kind {
    let (name, batches) = match kind {
        Kind::PoRep => ("porep-c2", true),
        Kind::Snap => ("snap-update", true),
        Kind::WindowPoSt => ("window-post", false),
        Kind::WinningPoSt => ("winning-post", false),
    };
    proofbay_engine::Kind { name, batches }
}

/// The priority that follows from a kind's deadline.
pub fn usual_priority(kind: Kind) -> Priority {
    match kind {
        Kind::PoRep | Kind::Snap => Priority::NORMAL,
        Kind::WindowPoSt => Priority::HIGH,
        Kind::WinningPoSt => Priority::CRITICAL,
    }
}

/// One circuit's key in a folder.
#[derive(Clone, Debug)]
pub struct FilecoinKey {
    circuit: CircuitId,
    folder: KeyFolder,
    must_be_production: bool,
}

impl FilecoinKey {
    /// Whichever key the folder has for the circuit.
    pub fn new(circuit: CircuitId, folder: &KeyFolder) -> Self {
        Self { circuit, folder: folder.clone(), must_be_production: false }
    }

    /// Whether to refuse a key that is not the one in Filecoin's manifest.
    pub fn require_production(self, must_be_production: bool) -> Self {
        Self { must_be_production, ..self }
    }
}

impl KeySource for FilecoinKey {
    fn name(&self) -> String {
        self.circuit.to_string()
    }

    fn kind(&self) -> proofbay_engine::Kind {
        engine_kind(self.circuit.kind)
    }

    fn is_evictable(&self) -> bool {
        self.circuit.kind != Kind::WinningPoSt
    }

    fn modified(&self) -> Option<SystemTime> {
        // The inode's ctime, since a download can keep the server's mtime.
        let file = self.folder.params_path(self.circuit).metadata().ok()?;
        let since_epoch = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32);
        Some(SystemTime::UNIX_EPOCH + since_epoch)
    }

    fn compile(&self) -> Result<CompiledCircuit, BoxError> {
        let Self { circuit, folder, must_be_production } = self;
        folder.require(*circuit)?;
        if *must_be_production && !folder.is_production(*circuit) {
            // A damaged file is reported as damaged, and not as a development key.
            folder.verifier(*circuit)?;
            return Err(format!(
                "{:?} is not the key in Filecoin's manifest, so no chain would accept its proofs; fetch the real one, or for tests set srs.allow_development = true",
                folder.vk_path(*circuit)
            )
            .into());
        }
        Ok(compile(*circuit)?)
    }

    fn read(&self, circuit: CompiledCircuit) -> Result<(KeyMaterial, Verifier), BoxError> {
        self.read_with(circuit, ReadOptions::default())
    }

    fn read_with(
        &self,
        circuit: CompiledCircuit,
        options: ReadOptions<'_>,
    ) -> Result<(KeyMaterial, Verifier), BoxError> {
        let params = self.folder.params_path(self.circuit);
        Ok(key_files::read(&params, &self.folder.vk_path(self.circuit), circuit, options)?)
    }
}

/// A decoded request, and the key that it is proved under.
pub struct FilecoinRequest {
    job: Job,
    key: Arc<FilecoinKey>,
}

impl FilecoinRequest {
    /// If the proof is an aggregate, this reads the SRS. So a missing one shows now, and not after
    /// minutes of proving. The key's folder keeps it for later.
    pub fn new(job: Job, key: FilecoinKey) -> Result<Self, KeyError> {
        Envelope::new(&job, &key.folder)?;
        Ok(Self { job, key: Arc::new(key) })
    }
}

impl DecodedRequest for FilecoinRequest {
    fn statement(&self) -> &dyn Statement {
        &self.job
    }

    fn key(&self) -> Arc<dyn KeySource> {
        self.key.clone()
    }

    fn witness_bytes(&self) -> Result<u64, WitnessError> {
        self.job.witness_bytes()
    }

    fn pack(&self, proofs: &[Proof], verifier: &Verifier) -> Result<Vec<u8>, BoxError> {
        Ok(Envelope::new(&self.job, &self.key.folder)?.pack(proofs, verifier)?)
    }
}
