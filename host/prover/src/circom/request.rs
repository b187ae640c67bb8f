//! A circom key and a witness, in the form that the engine accepts.

use std::sync::Arc;

use proofbay_circom::{Diagnosis, Key, ProofFile, PublicFile};
use proofbay_engine::{BoxError, DecodedRequest, JobClass, KeySource, Rejection};
use proofbay_groth16::{
    CompiledCircuit, Fr, PROOF_BYTES, PackedWitness, Proof, Statement, Verifier, WitnessError,
};
use proofbay_keys::KeyReader;

use crate::Error;

/// How a circom job is scheduled: at normal priority, in a batch with the others that are ready.
pub const CLASS: JobClass =
    JobClass { batches: true, joins_ready_jobs: true, ..JobClass::new("circom") };

/// The message for a proof that does not verify although its witness satisfies the `.r1cs`. Even then no
/// device is blamed, because nothing shows that the key was made from that `.r1cs`.
/// If the backend is a canary, it is rolled back.
pub const UNEXPLAINED: &str = "the proof does not verify, although its witness satisfies the .r1cs; check that the key was made from that .r1cs, and then try another backend";

/// A key under the name that the engine knows it by.
pub struct CircomSource {
    name: String,
    key: Arc<Key>,
}

impl CircomSource {
    /// `name` must be unique: no other key may ever have it in the same engine.
    pub fn new(name: String, key: Arc<Key>) -> Self {
        Self { name, key }
    }

    /// The key's files.
    pub fn key(&self) -> &Arc<Key> {
        &self.key
    }
}

impl KeySource for CircomSource {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn files(&self) -> Arc<dyn KeyReader> {
        self.key.clone()
    }

    fn compile(&self) -> Result<CompiledCircuit, BoxError> {
        Ok(self.key.compile()?)
    }
}

/// A witness, and the key that it is proved under. Read the job's result with [`unpack`].
pub struct CircomRequest {
    source: Arc<CircomSource>,
    witness: PackedWitness,
}

impl CircomRequest {
    /// Fails if the witness has other sizes than the key's circuit. The backend would refuse such a
    /// witness, and that would fail the other witnesses in its batch too.
    pub fn new(source: Arc<CircomSource>, witness: PackedWitness) -> Result<Self, Error> {
        let counts = |inputs: usize, wires: usize| [inputs - 1, wires - inputs];
        let found = counts(witness.inputs(), witness.variables());
        let expected = counts(1 + source.key.public_signals(), source.key.wires());
        if found != expected {
            return Err(Error::WitnessLength { found, expected });
        }
        Ok(Self { source, witness })
    }
}

impl DecodedRequest for CircomRequest {
    fn statement(&self) -> &dyn Statement {
        &self.witness
    }

    fn key(&self) -> Arc<dyn KeySource> {
        self.source.clone()
    }

    fn witness_bytes(&self) -> Result<u64, WitnessError> {
        Ok(self.witness.buffer().size())
    }

    fn diagnose(&self, circuit: &CompiledCircuit, witness: &PackedWitness) -> Rejection {
        match self.source.key.diagnose(circuit, witness) {
            Diagnosis::Sound => Rejection::Unexplained(UNEXPLAINED.into()),
            Diagnosis::Unsatisfied(constraint) => Rejection::Refused(format!(
                "the witness does not satisfy constraint {constraint} of the circuit, counted from 0; make it again with this circuit's own generator, or check that the .r1cs, and the one that the key was prepared with, is the key's own"
            )),
            Diagnosis::Unknown => Rejection::Refused(
                "the witness does not satisfy the key's circuit, since its proof does not verify; give the circuit's .r1cs too, which names the failing constraint, or shows that the key or the backend is at fault".into()
            ),
        }
    }

    fn pack(&self, proofs: &[Proof], _: &Verifier) -> Result<Vec<u8>, BoxError> {
        Ok(pack(&proofs[0], &self.witness.public_inputs()))
    }
}

/// A circom job's result: the compressed proof, and each public signal in 32 little-endian bytes.
pub fn pack(proof: &Proof, public: &[Fr]) -> Vec<u8> {
    let mut bytes = Vec::new();
    proof.write(&mut bytes).expect("a vector takes any bytes");
    bytes.extend(public.iter().flat_map(Fr::to_bytes_le));
    bytes
}

/// The inverse of [`pack`].
pub fn unpack(bytes: &[u8]) -> Option<(ProofFile, PublicFile)> {
    let (proof, signals) = bytes.split_at_checked(PROOF_BYTES)?;
    let signals =
        signals.as_chunks().0.iter().map(|signal| Fr::from_bytes_le(signal).into_option());
    Some((ProofFile(Proof::read(proof).ok()?), PublicFile(signals.collect::<Option<_>>()?)))
}
