//! What can be wrong with one of circom's or snarkjs's files.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// The kinds of file that this crate reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileKind {
    /// A `.zkey`.
    Key,
    /// A `.r1cs`.
    Circuit,
    /// A `.wtns`.
    Witness,
    /// A `.ptau`.
    Powers,
    /// A `verification_key.json`.
    VerifyingKey,
    /// A `proof.json`.
    Proof,
    /// A `public.json`.
    Public,
}

impl fmt::Display for FileKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Key => "key",
            Self::Circuit => "circuit",
            Self::Witness => "witness",
            Self::Powers => "powers of tau",
            Self::VerifyingKey => "verification key",
            Self::Proof => "proof",
            Self::Public => "public signals",
        })
    }
}

/// A file that cannot be used. The message gives the cause and the remedy, and never a witness's value.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub struct FileError {
    /// What the file should have been.
    pub kind: FileKind,
    /// The file's path, or `None` if the caller gave only the file's bytes.
    pub path: Option<PathBuf>,
    /// What is wrong with it.
    pub damage: Damage,
}

impl FileError {
    /// Adds the file's path to the error, for a caller that read the bytes from `path` itself.
    pub fn at(self, path: &Path) -> Self {
        Self { path: Some(path.into()), ..self }
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot use the {}", self.kind)?;
        self.path.iter().try_for_each(|path| write!(f, " {path:?}"))?;
        write!(f, ": {}; {}", self.damage, self.damage.remedy())
    }
}

/// The cause of a [`FileError`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the variants mean")]
pub enum Damage {
    #[error("{0}")]
    Io(io::Error),
    #[error("there is no memory for it: {0}")]
    Memory(io::Error),
    #[error("it is {0}")]
    OtherKind(&'static str),
    #[error("it has version {0} of its format, which this release does not know")]
    Version(u32),
    #[error("it is cut short")]
    Short,
    #[error("it is a {0} key, and proofbay makes only Groth16 proofs")]
    Protocol(String),
    #[error("it is for {0}, and proofbay proves only on BLS12-381")]
    Curve(String),
    #[error("it uses custom gates, which Groth16 cannot enforce")]
    CustomGates,
    #[error("it has more than 2^30 constraints or wires, 2^32 terms, or 65,536 public signals")]
    TooLarge,
    #[error("it has been overwritten since it was opened")]
    Changed,
    #[error("{0}")]
    Malformed(String),
    #[error("it is not of the key's circuit: {0}")]
    Mismatch(String),
    #[error(
        "it has no contribution, so it is a development key, under which anyone can forge proofs"
    )]
    Development,
    #[error("this backend cannot prove from a .zkey as it is")]
    NeedsPreparing,
    #[error("this backend reads only keys in bellperson's format")]
    NeedsParams,
    #[error("it has 2^{found} powers, and the circuit needs 2^{needed}")]
    TooFewPowers { found: u32, needed: u32 },
    #[error("it has not been prepared for phase 2")]
    Unprepared,
    #[error("it has no contribution, so everyone knows its secrets")]
    KnownPowers,
}

impl Damage {
    /// Makes a [`FileError`] with this cause, for a file of the given `kind`. It has no path yet.
    pub fn of(self, kind: FileKind) -> FileError {
        FileError { kind, path: None, damage: self }
    }

    fn remedy(&self) -> &'static str {
        match self {
            Self::Io(_) => "check the path, the order of the files, and the file's permissions",
            Self::Memory(_) => "free some memory, or raise this process's limit",
            Self::OtherKind(_) => "check the path, and the order of the files",
            Self::Version(_) => "make it with circom 2 and snarkjs 0.7, or use a later proofbay",
            Self::Short | Self::Malformed(_) => "copy it again, or make it again",
            Self::Protocol(_) => "make the key with `snarkjs groth16 setup`",
            Self::Curve(_) => {
                "use a circuit from `circom --prime bls12381`, and powers of tau from `snarkjs powersoftau new bls12381`"
            }
            Self::CustomGates => "write those templates without `custom`",
            Self::TooLarge => "split the circuit",
            Self::Changed => "open it again, and replace a key that is in use by renaming",
            Self::Mismatch(_) => "take all files from one compilation of the circuit",
            Self::Development => {
                "run `snarkjs zkey contribute`, or for tests set srs.allow_development = true"
            }
            Self::NeedsPreparing => {
                "run `proofbay circom prepare CIRCUIT.zkey --r1cs CIRCUIT.r1cs --backend BACKEND` for it, or use cpu or cuda"
            }
            Self::NeedsParams => "use another, such as cpu or cuda",
            Self::TooFewPowers { .. } => "take a file of a larger ceremony",
            Self::Unprepared => "run `proofbay circom prepare-powers POWERS.ptau OUT.ptau`",
            Self::KnownPowers => {
                "run `snarkjs powersoftau contribute`, and prepare the result; for tests, make the key with --development"
            }
        }
    }
}

impl From<io::Error> for Damage {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Short,
            _ => Self::Io(error),
        }
    }
}

/// Fails with [`Damage::Malformed`] unless a condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::Damage::Malformed(format!($($message)+)));
        }
    };
}
pub(crate) use require;
