//! Filecoin's requests and keys in the form that an engine takes, and verifying their proofs.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, SystemTime};

use proofbay_engine::{BoxError, DecodedRequest, KeySource, NotMappable, ReadOptions};
use proofbay_filecoin::{CircuitId, Envelope, Job, KeyFolder, Kind};
use proofbay_groth16::{
    CompileError, CompiledCircuit, KeyDamage, KeyError, KeyForm, Proof, Statement, Verifier,
    WitnessError,
};
use proofbay_plugin_api::Priority;
use proofbay_runtime::KeyMaterial;

use crate::{Error, key_files};

/// Where Filecoin's tools keep keys: `FIL_PROOFS_PARAMETER_CACHE`, or else [`KeyFolder::DEFAULT`].
pub fn default_params_folder() -> PathBuf {
    KeyFolder::of_machine().path().into()
}

/// Compiles a circuit, or takes it from the user's cache.
pub fn compile(circuit: CircuitId) -> Result<CompiledCircuit, CompileError> {
    circuit.compile(proofbay_filecoin::cache_folder().as_deref())
}

/// Checks that `proof` holds for a request. If it does not, the error is [`Error::Proof`].
///
/// A development key is logged as a warning, and refused unless the folder [is named](KeyFolder::is_named).
pub fn verify(job: &Job, proof: &[u8], keys: &KeyFolder) -> Result<(), Error> {
    refuse_unasked_development_key(keys, job.circuit())?;
    let verifier = keys.verifier(job.circuit())?;
    verifier
        .expect_inputs(job.public_inputs(0).len())
        .map_err(|damage| damage.in_file(&keys.vk_path(job.circuit())))?;
    Envelope::new(job, keys)?.verify(proof, &verifier)?;
    if !keys.is_production(job.circuit()) {
        warn_of_development_key(keys, job.circuit());
    }
    Ok(())
}

/// Fails if the machine's own folder has a development key for `circuit`. A missing or damaged key
/// passes here, so that whatever reads the key reports that cause.
pub(crate) fn refuse_unasked_development_key(
    keys: &KeyFolder,
    circuit: CircuitId,
) -> Result<(), Error> {
    if !keys.is_named() && !keys.is_production(circuit) && keys.verifier(circuit).is_ok() {
        return Err(Error::DevelopmentKey(keys.vk_path(circuit)));
    }
    Ok(())
}

pub(crate) fn warn_of_development_key(keys: &KeyFolder, circuit: CircuitId) {
    tracing::warn!(
        "{:?} has a development key for {circuit}: whoever made the key can forge proofs, and no chain accepts them",
        keys.path()
    );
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

/// Where keys are taken from, and which are refused. Two policies differ if their folders, the
/// contents of their manifests or their refusals do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyPolicy {
    /// The folder, with the [manifest](KeyFolder::with_manifest) that judges its files.
    pub folder: KeyFolder,
    /// Whether to refuse a key that is not the one in that manifest.
    pub require_production: bool,
}

impl KeyPolicy {
    /// Whichever keys a named folder has, and only the production keys of the machine's own.
    pub fn new(folder: KeyFolder) -> Self {
        Self { require_production: !folder.is_named(), folder }
    }

    /// Fails if a circuit's files cannot be opened, or its key is refused. This reads only the `.vk`.
    pub fn check(&self, circuit: CircuitId) -> Result<(), BoxError> {
        // A prepared key can stand in for the `.params`.
        match self.folder.require(circuit) {
            Err(_) if self.folder.prepared_path(circuit).exists() => {
                File::open(self.folder.vk_path(circuit)).map_err(|error| {
                    KeyDamage::from(error).in_file(&self.folder.vk_path(circuit))
                })?;
            }
            outcome => outcome?,
        }
        if self.require_production && !self.folder.is_production(circuit) {
            // A damaged file is reported as damaged, and not as a development key.
            self.folder.verifier(circuit)?;
            refuse_unasked_development_key(&self.folder, circuit)?;
            return Err(format!(
                "{:?} is not the key in the manifest, so no chain would accept its proofs; fetch the real one, set srs.manifest for another network, or for tests set srs.allow_development = true",
                self.folder.vk_path(circuit)
            )
            .into());
        }
        Ok(())
    }
}

/// One circuit's key in a folder.
#[derive(Clone, Debug)]
pub struct FilecoinKey {
    circuit: CircuitId,
    policy: Arc<RwLock<KeyPolicy>>,
}

impl FilecoinKey {
    /// The folder's key for the circuit, as [`KeyPolicy::new`] allows it.
    pub fn new(circuit: CircuitId, folder: &KeyFolder) -> Self {
        Self::following(circuit, Arc::new(KeyPolicy::new(folder.clone()).into()))
    }

    /// The key that `policy` gives at the time when it is read. After a change to the policy, call
    /// [`Engine::forget_keys`](proofbay_engine::Engine::forget_keys).
    pub fn following(circuit: CircuitId, policy: Arc<RwLock<KeyPolicy>>) -> Self {
        Self { circuit, policy }
    }

    fn policy(&self) -> KeyPolicy {
        self.policy.read().unwrap_or_else(PoisonError::into_inner).clone()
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
        let folder = self.policy().folder;
        let paths = [folder.params_path(self.circuit), folder.prepared_path(self.circuit)];
        let files = paths.iter().filter_map(|path| path.metadata().ok());
        let file = files.max_by_key(|file| (file.ctime(), file.ctime_nsec()))?;
        let since_epoch = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32);
        Some(SystemTime::UNIX_EPOCH + since_epoch)
    }

    fn compile(&self) -> Result<CompiledCircuit, BoxError> {
        self.policy().check(self.circuit)?;
        Ok(compile(self.circuit)?)
    }

    fn is_mappable(&self, best_form: KeyForm) -> bool {
        let key = self.policy().folder.open_prepared(self.circuit);
        key.is_some_and(|key| key.is_ok_and(|key| key.form() <= best_form))
    }

    fn read(&self, circuit: CompiledCircuit) -> Result<(KeyMaterial, Verifier), BoxError> {
        self.read_with(circuit, ReadOptions::default())
    }

    fn read_with(
        &self,
        circuit: CompiledCircuit,
        options: ReadOptions<'_>,
    ) -> Result<(KeyMaterial, Verifier), BoxError> {
        let folder = self.policy().folder;
        let params = folder.params_path(self.circuit);
        let vk = folder.vk_path(self.circuit);
        let name = self.circuit;
        match (options.best_form > KeyForm::Params).then(|| folder.open_prepared(name)).flatten() {
            Some(key) => {
                let path = folder.prepared_path(name);
                let (verifier, points) = rayon::join(
                    || Verifier::read(&vk),
                    || key_files::read_prepared(&key?, &path, &circuit, options),
                );
                let verifier = verifier?;
                match points {
                    Ok(points) => {
                        let path = key_files::absolute(&params)?;
                        return Ok((KeyMaterial { circuit, points, path }, verifier));
                    }
                    Err(error) if params.exists() => tracing::warn!("{error}; the .params serves"),
                    Err(error) => return Err(error.into()),
                }
            }
            None if options.best_form == KeyForm::Derived && name.is_worth_preparing() => {
                tracing::info!(
                    "`proofbay params prepare {name} --backend cuda` would make its start and its proofs faster"
                );
            }
            None => {}
        }
        if !options.may_copy() {
            return Err(NotMappable.into());
        }
        Ok(key_files::read(&params, &vk, circuit, options)?)
    }
}

/// A decoded request, and the key that it is proved under.
pub struct FilecoinRequest {
    job: Job,
    key: Arc<FilecoinKey>,
}

impl FilecoinRequest {
    /// This touches no file.
    pub fn new(job: Job, key: FilecoinKey) -> Self {
        Self { job, key: Arc::new(key) }
    }

    /// If the proof is an aggregate, this reads the SRS, which the key's folder keeps for later.
    fn envelope(&self) -> Result<Envelope<'_>, KeyError> {
        Envelope::new(&self.job, &self.key.policy().folder)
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

    fn has_files(&self) -> bool {
        self.job.is_aggregate()
    }

    fn read_files(&self) -> Result<(), BoxError> {
        Ok(self.envelope().map(drop)?)
    }

    fn pack(&self, proofs: &[Proof], verifier: &Verifier) -> Result<Vec<u8>, BoxError> {
        Ok(self.envelope()?.pack(proofs, verifier)?)
    }
}
