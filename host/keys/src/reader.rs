//! The interface through which every key is read from its files for a backend.

use std::path::PathBuf;
use std::time::SystemTime;

use proofbay_groth16::{CompiledCircuit, Progress, Verifier};

use crate::{KeyError, KeyForm, KeyForms, PreparedError, ProvingKey};

/// Chooses which of a key's files to use, and reads it. Every method may block on storage.
pub trait KeyReader: Send + Sync {
    /// The latest time at which any file that the points might be read from changed.
    fn modified(&self) -> Option<SystemTime>;

    /// The form of key that a backend would get if it accepts `forms`, judging only by the files'
    /// headers.
    fn form_for(&self, forms: KeyForms) -> KeyForm;

    /// Fails if [`Self::read`] would, as far as the headers and lengths of the files show.
    fn check_for(&self, forms: KeyForms) -> Result<(), ReadError>;

    /// Reads and checks the key. The prepared file is used if it is valid and the backend accepts
    /// its form. Otherwise the original key file, such as the `.params`, is used.
    fn read(
        &self,
        circuit: CompiledCircuit,
        options: ReadOptions<'_>,
    ) -> Result<(KeyMaterial, Verifier), ReadError>;
}

/// A key in the host's memory, which a backend borrows for as long as it has the key loaded.
pub struct KeyMaterial {
    /// The circuit.
    pub circuit: CompiledCircuit,
    /// The points, decoded and checked against that circuit.
    pub points: ProvingKey,
    /// The path of the original key file, for a backend that reads the file itself. It names the
    /// `.params` even if the points came from a prepared file.
    pub path: PathBuf,
}

/// How a key should be read. The default copies all points of the best form that the key has.
#[derive(Clone, Copy)]
pub struct ReadOptions<'a> {
    /// Whether the key's queries must be kept in memory. A backend that reads the file itself does
    /// not need them.
    pub queries: bool,
    /// The forms that the backend accepts.
    pub forms: KeyForms,
    /// Whether there is memory for a copy of the `.params` file's points.
    pub may_copy: bool,
    /// Reports the bytes as they are read.
    pub progress: Progress<'a>,
    pub(crate) maps: bool,
}

impl Default for ReadOptions<'_> {
    fn default() -> Self {
        Self {
            queries: true,
            forms: KeyForms::ALL,
            may_copy: true,
            progress: &|_, _| (),
            maps: false,
        }
    }
}

impl ReadOptions<'_> {
    /// Asks for a prepared file to be mapped instead of copied.
    ///
    /// # Safety
    ///
    /// As for [`PreparedKey::map`](crate::PreparedKey::map).
    pub unsafe fn map_prepared(&mut self) {
        self.maps = true;
    }
}

/// Why [`KeyReader::read`] gave no key.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The `.params` or the `.vk` cannot be used.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// The prepared file cannot be used, and there is no `.params`.
    #[error(transparent)]
    Prepared(#[from] PreparedError),
    /// Only the `.params` is usable, and [`ReadOptions::may_copy`] forbids copying its points.
    #[error("the key's prepared file cannot be mapped")]
    NotMappable,
    /// A key file in another format, such as a `.zkey`, cannot be used.
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
}
