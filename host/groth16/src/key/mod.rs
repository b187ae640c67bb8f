//! Keys: reading bellperson's format with checks, making them for development, and preparing them.

mod decode;
mod derive;
mod error;
mod layout;
mod points;
mod prepared;
mod qap;
mod read;
mod setup;

pub use self::error::{KeyDamage, KeyError};
pub use self::points::{KeyForm, ProvingKey};
pub use self::prepared::{
    Derivation, PrepareError, PreparedDamage, PreparedError, PreparedKey, prepare,
};
pub use self::read::KeyFile;
pub(crate) use self::read::read_verifying_key;
pub use self::setup::{SetupError, Trapdoor, setup, setup_with_trapdoor};
