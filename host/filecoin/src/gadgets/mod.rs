//! Witness generators for upstream's gadgets. Unlike the gadgets, they compute only values, and
//! build no linear combinations.
//!
//! Each function appends to a [`WitnessWriter`] exactly the variables that its gadget would
//! allocate, in that order. The tests compare whole witnesses with upstream's circuits.

pub(crate) mod merkle;
pub(crate) mod poseidon;
pub(crate) mod sha256;

use ff::PrimeField;
use proofbay_groth16::{Fr, WitnessWriter};

/// Writes the variables of `AllocatedNum::to_bits_le`. Returns the number's little-endian bytes.
pub(crate) fn decompose(writer: &mut WitnessWriter, number: Fr) -> [u8; 32] {
    let bytes = number.to_repr();
    for (word, count) in bytes.as_chunks().0.iter().zip([64, 64, 64, Fr::NUM_BITS - 192]) {
        writer.bits(u64::from_le_bytes(*word), count);
    }
    bytes
}
