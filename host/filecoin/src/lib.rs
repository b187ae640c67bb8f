//! Filecoin's four kinds of proof, as Groth16 statements.
//!
//! A [`Request`] is decoded and checked into a [`Job`], which names its [`CircuitId`] and gives the
//! witnesses and public inputs of its partitions. A [`KeyFolder`] has that circuit's keys. An
//! [`Envelope`] turns the partitions' proofs into the bytes that the chain accepts.
//!
//! "Upstream" means Filecoin's reference implementation, rust-fil-proofs: the `filecoin-proofs` and
//! `storage-proofs-*` crates. A "vanilla proof" is its name for the Merkle openings that a SNARK
//! then proves knowledge of.

mod aggregator_cache;
mod circuit;
mod compile;
mod envelope;
mod gadgets;
mod generator;
mod job;
mod keys;
mod porep;
mod post;
mod request;
mod request_file;
mod sample;
mod size;
mod snap;
mod upstream;
mod wire;

pub use circuit::{CircuitId, Kind, UnknownCircuit};
pub use envelope::{Envelope, ProofError};
pub use gadgets::poseidon::warm_up;
pub use generator::CircuitVisitor;
pub use job::{Job, WitnessPath};
pub use keys::{KeyFolder, Listing, Manifest, ManifestError};
pub use proofbay_groth16::cache_folder;
pub use request::{MAX_REQUEST_BYTES, Request, RequestError};
pub use sample::{SampleError, sample, sample_without_data, trial_request};
pub use size::SectorSize;
pub use upstream::{isolate_upstream, upstream_verifies};
