//! Why there is no proof.

use proofbay_engine::Failure;
#[cfg(feature = "filecoin")]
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
    /// The backend does not accept one of the options.
    #[error(transparent)]
    Option(#[from] OptionError),
    /// The request is malformed.
    #[cfg(feature = "filecoin")]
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
    /// The witness has more or fewer values than the key's circuit has variables.
    #[error(
        "the witness has {} inputs and {} private values, but the key's circuit has {} and {}; neither counts the constant 1", found[0], found[1], expected[0], expected[1]
    )]
    WitnessLength {
        /// The witness's numbers of inputs and of private values.
        found: [usize; 2],
        /// The circuit's numbers of inputs and of private variables.
        expected: [usize; 2],
    },
    /// The witness is false.
    #[error(
        "the witness does not satisfy row {row} of the circuit, counted from 0; check the values in that constraint"
    )]
    Unsatisfied {
        /// The first row that does not hold.
        row: usize,
    },
    /// The circuit's field, or the engine of its proof, belongs to another curve.
    #[cfg(feature = "bellman")]
    #[error(
        "the circuit is not over BLS12-381, the only curve that proofbay proves on; use the types of the bls12_381 or blstrs crate"
    )]
    OtherCurve,
    /// An arkworks key is not the circuit's, or cannot be written.
    #[cfg(feature = "arkworks")]
    #[error(transparent)]
    WriteKey(#[from] crate::arkworks::WriteKeyError),
    /// One of circom's or snarkjs's files cannot be used.
    #[cfg(feature = "circom")]
    #[error(transparent)]
    CircomFile(#[from] proofbay_circom::FileError),
    /// The proof of a circom witness does not verify. The text names the failing constraint, if that is known.
    #[cfg(feature = "circom")]
    #[error("{0}")]
    FalseWitness(String),
    /// A circom key cannot be made.
    #[cfg(feature = "circom")]
    #[error(transparent)]
    CircomSetup(#[from] proofbay_circom::SetupError),
    /// A circom key cannot be prepared.
    #[cfg(feature = "circom")]
    #[error(transparent)]
    CircomPrepare(#[from] proofbay_circom::PrepareError),
    /// A key file cannot be used.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// The machine's default key folder has a development key, and the caller has not named that folder
    /// explicitly.
    #[cfg(feature = "filecoin")]
    #[error(
        "{0:?} is a development key or another network's, so Filecoin's chain would not accept its proofs; get the real one with `proofbay params fetch`, name the folder with --params (Builder::params) to take this one, or give another network's --manifest (Builder::manifest)"
    )]
    DevelopmentKey(std::path::PathBuf),
    /// The engine could not start the backend, or could not finish the job.
    #[error(transparent)]
    Engine(#[from] Failure),
    /// The bytes are not a valid proof of the request.
    #[cfg(feature = "filecoin")]
    #[error(transparent)]
    Proof(#[from] ProofError),
    /// The backend lacks the extension with which keys are made.
    #[error("this backend cannot make keys; use the built-in one")]
    CannotMakeKeys,
    /// The backend lacks the extension with which keys are derived.
    #[error(
        "this backend cannot derive keys; use the built-in one or cuda, or ask for KeyForm::Prepared"
    )]
    CannotDeriveKeys,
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
