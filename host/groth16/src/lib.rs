//! Groth16 over BLS12-381, except the prover's NTTs and MSMs, which backends compute.
//!
//! A circuit is [compiled](CompiledCircuit) once. A [`Statement`] gives a [`PackedWitness`] for
//! each of its partitions. From a witness and a proving key, a backend computes a proof without
//! blinding (r = s = 0), which the [`Verifier`] re-randomises and checks. Keys and their files are
//! in `proofbay-keys`.

mod aggregate;
mod circuit;
mod output;
mod pages;
#[doc(hidden)]
pub mod powers;
mod shared_buffer;
mod statement;
mod verifier;
mod whole_file;
mod witness;

pub use blstrs::Scalar as Fr;
use proofbay_lanes::convert;

pub use aggregate::{AggregateError, Aggregator};
pub use circuit::{
    CircuitBuilder, CompileError, CompiledCircuit, Matrices, Variable, cache_folder,
};
pub use output::{OutputKind, check_replaceable};
pub use proofbay_lanes::prefer_huge_pages;
pub use shared_buffer::SharedBuffer;
pub use statement::{Statement, TwoStepGenerator, WitnessError};
pub use verifier::{Verifier, from_backend};
pub use whole_file::WholeFile;
pub use witness::{
    BegunWitness, BlockShape, BlockSize, PackedWitness, PartialWitness, WitnessWriter, Written,
};

/// What `proofbay-keys` needs to lay a key out in a [`SharedBuffer`].
#[doc(hidden)]
pub mod layout {
    pub use crate::circuit::validate::set_in_range;
    pub use crate::pages::populate;
    pub use crate::shared_buffer::{Lengths, lay_out, read_lengths};
    pub use crate::witness::rank;
}

/// A Groth16 proof.
pub type Proof = bellperson::groth16::Proof<blstrs::Bls12>;

/// The length of a serialised [`Proof`].
pub const PROOF_BYTES: usize = 192;

/// A progress callback. Its arguments are the work finished since its last call, and the total
/// work. The unit is bytes, unless the function that calls it names another.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);
