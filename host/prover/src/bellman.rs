//! Proving bellman's circuits, under the keys that its `Parameters::write` wrote.
//!
//! Any implementation of BLS12-381 serves as bellman's engine, such as `bls12_381` or `blstrs`.

use std::marker::PhantomData;

use ::bellman::groth16::Proof;
use ::bellman::{Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError};
use ff::{Field, PrimeField};
use pairing::Engine;
use proofbay_groth16::{CompileError, WitnessError, WitnessWriter};

use crate::{CircuitKey, CompiledCircuit, Error, Fr, Matrices, PackedWitness, Prover, Variable};

/// Compiles a circuit's matrices. The circuit's `alloc` closures are not called, so it can be the blank
/// circuit that the key was made from.
pub fn compile<S: PrimeField>(circuit: impl Circuit<S>) -> Result<CompiledCircuit, Error> {
    expect_field::<S>()?;
    let mut system = System::new(Matrices::default());
    circuit.synthesize(&mut system).map_err(|error| CompileError::Refused(error.to_string()))?;
    Ok(system.sink.compile(system.inputs, system.privates)?)
}

/// Computes a circuit's witness. The circuit is synthesised on the calling thread, and its constraints
/// are skipped.
pub fn witness<S: PrimeField>(circuit: impl Circuit<S>) -> Result<PackedWitness, Error> {
    expect_field::<S>()?;
    let mut system = System::new(WitnessWriter::default());
    circuit.synthesize(&mut system).map_err(|error| WitnessError::Refused(error.to_string()))?;
    Ok(system.sink.finish()?)
}

/// Proves a circuit with its values.
pub fn prove<E: Engine>(
    prover: &Prover,
    key: &CircuitKey,
    circuit: impl Circuit<E::Fr>,
) -> Result<Proof<E>, Error> {
    let proof = prover.prove_synthesised(key, &witness(circuit)?)?;
    let bytes = [&proof.a.to_compressed()[..], &proof.b.to_compressed(), &proof.c.to_compressed()];
    Proof::read(&bytes.concat()[..]).map_err(|_| Error::OtherCurve)
}

/// Fails unless `S` has the modulus of [`Fr`] and its encoding, which [`convert`] relies on.
fn expect_field<S: PrimeField>() -> Result<(), Error> {
    let is_same = (-S::ONE).to_repr().as_ref() == (-Fr::ONE).to_repr();
    is_same.then_some(()).ok_or(Error::OtherCurve)
}

fn convert<S: PrimeField>(value: &S) -> Fr {
    // Most values and coefficients are 0 or 1, and these need no conversion through bytes.
    if *value == S::ZERO {
        return Fr::ZERO;
    } else if *value == S::ONE {
        return Fr::ONE;
    }
    let bytes = value.to_repr().as_ref().try_into().ok();
    bytes.and_then(Fr::from_repr_vartime).expect("the two fields were compared")
}

/// Receives either a circuit's constraints or its values. The closures for the other part are never
/// called.
trait Sink<S: PrimeField> {
    fn input(
        &mut self,
        _: impl FnOnce() -> Result<S, SynthesisError>,
    ) -> Result<(), SynthesisError> {
        Ok(())
    }

    fn private(
        &mut self,
        _: impl FnOnce() -> Result<S, SynthesisError>,
    ) -> Result<(), SynthesisError> {
        Ok(())
    }

    fn row(&mut self, _: impl FnOnce() -> [LinearCombination<S>; 3]) {}
}

impl<S: PrimeField> Sink<S> for Matrices {
    fn row(&mut self, row: impl FnOnce() -> [LinearCombination<S>; 3]) {
        let [a, b, c] = row();
        self.push_row(terms(&a), terms(&b), terms(&c));
    }
}

impl<S: PrimeField> Sink<S> for WitnessWriter {
    fn input(
        &mut self,
        value: impl FnOnce() -> Result<S, SynthesisError>,
    ) -> Result<(), SynthesisError> {
        WitnessWriter::input(self, convert(&value()?));
        Ok(())
    }

    fn private(
        &mut self,
        value: impl FnOnce() -> Result<S, SynthesisError>,
    ) -> Result<(), SynthesisError> {
        self.value(convert(&value()?));
        Ok(())
    }
}

fn terms<S: PrimeField>(
    combination: &LinearCombination<S>,
) -> impl Iterator<Item = (Variable, Fr)> {
    combination.as_ref().iter().map(|(variable, coefficient)| {
        let variable = match variable.get_unchecked() {
            Index::Input(0) => Variable::One,
            Index::Input(index) => Variable::Input(index - 1),
            Index::Aux(index) => Variable::Private(index),
        };
        (variable, convert(coefficient))
    })
}

/// A constraint system that numbers variables as bellman does, and passes values and rows to a [`Sink`].
struct System<S, T> {
    sink: T,
    /// The number of public inputs, not counting the constant 1.
    inputs: usize,
    privates: usize,
    field: PhantomData<S>,
}

impl<S, T> System<S, T> {
    fn new(sink: T) -> Self {
        Self { sink, inputs: 0, privates: 0, field: PhantomData }
    }
}

impl<S: PrimeField, T: Sink<S>> ConstraintSystem<S> for System<S, T> {
    type Root = Self;

    fn alloc<F, A, AR>(&mut self, _: A, value: F) -> Result<::bellman::Variable, SynthesisError>
    where
        F: FnOnce() -> Result<S, SynthesisError>,
    {
        self.sink.private(value)?;
        self.privates += 1;
        Ok(::bellman::Variable::new_unchecked(Index::Aux(self.privates - 1)))
    }

    fn alloc_input<F, A, AR>(
        &mut self,
        _: A,
        value: F,
    ) -> Result<::bellman::Variable, SynthesisError>
    where
        F: FnOnce() -> Result<S, SynthesisError>,
    {
        self.sink.input(value)?;
        self.inputs += 1;
        Ok(::bellman::Variable::new_unchecked(Index::Input(self.inputs)))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, _: A, a: LA, b: LB, c: LC)
    where
        LA: FnOnce(LinearCombination<S>) -> LinearCombination<S>,
        LB: FnOnce(LinearCombination<S>) -> LinearCombination<S>,
        LC: FnOnce(LinearCombination<S>) -> LinearCombination<S>,
    {
        let zero = LinearCombination::zero;
        self.sink.row(|| [a(zero()), b(zero()), c(zero())]);
    }

    fn push_namespace<NR, N>(&mut self, _: N) {}

    fn pop_namespace(&mut self) {}

    fn get_root(&mut self) -> &mut Self {
        self
    }
}
