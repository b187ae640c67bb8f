//! Keys: reading bellperson's format with checks, making them for development, and preparing them.

mod decode;
mod derive;
mod error;
mod layout;
mod multiples;
mod points;
mod prepared;
mod read;
mod setup;
mod trapdoor;

pub use self::error::{KeyDamage, KeyError};
pub use self::points::{KeyForm, ProvingKey};
pub use self::prepared::{
    Derivation, PrepareError, PreparedDamage, PreparedError, PreparedKey, prepare, setup_prepared,
};
pub use self::read::KeyFile;
pub(crate) use self::read::read_verifying_key;
pub use self::setup::{SetupError, setup, setup_with_trapdoor};
pub use self::trapdoor::Trapdoor;
