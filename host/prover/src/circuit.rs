//! Proving any bellperson circuit.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bellperson::Circuit;
use proofbay_engine::{BoxError, DecodedRequest, Engine, JobClass, KeySource};
use proofbay_groth16::{
    CompiledCircuit, Fr, PackedWitness, Proof, Statement, Verifier, WitnessError,
};
use proofbay_keys::{KeyDamage, KeyFile, KeyPaths};
use tokio::runtime::Handle;

use crate::{Error, Prover};

const CLASS: JobClass = JobClass::new("circuit");

/// A compiled circuit and its key, from [`Prover::load_key`]. Dropping it frees the key.
pub struct CircuitKey {
    source: Arc<ParamsFile>,
    engine: Engine,
    runtime: Handle,
}

impl Prover {
    /// Compiles a circuit, and loads the key that bellperson's `Parameters::write` wrote for it.
    ///
    /// The circuit's values are not asked for, so it can be the blank one that the key was made from.
    /// If the key is evicted to make room for another, the file is read again.
    pub fn load_key(
        &self,
        circuit: impl Circuit<Fr>,
        params: impl AsRef<Path>,
    ) -> Result<CircuitKey, Error> {
        /// Two keys may have one path, before and after its file is replaced.
        static NEXT_KEY: AtomicU64 = AtomicU64::new(1);

        let params = params.as_ref();
        let path =
            std::path::absolute(params).map_err(|error| KeyDamage::from(error).in_file(params))?;
        let circuit = CompiledCircuit::compile(circuit)?;
        KeyFile::open(&path, &path, &circuit)?;
        let name = format!("{params:?} (#{})", NEXT_KEY.fetch_add(1, Ordering::Relaxed));
        let source = Arc::new(ParamsFile { name, path, circuit });

        let engine = self.engine.clone();
        let preloaded = source.clone();
        self.background.run(async move { engine.preload(preloaded, CLASS).await })?;
        let runtime = self.background.runtime().handle().clone();
        Ok(CircuitKey { source, engine: self.engine.clone(), runtime })
    }

    /// Proves a circuit with its values. It is synthesised on the calling thread.
    pub fn prove_circuit(
        &self,
        key: &CircuitKey,
        circuit: impl Circuit<Fr>,
    ) -> Result<Proof, Error> {
        let witness = PackedWitness::from_circuit(circuit, None)?;
        if !key.source.circuit.fits(&witness) {
            return Err(Error::OtherCircuit);
        }
        let request = OneWitness { key: key.source.clone(), witness };
        let (bytes, ..) = self.run_job(request, CLASS)?;
        Ok(Proof::read(&bytes[..]).expect("these are the bytes of a proof that verified"))
    }
}

impl Drop for CircuitKey {
    fn drop(&mut self) {
        let engine = self.engine.clone();
        let name = self.source.name();
        self.runtime.spawn(async move { engine.unload(&name).await });
    }
}

/// A `.params` file. It begins with its verifying key, and so serves as the `.vk` file too.
struct ParamsFile {
    name: String,
    path: PathBuf,
    circuit: CompiledCircuit,
}

impl KeySource for ParamsFile {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn paths(&self) -> KeyPaths {
        KeyPaths::of_params(&self.path)
    }

    fn compile(&self) -> Result<CompiledCircuit, BoxError> {
        Ok(self.circuit.clone())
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
