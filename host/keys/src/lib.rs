//! Every form of a Groth16 key: reading, checking, preparing and making one.
//!
//! A key has up to three files: bellperson's `.params`, its `.vk`, and a prepared file.
//! [`KeyPaths`] holds their paths for any circuit, and decides which file to read the points from.
//! A family of circuits, such as Filecoin's, only has to say where those files are, and which
//! [`Digests`] it trusts. A family whose keys have another format, such as circom, implements
//! [`KeyReader`] itself, and prepares its keys with [`prepare_coset`].

mod decode;
mod derive;
mod disk;
mod error;
mod form;
mod group_ops;
mod layout;
mod multiples;
mod paths;
mod points;
mod prepared;
mod read;
mod reader;
mod setup;
mod srs;
mod trapdoor;

#[doc(hidden)]
pub use self::derive::Element;
pub use self::disk::{changed, has_digest, reserve};
pub use self::error::{KeyDamage, KeyError};
pub use self::form::{KeyForm, KeyForms};
pub use self::group_ops::GroupOps;
#[doc(hidden)]
pub use self::multiples::{Multiple, make_and_write};
pub use self::paths::{Digests, KeyPaths, MakeKeyError};
pub use self::points::ProvingKey;
pub use self::prepared::{
    Conversion, Derivation, PrepareError, PreparedDamage, PreparedError, PreparedKey, prepare,
    prepare_coset, setup_prepared,
};
pub use self::read::{KeyFile, expect_inputs, read_verifier};
pub use self::reader::{KeyMaterial, KeyReader, ReadError, ReadOptions};
pub use self::setup::{SetupError, setup};
pub use self::srs::{development_srs, read_srs};
pub use self::trapdoor::{CosetTrapdoor, Trapdoor, coset_logarithms};
