//! Proving arkworks's circuits, under the keys of `ark_groth16::Groth16<Bls12_381>`.
//!
//! With its default reduction, arkworks has the same QAP as bellman: the inputs' rows follow the
//! circuit's, the root of unity comes from the generator 7, and H holds the powers of τ. Only the
//! layout of its keys differs, which [`write_key`] converts.

mod key;

use ark_bls12_381::Bls12_381;
use ark_ff::PrimeField;
use ark_groth16::Proof;
use ark_relations::gr1cs::{
    ConstraintSynthesizer, ConstraintSystem, ConstraintSystemRef, OptimizationGoal,
    R1CS_PREDICATE_LABEL, SynthesisError, SynthesisMode,
};
use ark_serialize::CanonicalDeserialize;
use proofbay_groth16::{CompileError, WitnessError};

pub use self::key::{WriteKeyError, write_key};
use crate::{CircuitKey, CompiledCircuit, Error, Fr, Matrices, PackedWitness, Prover, Variable};

type ArkFr = ark_bls12_381::Fr;

/// Compiles a circuit's matrices. The circuit is synthesised in setup mode, so it can be the blank
/// circuit that the key was made from.
pub fn compile(circuit: impl ConstraintSynthesizer<ArkFr>) -> Result<CompiledCircuit, Error> {
    let refused = |error: SynthesisError| CompileError::Refused(error.to_string());
    let system = synthesise(circuit, SynthesisMode::Setup).map_err(refused)?;
    for (label, rows) in system.get_all_predicates_num_constraints() {
        if label != R1CS_PREDICATE_LABEL && rows > 0 {
            let problem = format!("it has {label:?} constraints, and Groth16 proves only R1CS");
            return Err(CompileError::Refused(problem).into());
        }
    }

    let inputs = system.num_instance_variables() - 1;
    let term = |(coefficient, column): (ArkFr, usize)| {
        let variable = match column {
            0 => Variable::One,
            _ if column <= inputs => Variable::Input(column - 1),
            _ => Variable::Private(column - 1 - inputs),
        };
        (variable, convert(&coefficient))
    };
    let mut matrices = Matrices::default();
    let rows = system.to_matrices().map_err(refused)?.remove(R1CS_PREDICATE_LABEL);
    let [a, b, c] = rows.and_then(|rows| <[_; 3]>::try_from(rows).ok()).unwrap_or_default();
    for ((a, b), c) in a.into_iter().zip(b).zip(c) {
        let [a, b, c] = [a, b, c].map(|terms| terms.into_iter().map(term));
        matrices.push_row(a, b, c);
    }
    Ok(matrices.compile(inputs, system.num_witness_variables())?)
}

/// Computes a circuit's witness. The circuit is synthesised on the calling thread, and its constraints
/// are skipped.
pub fn witness(circuit: impl ConstraintSynthesizer<ArkFr>) -> Result<PackedWitness, Error> {
    let mode = SynthesisMode::Prove { construct_matrices: false, generate_lc_assignments: false };
    let system =
        synthesise(circuit, mode).map_err(|error| WitnessError::Refused(error.to_string()))?;
    let system = system.borrow().expect("it was made by `new_ref`");
    let inputs = system.assignments.instance_assignment.iter().skip(1).map(convert);
    let privates = system.assignments.witness_assignment.iter().map(convert);
    Ok(PackedWitness::from_values(inputs, privates)?)
}

/// Proves a circuit with its values.
pub fn prove(
    prover: &Prover,
    key: &CircuitKey,
    circuit: impl ConstraintSynthesizer<ArkFr>,
) -> Result<Proof<Bls12_381>, Error> {
    let proof = prover.prove_synthesised(key, &witness(circuit)?)?;
    let bytes =
        [&proof.a.to_uncompressed()[..], &proof.b.to_uncompressed(), &proof.c.to_uncompressed()];
    Ok(Proof::deserialize_uncompressed_unchecked(&bytes.concat()[..])
        .expect("the proof has verified, and both libraries use Zcash's encoding of points"))
}

/// Synthesises a circuit as `ark_groth16` does, so that it has the same rows and variables.
fn synthesise(
    circuit: impl ConstraintSynthesizer<ArkFr>,
    mode: SynthesisMode,
) -> Result<ConstraintSystemRef<ArkFr>, SynthesisError> {
    let system = ConstraintSystem::new_ref();
    system.set_optimization_goal(OptimizationGoal::Constraints);
    system.set_mode(mode);
    circuit.generate_constraints(system.clone())?;
    system.finalize();
    Ok(system)
}

fn convert(value: &ArkFr) -> Fr {
    // Converting out of Montgomery form gives at most the modulus. Only an unreduced zero gives the
    // modulus itself, so the fallback of 0 is correct.
    Fr::from_u64s_le(&value.into_bigint().0).into_option().unwrap_or_default()
}
