//! bellman's circuits, on both of the engines that it is used with.

use bellman::{Circuit, ConstraintSystem, Index, SynthesisError, Variable, groth16};
use bls12_381::{Bls12, Scalar};
use proofbay_peers::mimc::Mimc;
use proofbay_prover::bellman::{compile, prove};
use proofbay_prover::{CircuitKey, Error, Prover};
use tempfile::NamedTempFile;

const BLANK: Mimc = Mimc::blank(5);

fn setup(prover: &Prover) -> (NamedTempFile, CircuitKey, groth16::VerifyingKey<Bls12>) {
    let parameters = groth16::generate_random_parameters(BLANK, &mut rand::thread_rng()).unwrap();
    let file = NamedTempFile::new().unwrap();
    parameters.write(file.as_file()).unwrap();
    let key = prover.load_compiled(&compile::<Scalar>(BLANK).unwrap(), file.path()).unwrap();
    (file, key, parameters.vk)
}

#[test]
fn bellman_accepts_the_proofs_on_either_engine() {
    let prover = Prover::builder().build().unwrap();
    let (file, key, verifying_key) = setup(&prover);
    let circuit = BLANK.with(3);

    let verifying_key = groth16::prepare_verifying_key(&verifying_key);
    let proof = prove(&prover, &key, circuit).unwrap();
    groth16::verify_proof(&verifying_key, &proof, &[circuit.image()]).unwrap();
    groth16::verify_proof(&verifying_key, &proof, &[BLANK.with(4).image()]).unwrap_err();

    let verifying_key = groth16::VerifyingKey::<blstrs::Bls12>::read(file.reopen().unwrap());
    let verifying_key = groth16::prepare_verifying_key(&verifying_key.unwrap());
    let proof = prove(&prover, &key, circuit).unwrap();
    groth16::verify_proof(&verifying_key, &proof, &[circuit.image()]).unwrap();
}

#[test]
fn each_mistake_gets_its_own_error() {
    struct Unallocated;
    impl Circuit<Scalar> for Unallocated {
        fn synthesize<CS: ConstraintSystem<Scalar>>(
            self,
            cs: &mut CS,
        ) -> Result<(), SynthesisError> {
            cs.enforce(|| "", |lc| lc, |lc| lc, |lc| lc + Variable::new_unchecked(Index::Aux(0)));
            Ok(())
        }
    }

    let prover = Prover::builder().build().unwrap();
    let (file, key, _) = setup(&prover);
    let prove = |circuit| prove::<Bls12>(&prover, &key, circuit);
    assert!(matches!(prove(BLANK), Err(Error::Witness(_))));
    assert!(matches!(prove(Mimc::blank(6).with(3)), Err(Error::OtherCircuit)));
    assert!(matches!(
        prove(Mimc { error: 1, ..BLANK.with(3) }),
        Err(Error::Unsatisfied { row: 9 })
    ));

    let longer = compile::<Scalar>(Mimc::blank(6)).unwrap();
    assert!(matches!(prover.load_compiled(&longer, file.path()), Err(Error::Key(_))));
    assert!(matches!(compile::<jubjub::Fr>(BLANK), Err(Error::OtherCurve)));
    let error = compile(Unallocated).err().unwrap().to_string();
    assert!(error.starts_with("row 0 of matrix C uses private variable 0"), "{error}");
}
