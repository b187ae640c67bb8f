//! circom circuits on BLS12-381: from snarkjs's files to a circuit, a key and a witness, and back.
//!
//! Start at [`Key`], which is a `.zkey` with the files that go with it. `docs/guides/circom.md` is the guide.

mod container;
mod curve;
mod entries;
mod error;
mod generator;
mod json;
mod key;
mod ptau;
mod r1cs;
mod rows;
mod sample;
mod setup;
#[cfg(test)]
mod tests;
mod verifying_key;
mod wtns;
mod zkey;

pub use self::error::{Damage, FileError, FileKind};
pub use self::generator::{Generator, GeneratorError, Limits};
pub use self::json::{ProofFile, PublicFile};
pub use self::key::{Diagnosis, Key, PrepareError};
pub use self::sample::{Sample, SampleShape};
pub use self::setup::{
    Groups, SetupError, development_powers, prepare_powers, setup, setup_from_powers,
};
pub use self::verifying_key::{VerifyError, VerifyingKey};
pub use self::wtns::is_witness;
