//! The witness of any bellperson circuit, computed by synthesising it.

use bellperson::{Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};

use super::{PackedWitness, WitnessWriter};
use crate::{Fr, WitnessError};

impl PackedWitness {
    /// Synthesises `circuit` on one thread, and packs the values that it allocates. The memory of
    /// `reusable`, an earlier witness, is overwritten if it has the same size.
    pub fn from_circuit(
        circuit: impl Circuit<Fr>,
        reusable: Option<Self>,
    ) -> Result<Self, WitnessError> {
        let mut system = Assignment(WitnessWriter::default());
        circuit
            .synthesize(&mut system)
            .map_err(|error| WitnessError::Refused(error.to_string()))?;
        Self::from_writers(&system.0, 0, |_, _| Ok(()), reusable)
    }
}

/// A constraint system that stores values and ignores constraints. It leaves `is_extensible` false
/// on purpose: upstream's PoSt circuit numbers its inputs differently in an extensible system.
struct Assignment(WitnessWriter);

impl ConstraintSystem<Fr> for Assignment {
    type Root = Self;

    fn alloc<F, A, AR>(&mut self, _: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Fr, SynthesisError>,
    {
        self.0.value(value()?);
        Ok(Variable(Index::Aux(self.0.privates - 1)))
    }

    fn alloc_input<F, A, AR>(&mut self, _: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Fr, SynthesisError>,
    {
        self.0.input(value()?);
        Ok(Variable(Index::Input(self.0.inputs.len())))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, _: A, _: LA, _: LB, _: LC)
    where
        LA: FnOnce(LinearCombination<Fr>) -> LinearCombination<Fr>,
    {
    }

    fn push_namespace<NR, N>(&mut self, _: N) {}

    fn pop_namespace(&mut self) {}

    fn get_root(&mut self) -> &mut Self {
        self
    }
}
