//! arkworks's circuits.

use ark_bls12_381::{Bls12_381, Fr};
use ark_groth16::{Groth16, ProvingKey, prepare_verifying_key};
use ark_relations::gr1cs::predicate::PredicateConstraintSystem;
use ark_relations::gr1cs::predicate::polynomial_constraint::SR1CS_PREDICATE_LABEL;
use ark_relations::gr1cs::{self, ConstraintSynthesizer, ConstraintSystemRef, Variable};
use ark_relations::lc;
use proofbay_peers::mimc::Mimc;
use proofbay_peers::sapling::read_forms;
use proofbay_prover::arkworks::{WriteKeyError, compile, prove, write_key};
use proofbay_prover::{Error, KeyForm, Prover};

type Ark = Groth16<Bls12_381>;

/// Any of the test's circuits, as one type, so that arkworks's setup is compiled once.
#[derive(Clone, Copy)]
struct Circuit<'a>(&'a dyn Fn(ConstraintSystemRef<Fr>) -> gr1cs::Result<()>);

impl ConstraintSynthesizer<Fr> for Circuit<'_> {
    fn generate_constraints(self, cs: ConstraintSystemRef<Fr>) -> gr1cs::Result<()> {
        self.0(cs)
    }
}

fn setup(circuit: Circuit<'_>) -> ProvingKey<Bls12_381> {
    Ark::generate_random_parameters_with_reduction(circuit, &mut rand::thread_rng()).unwrap()
}

fn is_accepted_under_every_form_of_key(circuit: Circuit<'_>, inputs: &[Fr]) {
    let folder = tempfile::tempdir().unwrap();
    let params = folder.path().join("circuit.params");
    let proving_key = setup(circuit);
    let verifying_key = prepare_verifying_key(&proving_key.vk);
    let compiled = compile(circuit).unwrap();
    write_key(&compiled, &proving_key, &params).unwrap();

    let prover = Prover::builder().build().unwrap();
    let forms = read_forms(&prover);
    for form in [KeyForm::Params, KeyForm::Prepared, KeyForm::Derived] {
        Prover::builder().prepare_compiled(&compiled, &params, form, &|_, _| ()).unwrap();
        let key = prover.load_compiled(&compiled, &params).unwrap();
        let proof = prove(&prover, &key, circuit).unwrap();
        assert_eq!(forms.try_iter().collect::<Vec<_>>(), [form]);
        assert!(Ark::verify_proof(&verifying_key, &proof, inputs).unwrap());
        let others: Vec<_> = inputs.iter().map(|input| *input + Fr::from(1)).collect();
        assert!(!Ark::verify_proof(&verifying_key, &proof, &others).unwrap());
    }
}

#[test]
fn the_domain_is_the_same_on_both_sides_of_a_power_of_two() {
    // Counting the inputs' rows, these circuits have 4, 12, 16 and 18 rows. 12 is included because
    // arkworks also supports domains of 3·2ⁿ rows.
    for rounds in [1, 5, 7, 8] {
        let mimc = Mimc::blank(rounds).with(3);
        let circuit = |cs| mimc.generate_constraints(cs);
        is_accepted_under_every_form_of_key(Circuit(&circuit), &[mimc.image()]);
    }
}

#[test]
fn unused_variables_cancelling_terms_and_symbolic_sums_are_proved() {
    let circuit = |cs: ConstraintSystemRef<Fr>| {
        let private = |value: u64| cs.new_witness_variable(|| Ok(value.into()));
        let [_unused, cancelled, x, _unused_bit] =
            [private(9)?, private(8)?, private(3)?, private(1)?];
        let _unused_input = cs.new_input_variable(|| Ok(77.into()))?;
        let square = cs.new_input_variable(|| Ok(16.into()))?;
        let sum = cs.new_lc(|| lc!() + x + Variable::One + cancelled)?;
        let factor = || lc!() + sum - cancelled + Variable::Zero;
        cs.enforce_r1cs_constraint(factor, factor, || lc!() + square)
    };
    is_accepted_under_every_form_of_key(Circuit(&circuit), &[77.into(), 16.into()]);
}

#[test]
fn each_mistake_gets_its_own_error() {
    let folder = tempfile::tempdir().unwrap();
    let params = folder.path().join("circuit.params");
    let blank = Mimc::blank(5);
    let compiled = compile(blank).unwrap();
    let proving_key = setup(Circuit(&|cs| blank.generate_constraints(cs)));

    let longer = write_key(&compile(Mimc::blank(6)).unwrap(), &proving_key, &params);
    assert!(matches!(longer, Err(Error::WriteKey(WriteKeyError::Count { query: "l_query", .. }))));
    let mut other_key = proving_key.clone();
    other_key.b_g2_query[0] = Default::default();
    let other = write_key(&compiled, &other_key, &params);
    assert!(matches!(other, Err(Error::WriteKey(WriteKeyError::Density { index: 0, .. }))));
    assert!(!params.exists());
    std::fs::write(&params, "notes").unwrap();
    assert!(write_key(&compiled, &proving_key, &params).is_err());
    std::fs::remove_file(&params).unwrap();

    write_key(&compiled, &proving_key, &params).unwrap();
    write_key(&compiled, &proving_key, &params).unwrap();
    let prover = Prover::builder().build().unwrap();
    let key = prover.load_compiled(&compiled, &params).unwrap();
    let prove = |circuit| prove(&prover, &key, circuit);
    assert!(matches!(prove(blank), Err(Error::Witness(_))));
    assert!(matches!(prove(Mimc::blank(6).with(3)), Err(Error::OtherCircuit)));
    assert!(matches!(
        prove(Mimc { error: 1, ..blank.with(3) }),
        Err(Error::Unsatisfied { row: 9 })
    ));

    let squares = |cs: ConstraintSystemRef<Fr>| {
        cs.register_predicate(
            SR1CS_PREDICATE_LABEL,
            PredicateConstraintSystem::new_sr1cs_predicate()?,
        )?;
        cs.enforce_sr1cs_constraint(|| lc!() + Variable::One, || lc!() + Variable::One)
    };
    let error = compile(Circuit(&squares)).err().unwrap().to_string();
    assert!(error.contains("Groth16 proves only R1CS"), "{error}");
}
