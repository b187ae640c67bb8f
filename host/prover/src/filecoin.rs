//! Filecoin's requests and keys in the form that the engine accepts, and the verification of their
//! proofs.

mod make_keys;
mod prove;

use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};

use proofbay_engine::{BoxError, DecodedRequest, JobClass, KeySource};
use proofbay_filecoin::{CircuitId, Envelope, Job, KeyFolder, Kind};
use proofbay_groth16::{CompileError, CompiledCircuit, Proof, Statement, Verifier, WitnessError};
use proofbay_keys::KeyReader;
use proofbay_keys::{KeyError, expect_inputs};
use proofbay_plugin_api::Priority;

pub(crate) use self::make_keys::Choices;
pub use self::prove::FilecoinProof;
pub(crate) use self::prove::Keys;
use crate::Error;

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
/// A development key is accepted, with a warning in the log, only if the folder
/// [was named explicitly](KeyFolder::is_named).
pub fn verify(job: &Job, proof: &[u8], keys: &KeyFolder) -> Result<(), Error> {
    refuse_unasked_development_key(keys, job.circuit())?;
    let verifier = keys.verifier(job.circuit())?;
    expect_inputs(&verifier, job.public_inputs(0).len())
        .map_err(|damage| damage.in_file(&keys.vk_path(job.circuit())))?;
    Envelope::new(job, keys)?.verify(proof, &verifier)?;
    if !keys.is_production(job.circuit()) {
        warn_of_development_key(keys, job.circuit());
    }
    Ok(())
}

/// Fails if the machine's default key folder has a development key for `circuit`. A missing or damaged
/// key passes here, so that whatever reads the key reports that cause.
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
    let name = match kind {
        Kind::PoRep => "porep-c2",
        Kind::Snap => "snap-update",
        Kind::WindowPoSt => "window-post",
        Kind::WinningPoSt => "winning-post",
    };
    proofbay_engine::Kind { name }
}

/// How a job of this kind is scheduled at a priority that its client has chosen.
pub fn job_class(kind: Kind, priority: Priority) -> JobClass {
    // The protocol has no field for a deadline, so a client signals one by asking for a high priority.
    let has_deadline = priority >= Priority::HIGH;
    // Only a WinningPoSt is small enough for its key to stay loaded, and for the CPU to prove it in time.
    let is_winning = kind == Kind::WinningPoSt;
    JobClass {
        kind: engine_kind(kind),
        priority,
        has_deadline,
        batches: matches!(kind, Kind::PoRep | Kind::Snap),
        is_backed_up: is_winning && has_deadline,
        joins_ready_jobs: false,
        keeps_key: is_winning,
    }
}

/// How a job of this kind is scheduled at its [usual priority](usual_priority).
pub fn usual_class(kind: Kind) -> JobClass {
    job_class(kind, usual_priority(kind))
}

/// The priority that follows from a kind's deadline.
pub fn usual_priority(kind: Kind) -> Priority {
    match kind {
        Kind::PoRep | Kind::Snap => Priority::NORMAL,
        Kind::WindowPoSt => Priority::HIGH,
        Kind::WinningPoSt => Priority::CRITICAL,
    }
}

/// Where keys come from, and which keys are refused. Two policies are equal if they have the same folder,
/// the same manifest contents and the same `require_production`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyPolicy {
    /// The folder, with the [manifest](KeyFolder::with_manifest) that its files are checked against.
    pub folder: KeyFolder,
    /// Whether to refuse a key that is not the one in that manifest.
    pub require_production: bool,
}

impl KeyPolicy {
    /// The default policy. It accepts any key from a folder that was named explicitly, but only
    /// production keys from the machine's default folder.
    pub fn new(folder: KeyFolder) -> Self {
        Self { require_production: !folder.is_named(), folder }
    }

    /// Fails if a circuit's files cannot be opened, or its key is refused. This reads only the `.vk`.
    pub fn check(&self, circuit: CircuitId) -> Result<(), BoxError> {
        self.folder.paths(circuit).require()?;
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
    /// The folder's key for the circuit, under the default policy of [`KeyPolicy::new`].
    pub fn new(circuit: CircuitId, folder: &KeyFolder) -> Self {
        Self::following(circuit, Arc::new(KeyPolicy::new(folder.clone()).into()))
    }

    /// A key that follows a shared `policy`, which is consulted each time the key is read. After changing
    /// the policy, call [`Engine::forget_keys`](proofbay_engine::Engine::forget_keys).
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

    fn files(&self) -> Arc<dyn KeyReader> {
        Arc::new(self.policy().folder.paths(self.circuit))
    }

    fn compile(&self) -> Result<CompiledCircuit, BoxError> {
        self.policy().check(self.circuit)?;
        Ok(compile(self.circuit)?)
    }

    fn prepare_command(&self) -> Option<String> {
        let circuit = self.circuit;
        circuit
            .is_worth_preparing()
            .then(|| format!("proofbay params prepare {circuit} --backend cuda"))
    }
}

/// A decoded request, and the key that it is proved under.
pub struct FilecoinRequest {
    job: Job,
    key: Arc<FilecoinKey>,
}

impl FilecoinRequest {
    /// Pairs a job with its key. No file is read yet.
    pub fn new(job: Job, key: FilecoinKey) -> Self {
        Self { job, key: Arc::new(key) }
    }

    /// For an aggregate proof this reads the SRS, which the key's folder then caches.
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
