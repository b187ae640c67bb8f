//! Making keys and powers of tau.

mod circuit_hash;
mod development;
mod from_powers;
mod prepare_powers;
#[cfg(test)]
mod tests;
mod writer;

use std::io;
use std::path::PathBuf;

use proofbay_groth16::OutputKind;
use proofbay_plugin_api::{Butterflies, G1, G2};

pub use self::development::{development_powers, setup};
pub use self::from_powers::setup_from_powers;
pub use self::prepare_powers::prepare_powers;
use crate::FileError;

/// The kind of output that overwrites only an empty file. Keys use it, since an overwritten key could not be
/// made again.
pub(crate) const ONLY_EMPTY: OutputKind = OutputKind { name: "empty", recognises: |_| false };

/// How many points are read, converted or written at once.
const PIECE: usize = if cfg!(test) { 4 } else { 1 << 16 };

/// A backend's butterflies in both groups.
#[derive(Clone, Copy)]
pub struct Groups<'a> {
    /// The butterflies in G1.
    pub g1: &'a dyn Butterflies<G1>,
    /// The butterflies in G2.
    pub g2: &'a dyn Butterflies<G2>,
}

/// Why no file was made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the variants mean")]
pub enum SetupError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("the backend could not make the points: {0}")]
    Backend(#[from] proofbay_plugin_api::Error),
    #[error("the output {0:?} exists, and is kept; give a new path as the last file")]
    Exists(PathBuf),
    #[error("the curve has no room for 2^{0} powers; ask for at most 2^31")]
    TooManyPowers(u32),
    #[error("cannot write {path:?}: {error}")]
    Write { path: PathBuf, error: io::Error },
}

/// Splits `0..count` into ranges of at most [`PIECE`].
fn pieces(count: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    (0..count).step_by(PIECE).map(move |first| first..count.min(first + PIECE))
}
