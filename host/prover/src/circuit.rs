//! Proving any circuit, from its matrices, its key and a witness. The adapters for bellperson, bellman
//! and arkworks all call this module.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use proofbay_engine::{BoxError, DecodedRequest, Engine, Failure, JobClass, KeySource};
use proofbay_groth16::{CompiledCircuit, PackedWitness, Proof, Statement, Verifier, WitnessError};
use proofbay_keys::{KeyForm, KeyForms, KeyMaterial, KeyPaths, KeyReader, ReadError, ReadOptions};
use tokio::runtime::Handle;

use crate::{Error, Prover};

const CLASS: JobClass =
    JobClass { batches: true, joins_ready_jobs: true, ..JobClass::new("circuit") };

/// A compiled circuit and its key, from [`Prover::load_compiled`]. Dropping it frees the key.
pub struct CircuitKey {
    source: Arc<ParamsFile>,
    /// The variables that are in no row. Their true points in the L query are at infinity, which a
    /// `.params` file cannot hold, so the prover sets their values to 0.
    unused: Vec<usize>,
    _loaded: Loaded,
}

/// Keeps a key in a prover's engine. Dropping it frees the key.
pub(crate) struct Loaded {
    name: String,
    engine: Engine,
    runtime: Handle,
}

/// Makes a name that no other key has. The path alone is not enough, because it can hold different keys
/// before and after its file is replaced.
pub(crate) fn unique_name(path: &Path) -> String {
    static NEXT_KEY: AtomicU64 = AtomicU64::new(1);
    format!("{path:?} (#{})", NEXT_KEY.fetch_add(1, Ordering::Relaxed))
}

impl Prover {
    pub(crate) fn load_source(
        &self,
        source: Arc<dyn KeySource>,
        class: JobClass,
    ) -> Result<Loaded, Failure> {
        let name = source.name();
        let engine = self.engine.clone();
        self.background.run(async move { engine.preload(source, class).await })?;
        Ok(Loaded {
            name,
            engine: self.engine.clone(),
            runtime: self.background.runtime().handle().clone(),
        })
    }

    /// Loads a circuit's key from a `.params` file, in the format that bellman and bellperson write. If
    /// the key [has been prepared](crate::Builder::prepare_compiled), the prepared file is used instead.
    ///
    /// If the key is evicted to make room for another, its file is read again when needed, and must then
    /// still hold the same key.
    pub fn load_compiled(
        &self,
        circuit: &CompiledCircuit,
        params: impl AsRef<Path>,
    ) -> Result<CircuitKey, Error> {
        let params = params.as_ref();
        let paths = self.builder.key_paths(params)?;
        paths.open_params(circuit)?;
        let files = Arc::new(SameKey { verifying_key: paths.verifying_key_bytes()?, paths });
        let source =
            Arc::new(ParamsFile { name: unique_name(params), files, circuit: circuit.clone() });
        let loaded = self.load_source(source.clone(), CLASS)?;
        Ok(CircuitKey { source, unused: circuit.unused_variables(), _loaded: loaded })
    }

    /// Proves that a witness satisfies the key's circuit.
    ///
    /// Witnesses that several threads submit for one key while the backend is busy are batched into its
    /// next call. A witness never waits for others to arrive.
    pub fn prove_witness(&self, key: &CircuitKey, witness: &PackedWitness) -> Result<Proof, Error> {
        let circuit = &key.source.circuit;
        if !circuit.fits(witness) {
            let counts = |inputs: usize, variables: usize| [inputs - 1, variables - inputs];
            let view = circuit.view();
            return Err(Error::WitnessLength {
                found: counts(witness.inputs(), witness.variables()),
                expected: counts(view.inputs as usize, view.variables as usize),
            });
        }
        let request =
            OneWitness { key: key.source.clone(), witness: witness.with_zeros(&key.unused)? };
        match self.run_job(request, CLASS) {
            Ok((bytes, ..)) => {
                Ok(Proof::read(&bytes[..]).expect("these are the bytes of a proof that verified"))
            }
            Err(failure @ Failure::Rejected(..)) => {
                let row = circuit.first_violation(witness);
                Err(row.map_or(failure.into(), |row| Error::Unsatisfied { row }))
            }
            Err(failure) => Err(failure.into()),
        }
    }

    /// Like [`Self::prove_witness`], for a witness that an adapter synthesised from a circuit. A wrong
    /// length then means that the caller gave another circuit, and the error says so.
    #[cfg(any(feature = "arkworks", feature = "bellman", feature = "bellperson"))]
    pub(crate) fn prove_synthesised(
        &self,
        key: &CircuitKey,
        witness: &PackedWitness,
    ) -> Result<Proof, Error> {
        match self.prove_witness(key, witness) {
            Err(Error::WitnessLength { .. }) => Err(Error::OtherCircuit),
            outcome => outcome,
        }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let engine = self.engine.clone();
        let name = std::mem::take(&mut self.name);
        self.runtime.spawn(async move { engine.unload(&name).await });
    }
}

/// A `.params` file. It begins with its verifying key, and so serves as the `.vk` file too.
struct ParamsFile {
    name: String,
    files: Arc<SameKey>,
    circuit: CompiledCircuit,
}

impl KeySource for ParamsFile {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn files(&self) -> Arc<dyn KeyReader> {
        self.files.clone()
    }

    fn compile(&self) -> Result<CompiledCircuit, BoxError> {
        Ok(self.circuit.clone())
    }
}

/// A key's files, which refuse to be read once they hold a different key than at first. The caller
/// verifies with the original verifying key, so proofs under a new key would be useless.
struct SameKey {
    paths: KeyPaths,
    verifying_key: Vec<u8>,
}

impl KeyReader for SameKey {
    /// Reports no time, so that a change to the files never makes the engine read the key again.
    fn modified(&self) -> Option<SystemTime> {
        None
    }

    fn form_for(&self, forms: KeyForms) -> KeyForm {
        self.paths.form_for(forms)
    }

    fn check_for(&self, forms: KeyForms) -> Result<(), ReadError> {
        self.paths.check_for(forms)
    }

    fn read(
        &self,
        circuit: CompiledCircuit,
        options: ReadOptions<'_>,
    ) -> Result<(KeyMaterial, Verifier), ReadError> {
        let key = self.paths.read(circuit, options)?;
        if self.paths.verifying_key_bytes()? != self.verifying_key {
            let path = &self.paths.params;
            return Err(ReadError::Other(
                format!("{path:?} now holds another key; load it again to use that").into(),
            ));
        }
        Ok(key)
    }
}

/// A witness that has been made already, and its key.
struct OneWitness {
    key: Arc<ParamsFile>,
    witness: PackedWitness,
}

impl DecodedRequest for OneWitness {
    fn statement(&self) -> &dyn Statement {
        &self.witness
    }

    fn key(&self) -> Arc<dyn KeySource> {
        self.key.clone()
    }

    fn witness_bytes(&self) -> Result<u64, WitnessError> {
        Ok(self.witness.buffer().size())
    }

    fn pack(&self, proofs: &[Proof], _: &Verifier) -> Result<Vec<u8>, BoxError> {
        let mut bytes = Vec::new();
        proofs[0].write(&mut bytes)?;
        Ok(bytes)
    }
}
