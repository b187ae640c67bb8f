//! From a statement to verified proofs, and who is blamed when there are none.

use proofbay_conformance::{Shape, Spec, Synthetic, Values};
use proofbay_engine::{Prepared, ProveError, Rejection};
use proofbay_groth16::{Fr, PackedWitness, Proof, Statement, Verifier, WitnessError};

use crate::keys::Files;

const SPEC: Spec = Spec { rows: 200, blocks: 2, shape: Shape::Short, values: Values::Dense };

/// For each partition, the circuit that gives its witness and the one that gives its inputs.
struct Partitions(Vec<[Synthetic; 2]>);

impl Partitions {
    fn honest() -> Self {
        Self((0..5).map(|seed| [(); 2].map(|()| Synthetic::new(SPEC, 0, seed))).collect())
    }

    fn prove(&self, verifier: Option<Verifier>) -> Result<Vec<Proof>, ProveError> {
        let (key, own_verifier) = Files::ours(&self.0[0][0]).load(&self.0[0][0]);
        let (proofs, timings) =
            Prepared::new(self)?.prove(&key, &verifier.unwrap_or(own_verifier), &|| ())?;
        assert!(timings.phases.iter().any(|(name, _)| name == "msm_h"));
        Ok(proofs)
    }
}

impl Statement for Partitions {
    fn partitions(&self) -> usize {
        self.0.len()
    }

    fn public_inputs(&self, partition: usize) -> Vec<Fr> {
        self.0[partition][1].witness().unwrap().public_inputs()
    }

    fn check(&self, _: usize) -> Result<(), WitnessError> {
        Ok(())
    }

    fn witness(
        &self,
        partition: usize,
        spent: Option<PackedWitness>,
    ) -> Result<PackedWitness, WitnessError> {
        PackedWitness::from_circuit(&self.0[partition][0], spent)
    }
}

#[test]
fn proofs_come_in_order_and_never_twice_the_same() {
    let statement = Partitions::honest();
    let (key, verifier) = Files::ours(&statement.0[0][0]).load(&statement.0[0][0]);
    let [first, second] = [(); 2]
        .map(|()| Prepared::new(&statement).unwrap().prove(&key, &verifier, &|| ()).unwrap().0);
    assert_eq!(first.len(), 5);
    for (k, (first, second)) in first.iter().zip(&second).enumerate() {
        assert!(first.a != second.a && first.b != second.b && first.c != second.c);
        assert!(
            [first, second].iter().all(|proof| verifier.verify(proof, &statement.public_inputs(k)))
        );
    }
}

#[test]
fn stale_inputs_are_the_requests_fault() {
    let mut statement = Partitions::honest();
    statement.0[1][1] = Synthetic::new(SPEC, 0, 99);
    assert!(matches!(statement.prove(None), Err(ProveError::Rejected(1, Rejection::OtherInputs))));
}

#[test]
fn an_unsatisfied_row_is_the_requests_fault() {
    let mut statement = Partitions::honest();
    statement.0[3] = [(); 2].map(|()| Synthetic::new(SPEC, 0, 3).spoiled());
    assert!(matches!(
        statement.prove(None),
        Err(ProveError::Rejected(3, Rejection::Unsatisfied(_)))
    ));
}

#[test]
fn a_sound_witness_leaves_the_backend_or_the_key() {
    let statement = Partitions::honest();
    let (_, of_another_setup) = Files::ours(&statement.0[0][0]).load(&statement.0[0][0]);
    assert!(matches!(
        statement.prove(Some(of_another_setup)),
        Err(ProveError::Rejected(0, Rejection::WrongProof))
    ));
}
