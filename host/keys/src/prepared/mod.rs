//! Prepared keys: files whose points are already checked, decoded and in the layout that backends
//! use.
//!
//! A file starts with a [`Header`](header::Header). The buffer of a
//! [`ProvingKey`](super::ProvingKey) follows at byte 4,096. `docs/reference/keys.md` describes the
//! format.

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
