//! Circuits that are not Filecoin's, under keys that bellperson makes, with its verifier as judge.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use bellperson::groth16::{self, PreparedVerifyingKey};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::Bls12;
use parking_lot::Mutex;
use proofbay_prover::Variable::{Input, Private};
use proofbay_prover::{
    CompiledCircuit, Error, Event, Fr, KeyForm, Matrices, PackedWitness, Phase, Prover,
};
use tempfile::NamedTempFile;

/// A circuit whose public input is the secret, squared `count` times.
#[derive(Clone, Copy)]
struct Squarings {
    count: usize,
    secret: Option<u64>,
    /// A value that is added to the public input. Anything but 0 makes the last row false.
    error: u64,
}

const BLANK: Squarings = Squarings { count: 3, secret: None, error: 0 };

impl Circuit<Fr> for Squarings {
    fn synthesize<CS: ConstraintSystem<Fr>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let known = |value: Option<Fr>| value.ok_or(SynthesisError::AssignmentMissing);
        let mut value = self.secret.map(Fr::from);
        let mut x = cs.alloc(|| "", || known(value))?;
        for step in 1..=self.count {
            value = value.map(|value| value * value);
            let square = match step == self.count {
                true => cs.alloc_input(|| "", || Ok(known(value)? + Fr::from(self.error)))?,
                false => cs.alloc(|| "", || known(value))?,
            };
            cs.enforce(|| "", |lc| lc + x, |lc| lc + x, |lc| lc + square);
            x = square;
        }
        Ok(())
    }
}

fn setup(circuit: Squarings) -> (NamedTempFile, PreparedVerifyingKey<Bls12>) {
    let parameters = groth16::generate_random_parameters(circuit, &mut rand::thread_rng()).unwrap();
    let file = NamedTempFile::new().unwrap();
    parameters.write(file.as_file()).unwrap();
    (file, groth16::prepare_verifying_key(&parameters.vk))
}

/// The rows of [`BLANK`], written by hand.
fn matrices() -> CompiledCircuit {
    let mut matrices = Matrices::default();
    let chain = [Private(0), Private(1), Private(2), Input(0)].map(|x| [(x, Fr::from(1))]);
    chain.windows(2).for_each(|pair| matrices.push_row(pair[0], pair[0], pair[1]));
    matrices.compile(1, 3).unwrap()
}

fn witness(inputs: &[u64], privates: &[u64]) -> PackedWitness {
    let [inputs, privates] = [inputs, privates].map(|values| values.iter().copied().map(Fr::from));
    PackedWitness::from_values(inputs, privates).unwrap()
}

#[test]
fn plain_matrices_are_proved_under_each_form_of_key() {
    let (file, verifying_key) = setup(BLANK);
    let folder = tempfile::tempdir().unwrap();
    let builder = Prover::builder().prepared(folder.path());
    let prover = builder.build().unwrap();
    let (sender, forms) = mpsc::channel();
    prover.subscribe(move |event| {
        if let Event::KeyRead { form, .. } = event {
            sender.send(*form).unwrap();
        }
    });
    let prepare =
        |form| builder.prepare_compiled(&matrices(), file.path(), form, &|_, _| ()).unwrap();
    let witness = witness(&[256], &[2, 4, 16]);
    for form in [KeyForm::Params, KeyForm::Prepared, KeyForm::Derived] {
        assert_eq!(prepare(form), (form, form != KeyForm::Params));
        let key = prover.load_compiled(&matrices(), file.path()).unwrap();
        let proof = prover.prove_witness(&key, &witness).unwrap();
        assert!(groth16::verify_proof(&verifying_key, &proof, &[Fr::from(256)]).unwrap());
        assert_eq!(forms.try_iter().collect::<Vec<_>>(), [form]);
    }
    assert_eq!(prepare(KeyForm::Prepared), (KeyForm::Derived, false));
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_bad_witness_is_told_its_length_or_its_first_false_row() {
    let (file, _) = setup(BLANK);
    let prover = Prover::builder().build().unwrap();
    let key = prover.load_compiled(&matrices(), file.path()).unwrap();
    let prove = |inputs, privates| prover.prove_witness(&key, &witness(inputs, privates));
    assert!(matches!(prove(&[256], &[2, 4, 17]), Err(Error::Unsatisfied { row: 1 })));
    assert!(matches!(
        prove(&[1, 256], &[2, 4]),
        Err(Error::WitnessLength { found: [2, 2], expected: [1, 3] })
    ));
}

#[test]
fn threads_share_a_call_and_a_false_witness_fails_alone() {
    const THREADS: u64 = 12;
    let (file, verifying_key) = setup(BLANK);
    let prover = Prover::builder().build().unwrap();
    let key = prover.load_key(BLANK, file.path()).unwrap();

    // The first call does not end before the engine has every thread's witness.
    let (sender, witnesses) = mpsc::channel();
    let witnesses = Mutex::new(witnesses);
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    prover.subscribe(move |event| match event {
        Event::Phase(event) if event.phase == Phase::Witness => sender.send(()).unwrap(),
        Event::Phase(event)
            if event.phase == Phase::Call && counter.fetch_add(1, Ordering::Relaxed) == 0 =>
        {
            let wait = || witnesses.lock().iter().take(THREADS as usize).for_each(drop);
            tokio::task::block_in_place(wait);
        }
        _ => {}
    });
    let proves = |secret: u64| {
        let circuit = Squarings { secret: Some(secret), error: (secret == 5).into(), ..BLANK };
        match prover.prove_circuit(&key, circuit) {
            Err(Error::Unsatisfied { row: 2 }) if secret == 5 => {}
            proof => {
                let input = Fr::from(secret.pow(8) + circuit.error);
                assert!(groth16::verify_proof(&verifying_key, &proof.unwrap(), &[input]).unwrap());
            }
        }
    };
    std::thread::scope(|scope| {
        (0..THREADS).for_each(|secret| drop(scope.spawn(move || proves(secret))))
    });
    assert!(calls.load(Ordering::Relaxed) < THREADS as usize);
}

#[test]
fn threads_share_a_prover_and_each_gets_its_proof_even_if_a_subscriber_panics() {
    let (file, verifying_key) = setup(BLANK);
    let prover = Prover::builder().backend("cpu").build().unwrap();
    prover
        .subscribe(|event| assert!(!matches!(event, Event::PartitionProved { .. }), "on purpose"));
    let key = prover.load_key(BLANK, file.path()).unwrap();
    // With a secret of 0 every private value is 0, and so C is at infinity until it is re-randomised.
    let proves = |secret: u64| {
        let circuit = Squarings { secret: Some(secret), ..BLANK };
        let proof = prover.prove_circuit(&key, circuit).unwrap();
        let verifies = |input| groth16::verify_proof(&verifying_key, &proof, &[Fr::from(input)]);
        assert!(verifies(secret.pow(8)).unwrap() && !verifies(secret.pow(8) + 1).unwrap());
    };
    std::thread::scope(|scope| (0..8).for_each(|secret| drop(scope.spawn(move || proves(secret)))));
}

#[test]
fn each_mistake_gets_its_own_error_and_the_prover_goes_on() {
    let (file, _) = setup(BLANK);
    let prover = Prover::builder().build().unwrap();
    let longer = Squarings { count: 9, secret: Some(2), error: 0 };
    assert!(matches!(prover.load_key(longer, file.path()), Err(Error::Key(_))));
    assert!(matches!(prover.load_key(BLANK, "absent.params"), Err(Error::Key(_))));

    let key = prover.load_key(BLANK, file.path()).unwrap();
    assert!(matches!(prover.prove_circuit(&key, BLANK), Err(Error::Witness(_))));
    assert!(matches!(prover.prove_circuit(&key, longer), Err(Error::OtherCircuit)));
    let false_claim = prover.prove_circuit(&key, Squarings { secret: Some(2), error: 1, ..BLANK });
    assert!(false_claim.unwrap_err().to_string().contains("does not satisfy row 2"));
    prover.prove_circuit(&key, Squarings { secret: Some(2), ..BLANK }).unwrap();

    assert!(matches!(Prover::builder().backend("absent").build(), Err(Error::Load(_))));
    assert!(matches!(Prover::builder().option("flavour", "mint").build(), Err(Error::Option(_))));
    let no_device = Prover::builder().device(7).build().err().unwrap();
    assert!(no_device.to_string().contains(r#"no device "7""#), "{no_device}");
}

#[test]
fn keys_that_do_not_fit_together_are_read_again() {
    let files = [(); 2].map(|()| setup(BLANK).0);
    let prover = Prover::builder().memory_budget(100_000).build().unwrap();
    let reads = Arc::new(AtomicUsize::new(0));
    let counter = reads.clone();
    prover.subscribe(move |event| {
        counter.fetch_add(matches!(event, Event::KeyRead { .. }).into(), Ordering::Relaxed);
    });
    let keys = files.each_ref().map(|file| prover.load_key(BLANK, file.path()).unwrap());
    for (key, expected_reads) in [(1, 2), (0, 3), (0, 3), (1, 4)] {
        prover.prove_circuit(&keys[key], Squarings { secret: Some(3), ..BLANK }).unwrap();
        assert_eq!(reads.load(Ordering::Relaxed), expected_reads);
    }
}

#[test]
fn it_can_be_used_and_dropped_inside_an_async_runtime() {
    let (file, _) = setup(BLANK);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let prover = Prover::builder().build().unwrap();
        let key = prover.load_key(BLANK, file.path()).unwrap();
        prover.prove_circuit(&key, Squarings { secret: Some(3), ..BLANK }).unwrap();
        // The key may outlive its prover.
        drop(prover);
    });
}

#[test]
fn a_loaded_key_stays_the_same_when_its_file_is_replaced() {
    let (file, verifying_key) = setup(BLANK);
    let prover = Prover::builder().build().unwrap();
    let key = prover.load_key(BLANK, file.path()).unwrap();
    std::fs::rename(setup(BLANK).0.path(), file.path()).unwrap();
    let proof = prover.prove_circuit(&key, Squarings { secret: Some(2), ..BLANK }).unwrap();
    assert!(groth16::verify_proof(&verifying_key, &proof, &[Fr::from(256)]).unwrap());
}
