//! Groth16 proofs over BLS12-381, with a backend chosen by name. Every proof is re-randomised and
//! verified before it is returned.
//!
//! Any circuit is proved from its matrices, its key and a witness. Here x·x = y, for a public y:
//!
//! ```no_run
//! use proofbay_prover::Variable::{Input, Private};
//! use proofbay_prover::{Fr, Matrices, PackedWitness, Prover};
//!
//! # fn main() -> Result<(), proofbay_prover::Error> {
//! let one = Fr::from(1);
//! let mut matrices = Matrices::default();
//! matrices.push_row([(Private(0), one)], [(Private(0), one)], [(Input(0), one)]);
//! let circuit = matrices.compile(1, 1)?;
//!
//! let prover = Prover::builder().backend("cuda").build()?;
//! let key = prover.load_compiled(&circuit, "square.params")?;
//! let witness = PackedWitness::from_values([Fr::from(9)], [Fr::from(3)])?;
//! let proof = prover.prove_witness(&key, &witness)?;
//! # Ok(())
//! # }
//! ```
//!
//! Each cargo feature adds one family of circuits:
//!
//! | Feature | Default | Start at |
//! |---|---|---|
//! | `filecoin` | yes | `Prover::prove` |
//! | `bellperson` | yes | `Prover::load_key` and `Prover::prove_circuit` |
//! | `bellman` | no | the module `bellman` |
//! | `arkworks` | no | the module `arkworks` |
//! | `circom` | no | the module `circom` |
//!
//! The backend runs in the calling process. To survive a backend's crash, or to use several devices, run
//! a [`proofbay_engine::Engine`] directly, with the types in the module `filecoin`, as proofbay's daemon
//! does.

#[cfg(feature = "arkworks")]
pub mod arkworks;
pub mod backend;
#[cfg(feature = "bellman")]
pub mod bellman;
#[cfg(feature = "bellperson")]
mod bellperson_circuit;
mod builder;
#[cfg(feature = "circom")]
pub mod circom;
mod circuit;
mod error;
#[cfg(feature = "filecoin")]
pub mod filecoin;
mod prover;

#[cfg(feature = "bellperson")]
pub use bellperson;
pub use blstrs;
pub use builder::Builder;
pub use circuit::CircuitKey;
pub use error::Error;
#[cfg(feature = "filecoin")]
pub use filecoin::FilecoinProof;
pub use proofbay_engine::{Event, Phase, PhaseEvent, Timings};
#[cfg(feature = "filecoin")]
pub use proofbay_filecoin::{CircuitId, Job, Manifest, Request, WitnessPath};
pub use proofbay_groth16::{
    CompileError, CompiledCircuit, Fr, Matrices, PackedWitness, Proof, Variable, WitnessError,
};
pub use proofbay_keys::KeyForm;
pub use prover::Prover;
