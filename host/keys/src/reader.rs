//! The one way from a key's files to a backend.

use std::path::PathBuf;
use std::time::SystemTime;

use proofbay_groth16::{CompiledCircuit, Progress, Verifier};

use crate::{KeyError, KeyForm, KeyForms, PreparedError, ProvingKey};

/// Chooses among a key's files, and reads the one that serves. Every method may block on storage.
pub trait KeyReader: Send + Sync {
    /// When a file that it might read last changed.
    fn modified(&self) -> Option<SystemTime>;

    /// The form that a backend which takes `forms` would get, as far as headers show.
    fn form_for(&self, forms: KeyForms) -> KeyForm;

    /// Fails if [`Self::read`] would, as far as the headers and lengths of the files show.
    fn check_for(&self, forms: KeyForms) -> Result<(), ReadError>;

    /// Reads and checks the key. Its prepared file serves if that is sound and the backend takes its
    /// form. Otherwise the file that was prepared does.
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
    /// The file that they came from.
    pub path: PathBuf,
}

/// How a key should be read. The default copies all points of the best form that the key has.
#[derive(Clone, Copy)]
pub struct ReadOptions<'a> {
    /// Whether its queries are needed in memory. They are not for a backend that reads the file.
    pub queries: bool,
    /// The forms that the backend takes.
    pub forms: KeyForms,
    /// Whether there is memory for a copy of the `.params` file's points.
    pub may_copy: bool,
    /// To be told of the bytes as they are read.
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
    /// Has a prepared file mapped, and not copied.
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
    /// Only the `.params` can serve, and [`ReadOptions::may_copy`] forbids that.
    #[error("the key's prepared file cannot be mapped")]
    NotMappable,
    /// A family's own file cannot be used.
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
}
