//! A witness from plain lists of values.

use ff::Field;

use super::{PackedWitness, WitnessWriter};
use crate::{Fr, Variable, WitnessError};

impl PackedWitness {
    /// The witness with these public inputs and private variables. Leave out the constant 1.
    pub fn from_values(
        inputs: impl IntoIterator<Item = Fr>,
        privates: impl IntoIterator<Item = Fr>,
    ) -> Result<Self, WitnessError> {
        let mut writer = WitnessWriter::default();
        for value in inputs {
            writer.input(value);
        }
        privates.into_iter().for_each(|value| writer.value(value));
        writer.finish()
    }

    /// As [`Self::from_values`], for values of 32 little-endian bytes each. Every value must be less
    /// than the field's modulus.
    pub fn from_le_bytes(inputs: &[u8], privates: &[u8]) -> Result<Self, WitnessError> {
        let refused =
            |variable: Variable, problem| WitnessError::Refused(format!("{variable} {problem}"));
        let whole = |bytes, variable: fn(usize) -> Variable| match <[u8]>::as_chunks::<32>(bytes) {
            (values, []) => Ok(values),
            (values, _) => {
                Err(refused(variable(values.len()), "is cut short; a value has 32 bytes"))
            }
        };
        let inputs = whole(inputs, Variable::Input)?;
        let privates = whole(privates, Variable::Private)?;
        Self::from_numbers(inputs, privates, &[], |variable| {
            refused(
                variable,
                "is not less than BLS12-381's scalar modulus; reduce it, and check that its bytes are little-endian",
            )
        })
    }

    /// A witness like this one, but with the private `variables` set to 0. They must be listed in
    /// ascending order.
    pub fn with_zeros(&self, variables: &[usize]) -> Result<Self, WitnessError> {
        if variables.iter().all(|&variable| self.get(variable) == Fr::ZERO) {
            return Ok(self.clone());
        }
        let witness = self.view();
        let value = |variable| match variables.binary_search(&variable) {
            Ok(_) => Fr::ZERO,
            Err(_) => super::value(&witness, variable),
        };
        Self::from_values(self.public_inputs(), (self.inputs()..self.variables()).map(value))
    }
}

impl WitnessWriter {
    /// Allocates a private variable. A value of 0 or 1 is stored as a bit, which backends process
    /// much faster than a scalar.
    #[inline]
    pub fn value(&mut self, value: Fr) {
        if value == Fr::ZERO || value == Fr::ONE {
            self.bit(value == Fr::ONE);
        } else {
            self.scalar(value);
        }
    }

    /// The witness of a circuit whose values are all in this writer.
    pub fn finish(self) -> Result<PackedWitness, WitnessError> {
        PackedWitness::from_writers(&self, 0, |_, _| Ok(()), None)
    }
}

#[cfg(test)]
mod tests {
    use ff::PrimeField;

    use super::*;

    fn values(witness: &PackedWitness) -> Vec<Fr> {
        (0..witness.variables()).map(|variable| witness.get(variable)).collect()
    }

    #[test]
    fn bytes_must_be_whole_canonical_values() {
        let largest = (-Fr::ONE).to_repr();
        let privates = [Fr::ONE.to_repr(), largest].concat();
        let witness = PackedWitness::from_le_bytes(&[0; 32], &privates).unwrap();
        assert_eq!(values(&witness), [Fr::ONE, Fr::ZERO, Fr::ONE, -Fr::ONE]);

        let error = |inputs: &[u8], privates: &[u8]| {
            PackedWitness::from_le_bytes(inputs, privates).err().unwrap().to_string()
        };
        assert!(error(&Fr::char(), &[]).starts_with("input 0 is not less than"));
        assert!(error(&[], &privates[..63]).starts_with("private variable 1 is cut short"));
    }

    #[test]
    fn a_clone_keeps_its_values_when_the_witness_is_reused_or_zeroed() {
        let witness = PackedWitness::from_values([], [5, 6].map(Fr::from)).unwrap();
        let mut writer = WitnessWriter::default();
        writer.scalars([7, 8].map(Fr::from).into_iter());
        let next = PackedWitness::from_writers(&writer, 0, |_, _| Ok(()), Some(witness.clone()));
        assert_eq!(values(&next.unwrap()), [1, 7, 8].map(Fr::from));
        assert_eq!(values(&witness.with_zeros(&[1]).unwrap()), [1, 0, 6].map(Fr::from));
        assert_eq!(values(&witness), [1, 5, 6].map(Fr::from));
    }
}
