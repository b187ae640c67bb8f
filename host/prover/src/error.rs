//! Why there is no proof.

use std::path::PathBuf;

use proofbay_engine::Failure;
use proofbay_filecoin::{ProofError, RequestError};
use proofbay_groth16::{CompileError, WitnessError};
use proofbay_keys::{KeyError, MakeKeyError, PrepareError, PreparedError};
use proofbay_runtime::{LoadError, OptionError};

/// Any failure of this crate. Its message names the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The backend's library cannot be found or loaded.
    #[error(transparent)]
    Load(#[from] LoadError),
    /// The backend does not take an option.
    #[error(transparent)]
    Option(#[from] OptionError),
    /// The request is malformed.
    #[error(transparent)]
    Request(#[from] RequestError),
    /// The circuit cannot be compiled.
    #[error(transparent)]
    Compile(#[from] CompileError),
    /// The circuit gave no witness.
    #[error(transparent)]
    Witness(#[from] WitnessError),
    /// The circuit is not the one that the key was loaded for.
    #[error("the circuit has other variables than the one that its key was loaded for")]
    OtherCircuit,
    /// A key file cannot be used.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// The machine's own folder has a development key, and the caller has not named that folder.
    #[error(
        "{0:?} is a development key or another network's, so Filecoin's chain would not accept its proofs; get the real one with `proofbay params fetch`, name the folder with --params (Builder::params) to take this one, or give another network's --manifest (Builder::manifest)"
    )]
    DevelopmentKey(PathBuf),
    /// The engine could not start the backend, or could not finish the job.
    #[error(transparent)]
    Engine(#[from] Failure),
    /// The bytes are not the request's proof.
    #[error(transparent)]
    Proof(#[from] ProofError),
    /// The backend lacks the extension with which keys are made.
    #[error("this backend cannot make keys; use the built-in one")]
    CannotMakeKeys,
    /// A development key cannot be made.
    #[error(transparent)]
    MakeKey(#[from] MakeKeyError),
    /// A key cannot be prepared.
    #[error(transparent)]
    Prepare(#[from] PrepareError),
    /// A prepared key that has no `.params` cannot be used.
    #[error(transparent)]
    Prepared(#[from] PreparedError),
}
