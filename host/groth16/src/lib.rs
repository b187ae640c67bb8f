//! Groth16 over BLS12-381, apart from the arithmetic that backends do.
//!
//! A circuit is [compiled](CompiledCircuit) once. A [`Statement`] gives a [`PackedWitness`] for
//! each of its partitions. A backend turns that and a [`ProvingKey`] into a proof without
//! randomness, which the [`Verifier`] re-randomises and checks.

mod aggregate;
mod circuit;
mod convert;
mod image;
mod key;
mod statement;
mod verifier;
mod whole_file;
mod witness;

pub use blstrs::Scalar as Fr;

pub use aggregate::{AggregateError, Aggregator};
pub use circuit::{CompileError, CompiledCircuit, Draft};
pub use image::Image;
pub use key::{KeyDamage, KeyError, KeyFile, ProvingKey, SetupError, setup};
pub use statement::{Statement, WitnessError};
pub use verifier::{Verifier, from_backend};
pub use whole_file::WholeFile;
pub use witness::{PackedWitness, Tape};

/// A Groth16 proof.
pub type Proof = bellperson::groth16::Proof<blstrs::Bls12>;

/// The length of a serialised [`Proof`].
pub const PROOF_BYTES: usize = 192;

/// Hears how far long work has come: the bytes just finished, and all that there are.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);
