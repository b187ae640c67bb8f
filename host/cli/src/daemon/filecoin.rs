//! Filecoin's requests and keys, as the engine takes them.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use proofbay_engine::{Assignment, KeyMaterial, KeySource, Reason};
use proofbay_filecoin::{CircuitId, Envelope, Job, KeyFolder, Kind, Request, WitnessPath};
use proofbay_groth16::{CompiledCircuit, Proof, Statement, Verifier, WitnessError};
use proofbay_plugin_api::Priority;

use crate::config::Config;
use crate::{keys, rpc};

pub(super) fn engine_kind(kind: Kind) -> proofbay_engine::Kind {
    let batches = matches!(kind, Kind::PoRep | Kind::Snap);
    proofbay_engine::Kind { name: rpc::kind_name(kind), batches }
}

/// None for a number that the protocol does not have.
pub(super) fn priority(kind: Kind, asked: i32) -> Option<Priority> {
    use rpc::cuzk::Priority as Asked;
    Some(match (Asked::try_from(asked).ok()?, kind) {
        (Asked::Critical, _) | (Asked::Unspecified, Kind::WinningPoSt) => Priority::CRITICAL,
        (Asked::High, _) | (Asked::Unspecified, Kind::WindowPoSt) => Priority::HIGH,
        (Asked::Normal | Asked::Unspecified, _) => Priority::NORMAL,
        (Asked::Low, _) => Priority::LOW,
    })
}

pub(super) struct CircuitKey {
    circuit: CircuitId,
    folder: KeyFolder,
    allow_development: bool,
}

impl CircuitKey {
    pub(super) fn new(circuit: CircuitId, config: &Config) -> Arc<Self> {
        let (folder, allow_development) =
            (KeyFolder::new(&config.params), config.allow_development);
        Arc::new(Self { circuit, folder, allow_development })
    }
}

impl KeySource for CircuitKey {
    fn name(&self) -> String {
        self.circuit.to_string()
    }

    fn kind(&self) -> proofbay_engine::Kind {
        engine_kind(self.circuit.kind)
    }

    fn pinned(&self) -> bool {
        self.circuit.kind == Kind::WinningPoSt
    }

    fn modified(&self) -> Option<SystemTime> {
        // A download can keep the server's time of change, but not the inode's.
        let file = self.folder.params_path(self.circuit).metadata().ok()?;
        Some(
            SystemTime::UNIX_EPOCH
                + Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32),
        )
    }

    fn compile(&self) -> Result<CompiledCircuit, Reason> {
        let Self { circuit, folder, allow_development } = self;
        folder.require(*circuit)?;
        if !allow_development && !folder.is_production(*circuit) {
            // A damaged file is told as damaged.
            folder.verifier(*circuit)?;
            return Err(format!(
                "{:?} is not the key in Filecoin's manifest, so no chain would accept its proofs; fetch the real one, or for tests set srs.allow_development = true",
                folder.vk_path(*circuit)
            )
            .into());
        }
        Ok(circuit.compile(proofbay_filecoin::cache_folder().as_deref())?)
    }

    fn read(&self, compiled: CompiledCircuit) -> Result<(KeyMaterial, Verifier), Reason> {
        Ok(keys::read(&self.folder, self.circuit, compiled, true, &|_, _| ())?)
    }
}

pub(super) struct Decoded {
    job: Job,
    key: Arc<CircuitKey>,
}

impl Decoded {
    pub(super) fn new(request: &Request, config: &Config) -> Result<Self, Reason> {
        let job = Job::new(request, WitnessPath::Native)?;
        let key = CircuitKey::new(job.circuit(), config);
        // A missing SRS shows now, and not after minutes of proving.
        Envelope::new(&job, &key.folder)?;
        Ok(Self { job, key })
    }

    pub(super) fn circuit(&self) -> CircuitId {
        self.job.circuit()
    }
}

impl Assignment for Decoded {
    fn statement(&self) -> &dyn Statement {
        &self.job
    }

    fn key(&self) -> Arc<dyn KeySource> {
        self.key.clone()
    }

    fn witness_bytes(&self) -> Result<u64, WitnessError> {
        self.job.witness_bytes()
    }

    fn pack(&self, proofs: &[Proof], verifier: &Verifier) -> Result<Vec<u8>, Reason> {
        Ok(Envelope::new(&self.job, &self.key.folder)?.pack(proofs, verifier)?)
    }
}
