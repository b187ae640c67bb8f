//! Cases for coset keys, which are keys in the form that snarkjs's `.zkey` files have.

use anyhow::{Context, Result, ensure};
use ff::Field;
use proofbay_groth16::Variable::{Input, One, Private};
use proofbay_groth16::{CompiledCircuit, Fr, Matrices, PackedWitness};
use proofbay_plugin_api::Loading;
use proofbay_runtime::BackendInfo;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::problem::{AT_SIZE, Example, SMALL, prove_batch};
use super::proofs::VALUES;
use super::{Case, Subject, Unclaimed};
use crate::oracle::{Form, KnownKey};
use crate::tiled::Layout;
use crate::{KeyPoints, Shape, Spec, Synthetic, Values};

const USUAL: Spec = Spec { rows: 100, blocks: 0, shape: Shape::Short, values: Values::Mixed };

pub(super) fn cases() -> Vec<Case> {
    vec![
        Case::new("coset::domains", domains),
        Case::new("coset::shapes", shapes),
        Case::new("coset::false_witness", false_witness),
        Case::new("coset::without_c", without_c),
        Case::new("coset::at_size", at_size),
        Case::new("coset::beside_plain", beside_plain),
    ]
}

impl Subject {
    fn coset_form(&self) -> Result<Form> {
        ensure!(BackendInfo::of(&self.library).key_forms().has_coset, Unclaimed);
        Ok(Form::Coset)
    }
}

/// Proves the first witness alone, and then as many of the witnesses in one batch as the backend accepts.
fn prove_all(
    subject: &Subject,
    circuit: CompiledCircuit,
    points: KeyPoints,
    witnesses: Vec<PackedWitness>,
) -> Result<()> {
    let key = KnownKey::new(circuit, points, subject.coset_form()?, subject.seed)?;
    let loaded = subject.open()?.load_key(key.material.clone(), Loading::default())?;
    let examples = Vec::from_iter(witnesses.into_iter().map(|witness| Example::new(&key, witness)));
    examples[0].prove(&loaded)?;
    prove_batch(&loaded, examples.iter().take(subject.max_batch()))
}

fn prove_synthetic(subject: &Subject, spec: Spec, points: KeyPoints) -> Result<()> {
    let circuits = [0, 1].map(|number| Synthetic::new(spec, subject.seed, number));
    let witnesses = circuits.iter().map(Synthetic::witness).collect::<Result<_, _>>()?;
    prove_all(subject, circuits[0].compile()?, points, witnesses)
}

fn domains(subject: &Subject) -> Result<()> {
    subject.coset_form()?;
    [1, 2, 3, 31, 32, 33, 1024, 1025].into_iter().try_for_each(|rows| {
        let outcome = prove_synthetic(subject, Spec { rows, ..USUAL }, KeyPoints::Distinct);
        outcome.with_context(|| format!("with {rows} rows"))
    })
}

fn shapes(subject: &Subject) -> Result<()> {
    subject.coset_form()?;
    let witnesses =
        VALUES.map(|(name, values)| (name, Spec { values, ..USUAL }, KeyPoints::Distinct));
    let others = [
        ("repeated points", USUAL, KeyPoints::Repeated),
        ("opposite points", USUAL, KeyPoints::Opposite),
        ("an empty B query", Spec { shape: Shape::EmptyB, ..USUAL }, KeyPoints::Distinct),
        ("an empty L query", Spec { shape: Shape::NoPrivates, ..USUAL }, KeyPoints::Distinct),
        ("long rows", Spec { shape: Shape::Long, blocks: 2, ..USUAL }, KeyPoints::Distinct),
        ("templates", Spec { rows: 250, blocks: 7, ..USUAL }, KeyPoints::Distinct),
    ];
    witnesses.into_iter().chain(others).try_for_each(|(name, spec, points)| {
        prove_synthetic(subject, spec, points).with_context(|| format!("with {name}"))
    })
}

fn random_witnesses(circuit: &CompiledCircuit, rng: &mut ChaCha8Rng) -> Result<Vec<PackedWitness>> {
    let shape = circuit.view();
    let mut values = |count| Vec::from_iter((0..count).map(|_| Fr::random(&mut *rng)));
    let witness = |_| {
        PackedWitness::from_values(values(shape.inputs - 1), values(shape.variables - shape.inputs))
    };
    Ok((0..2).map(witness).collect::<Result<_, _>>()?)
}

/// Under a coset key, c must be computed as the product of a and b. A backend that computes c from the
/// matrix C instead is right only for a witness that satisfies the circuit.
fn false_witness(subject: &Subject) -> Result<()> {
    let circuit = Synthetic::new(Spec { rows: 300, ..USUAL }, subject.seed, 0).compile()?;
    let witnesses = random_witnesses(&circuit, &mut ChaCha8Rng::seed_from_u64(subject.seed))?;
    ensure!(
        circuit.first_violation(&witnesses[0]).is_some(),
        "a random witness satisfies the circuit"
    );
    prove_all(subject, circuit, KeyPoints::Distinct, witnesses)
}

/// Proves a circuit like that of a `.zkey`: the matrix C is empty, and some rows have no terms at all.
fn without_c(subject: &Subject) -> Result<()> {
    const PRIVATES: usize = 200;
    let rng = &mut ChaCha8Rng::seed_from_u64(subject.seed);
    let mut matrices = Matrices::default();
    for _ in 0..510 {
        let is_empty = rng.gen_bool(0.3);
        let mut terms = || {
            let variables = [One, Input(0), Private(rng.gen_range(0..PRIVATES))];
            let kept = variables.into_iter().filter(|_| !is_empty);
            Vec::from_iter(kept.map(|variable| (variable, Fr::random(&mut *rng))))
        };
        matrices.push_row(terms(), terms(), []);
    }
    let circuit = matrices.compile(1, PRIVATES)?;
    let witnesses = random_witnesses(&circuit, rng)?;
    prove_all(subject, circuit, KeyPoints::Distinct, witnesses)
}

fn at_size(subject: &Subject) -> Result<()> {
    let problem =
        subject.problem_with(Layout::dense(AT_SIZE), KeyPoints::Distinct, subject.coset_form()?)?;
    let key = problem.load(&subject.open()?)?;
    prove_batch(&key, &problem.examples(subject.max_batch().min(3))?)
}

/// Loads a plain key and a coset key of the same size. A backend may share tables between keys of one
/// size, but each form of key needs different tables.
fn beside_plain(subject: &Subject) -> Result<()> {
    let coset =
        subject.problem_with(Layout::dense(SMALL), KeyPoints::Distinct, subject.coset_form()?)?;
    let plain = subject.problem(Layout::dense(SMALL))?;
    let device = subject.open()?;
    let loaded =
        [(plain.load(&device)?, plain.example(0)?), (coset.load(&device)?, coset.example(0)?)];
    [1, 0, 1].into_iter().try_for_each(|index| loaded[index].1.prove(&loaded[index].0))
}
