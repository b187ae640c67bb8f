//! Prepared keys: files whose points are checked, decoded and laid out as backends take them.
//!
//! A file is a [`Header`](header::Header), and from byte 4,096 a [`ProvingKey`](super::ProvingKey)'s
//! buffer. `docs/reference/keys.md` has the format.

mod error;
mod from_coset;
mod from_trapdoor;
mod header;
mod make;
mod partial;
mod read;
mod steps;

pub use self::error::{PrepareError, PreparedDamage, PreparedError};
pub use self::from_coset::{Conversion, prepare_coset};
pub use self::from_trapdoor::setup_prepared;
pub use self::make::{Derivation, prepare};
pub use self::read::PreparedKey;
