//! From a statement to verified proofs, and the cause that is reported when a proof fails.

use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use proofbay_conformance::{Shape, Spec, Synthetic, Values};
use proofbay_engine::{
    BackendChoice, BoxError, DecodedRequest, Engine, EngineSettings, Failure, JobClass, KeySource,
    Rejection,
};
use proofbay_groth16::{
    CompiledCircuit, Fr, PROOF_BYTES, PackedWitness, Proof, Statement, Verifier, WitnessError,
};
use proofbay_keys::KeyPaths;
use proofbay_keys::KeyReader;

use crate::keys::Files;

const SPEC: Spec = Spec { rows: 200, blocks: 2, shape: Shape::Short, values: Values::Dense };
const CLASS: JobClass = JobClass { batches: true, ..JobClass::new("synthetic") };

struct Partitions {
    /// For each partition, the circuit that gives its witness and the one that gives its inputs.
    circuits: Vec<[Synthetic; 2]>,
    key: Arc<Key>,
}

struct Key {
    files: Files,
    compilations: AtomicUsize,
}

fn circuit(seed: u64) -> Synthetic {
    Synthetic::new(SPEC, 0, seed)
}

impl Partitions {
    fn valid() -> Self {
        let key = Key { files: Files::ours(&circuit(0)), compilations: 0.into() };
        let circuits = (0..5).map(|seed| [circuit(seed), circuit(seed)]).collect();
        Self { circuits, key: Arc::new(key) }
    }

    fn prove(self) -> Result<Vec<Proof>, Failure> {
        let mut choice = BackendChoice::default();
        choice.in_process = Some(crate::cpu().library().clone());
        let key = self.key.clone();
        let bytes = tokio::runtime::Runtime::new().unwrap().block_on(async {
            let engine = Engine::start(EngineSettings::default(), 0, choice).await?;
            let job = engine.accept("".into(), CLASS)?;
            engine.prove(job, || Ok(Arc::new(self))).await
        })?;
        assert_eq!(key.compilations.swap(0, Ordering::Relaxed), 1);
        Ok(bytes.chunks(PROOF_BYTES).map(|bytes| Proof::read(bytes).unwrap()).collect())
    }
}

impl KeySource for Key {
    fn name(&self) -> String {
        CLASS.kind.name.into()
    }

    fn files(&self) -> Arc<dyn KeyReader> {
        Arc::new(KeyPaths::of_params(&self.files.params))
    }

    fn compile(&self) -> Result<CompiledCircuit, BoxError> {
        self.compilations.fetch_add(1, Ordering::Relaxed);
        Ok(circuit(0).compile()?)
    }
}

impl Statement for Partitions {
    fn partitions(&self) -> usize {
        self.circuits.len()
    }

    fn public_inputs(&self, partition: usize) -> Vec<Fr> {
        self.circuits[partition][1].witness().unwrap().public_inputs()
    }

    fn check(&self, _: usize) -> Result<(), WitnessError> {
        Ok(())
    }

    fn witness(
        &self,
        partition: usize,
        recycled: Option<PackedWitness>,
    ) -> Result<PackedWitness, WitnessError> {
        PackedWitness::from_circuit(&self.circuits[partition][0], recycled)
    }
}

impl DecodedRequest for Partitions {
    fn statement(&self) -> &dyn Statement {
        self
    }

    fn key(&self) -> Arc<dyn KeySource> {
        self.key.clone()
    }

    fn witness_bytes(&self) -> Result<u64, WitnessError> {
        Ok(1)
    }

    fn pack(&self, proofs: &[Proof], _: &Verifier) -> Result<Vec<u8>, BoxError> {
        let mut bytes = Vec::new();
        proofs.iter().try_for_each(|proof| proof.write(&mut bytes))?;
        Ok(bytes)
    }
}

#[test]
fn proofs_come_in_order_and_never_twice_the_same() {
    let statement = Partitions::valid();
    let verifier = statement.key.files.verifier();
    let inputs: Vec<_> = (0..5).map(|k| statement.public_inputs(k)).collect();
    let again = Partitions { key: statement.key.clone(), ..Partitions::valid() };
    let first = statement.prove().unwrap();
    let second = again.prove().unwrap();
    assert_eq!((first.len(), second.len()), (5, 5));
    for ((first, second), inputs) in first.iter().zip(&second).zip(inputs) {
        assert!(first.a != second.a && first.b != second.b && first.c != second.c);
        assert!([first, second].iter().all(|proof| verifier.verify(proof, &inputs)));
    }
}

#[test]
fn stale_inputs_are_the_requests_fault() {
    let mut statement = Partitions::valid();
    statement.circuits[1][1] = circuit(99);
    let failure = statement.prove().unwrap_err();
    assert_eq!(failure.to_string(), format!("partition 1: {}", Rejection::OtherInputs));
}

#[test]
fn an_unsatisfied_row_is_the_requests_fault() {
    let mut statement = Partitions::valid();
    statement.circuits[3] = [(); 2].map(|()| circuit(3).spoiled());
    let witness = statement.witness(3, None).unwrap();
    let row = circuit(0).compile().unwrap().first_violation(&witness).unwrap();
    let failure = statement.prove().unwrap_err();
    assert_eq!(failure.to_string(), format!("partition 3: {}", Rejection::Unsatisfied(row)));
}

#[test]
fn a_wrong_proof_of_a_valid_witness_is_the_backends_or_the_keys_fault() {
    // Overwrite the verifying key at the start of the `.params` with one from another setup, so that no
    // proof verifies.
    let statement = Partitions::valid();
    let other_vk = std::fs::read(&Files::ours(&circuit(0)).vk).unwrap();
    let params = std::fs::File::options().write(true).open(&statement.key.files.params).unwrap();
    params.write_all_at(&other_vk, 0).unwrap();
    let failure = statement.prove().unwrap_err();
    let Failure::Attempts { trouble, .. } = failure else { panic!("{failure}") };
    assert_eq!(trouble, Rejection::WrongProof.to_string());
}
