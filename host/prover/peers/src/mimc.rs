//! One circuit for both libraries: rounds of MiMC, as in bellman's own example. It has no boolean
//! variables, which would favour proofbay, since it proves bits faster than other values.
//!
//! Each round is (left, right) ← (right + (left + k)³, left), where k is the round's number, and takes
//! two rows. The public input is the last `left`.

use ark_relations::gr1cs::{self, ConstraintSynthesizer, ConstraintSystemRef};
use ark_relations::lc;
use bellman::{Circuit, ConstraintSystem, LinearCombination, SynthesisError};
use ff::PrimeField;

type ArkFr = ark_bls12_381::Fr;

/// Knowledge of a preimage.
#[derive(Clone, Copy)]
pub struct Mimc {
    /// The number of rounds, which must be at least 1.
    pub rounds: u64,
    /// The first `left`. The first `right` is the same variable.
    pub secret: Option<u64>,
    /// A value that is added to the public input. Anything but 0 makes the last row false.
    pub error: u64,
}

impl Mimc {
    /// The circuit without values.
    pub const fn blank(rounds: u64) -> Self {
        Self { rounds, secret: None, error: 0 }
    }

    /// The same circuit with a true witness.
    pub const fn with(self, secret: u64) -> Self {
        Self { secret: Some(secret), ..self }
    }

    /// The true public input, in either library's field.
    pub fn image<F>(self) -> F
    where
        F: Copy + From<u64> + std::ops::Add<Output = F> + std::ops::Mul<Output = F>,
    {
        let secret = F::from(self.secret.expect("a blank circuit has no image"));
        let round = |(left, right): (F, F), k| {
            let sum = left + F::from(k);
            (right + sum * sum * sum, left)
        };
        (0..self.rounds).fold((secret, secret), round).0
    }
}

impl<F: PrimeField> Circuit<F> for Mimc {
    fn synthesize<CS: ConstraintSystem<F>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let known = |value: Option<F>| value.ok_or(SynthesisError::AssignmentMissing);
        let mut values = self.secret.map(|secret| (F::from(secret), F::from(secret)));
        let mut left = cs.alloc(|| "", || known(self.secret.map(F::from)))?;
        let mut right = left;
        for round in 0..self.rounds {
            let k = F::from(round);
            let square_value = values.map(|(left, _)| (left + k).square());
            values = values.zip(square_value).map(|((l, r), square)| (r + square * (l + k), l));
            let next_value = values.map(|(left, _)| left);

            let square = cs.alloc(|| "", || known(square_value))?;
            let next = match round + 1 == self.rounds {
                true => cs.alloc_input(|| "", || Ok(known(next_value)? + F::from(self.error)))?,
                false => cs.alloc(|| "", || known(next_value))?,
            };
            let sum = |lc: LinearCombination<F>| lc + left + (k, CS::one());
            cs.enforce(|| "", sum, sum, |lc| lc + square);
            cs.enforce(|| "", |lc| lc + square, sum, |lc| lc + next - right);
            (left, right) = (next, left);
        }
        Ok(())
    }
}

impl ConstraintSynthesizer<ArkFr> for Mimc {
    fn generate_constraints(self, cs: ConstraintSystemRef<ArkFr>) -> gr1cs::Result<()> {
        let known = |value: Option<ArkFr>| value.ok_or(gr1cs::SynthesisError::AssignmentMissing);
        let mut values = self.secret.map(|secret| (ArkFr::from(secret), ArkFr::from(secret)));
        let mut left = cs.new_witness_variable(|| known(self.secret.map(ArkFr::from)))?;
        let mut right = left;
        for round in 0..self.rounds {
            let k = ArkFr::from(round);
            let square_value = values.map(|(left, _)| ark_ff::Field::square(&(left + k)));
            values = values.zip(square_value).map(|((l, r), square)| (r + square * (l + k), l));
            let next_value = values.map(|(left, _)| left);

            let square = cs.new_witness_variable(|| known(square_value))?;
            let next = match round + 1 == self.rounds {
                true => {
                    cs.new_input_variable(|| Ok(known(next_value)? + ArkFr::from(self.error)))?
                }
                false => cs.new_witness_variable(|| known(next_value))?,
            };
            let sum = || lc!() + left + (k, gr1cs::Variable::One);
            cs.enforce_r1cs_constraint(sum, sum, || lc!() + square)?;
            cs.enforce_r1cs_constraint(|| lc!() + square, sum, || lc!() + next - right)?;
            (left, right) = (next, left);
        }
        Ok(())
    }
}
