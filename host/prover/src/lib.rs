//! Groth16 proofs over BLS12-381, with a backend chosen by name. Every proof is re-randomised and
//! verified before it is returned.
//!
//! A Filecoin request, under the keys in a folder:
//!
//! ```no_run
//! use proofbay_prover::{Prover, Request};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let prover = Prover::builder().backend("cuda").params("keys").build()?;
//! let request = Request::from_file(&std::fs::read("request.json")?)?;
//! let proof = prover.prove(&request)?;
//! std::fs::write("proof.bin", proof.bytes)?;
//! # Ok(())
//! # }
//! ```
//!
//! Any [`bellperson::Circuit`], under the `.params` file that bellperson wrote for it:
//!
//! ```no_run
//! use proofbay_prover::{Fr, Prover, bellperson::Circuit};
//!
//! # fn prove<C: Circuit<Fr>>(blank: C, with_values: C) -> Result<(), proofbay_prover::Error> {
//! let prover = Prover::builder().backend("cuda").build()?;
//! let key = prover.load_key(blank, "my-circuit.params")?;
//! let proof = prover.prove_circuit(&key, with_values)?;
//! # Ok(())
//! # }
//! ```
//!
//! The backend runs in the calling process. To outlive one that crashes, or to use several devices,
//! give a [`proofbay_engine::Engine`] the adapters in [`filecoin`], as proofbay's daemon does.

pub mod backend;
mod builder;
mod circuit;
mod error;
pub mod filecoin;
mod prover;

pub use builder::Builder;
pub use circuit::CircuitKey;
pub use error::Error;
pub use proofbay_engine::{Event, Phase, PhaseEvent, Timings};
pub use proofbay_filecoin::{CircuitId, Job, Manifest, Request, WitnessPath};
pub use proofbay_groth16::{Fr, Proof};
pub use proofbay_keys::KeyForm;
pub use prover::{FilecoinProof, Prover};
pub use {bellperson, blstrs};
