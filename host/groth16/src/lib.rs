//! Groth16 over BLS12-381, except the prover's NTTs and MSMs, which backends compute.
//!
//! A circuit is [compiled](CompiledCircuit) once. A [`Statement`] gives a [`PackedWitness`] for
//! each of its partitions. A backend turns that and a [`ProvingKey`] into a proof with
//! r = s = 0, which the [`Verifier`] re-randomises and checks.

mod aggregate;
mod circuit;
mod compat;
mod key;
mod output;
mod pages;
mod powers;
mod shared_buffer;
mod statement;
mod verifier;
mod whole_file;
mod witness;

pub use blstrs::Scalar as Fr;
use proofbay_lanes::convert;

pub use aggregate::{AggregateError, Aggregator};
pub use circuit::{CircuitBuilder, CompileError, CompiledCircuit, cache_folder};
#[allow(deprecated)]
pub use compat::{Draft, Image, Tape};
pub use key::{
    Derivation, KeyDamage, KeyError, KeyFile, KeyForm, PrepareError, PreparedDamage, PreparedError,
    PreparedKey, ProvingKey, SetupError, Trapdoor, prepare, setup, setup_prepared,
    setup_with_trapdoor,
};
pub use output::{OutputKind, check_replaceable};
pub use shared_buffer::SharedBuffer;
pub use statement::{Statement, WitnessError};
pub use verifier::{Verifier, from_backend};
pub use whole_file::WholeFile;
pub use witness::{PackedWitness, WitnessWriter};

/// A Groth16 proof.
pub type Proof = bellperson::groth16::Proof<blstrs::Bls12>;

/// The length of a serialised [`Proof`].
pub const PROOF_BYTES: usize = 192;

/// A progress callback. It takes the bytes finished since its last call, and the total bytes.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);
