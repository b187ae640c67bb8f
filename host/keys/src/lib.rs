//! Every form of a Groth16 key: reading, checking, preparing and making one.
//!
//! A key has up to three files: bellperson's `.params`, its `.vk`, and a prepared file. [`KeyPaths`]
//! names them for any circuit, and decides which of them serves. A family of circuits only says
//! where those files are, and which [`Digests`] it trusts.

mod decode;
mod derive;
mod disk;
mod error;
mod layout;
mod multiples;
mod paths;
mod points;
mod prepared;
mod read;
mod setup;
mod srs;
mod trapdoor;

pub use self::disk::has_digest;
pub use self::error::{KeyDamage, KeyError};
pub use self::paths::{Digests, KeyMaterial, KeyPaths, MakeKeyError, ReadError, ReadOptions};
pub use self::points::{KeyForm, ProvingKey};
pub use self::prepared::{
    Derivation, PrepareError, PreparedDamage, PreparedError, PreparedKey, prepare, setup_prepared,
};
pub use self::read::{KeyFile, expect_inputs, read_verifier};
pub use self::setup::{SetupError, setup};
pub use self::srs::{development_srs, read_srs};
pub use self::trapdoor::Trapdoor;
