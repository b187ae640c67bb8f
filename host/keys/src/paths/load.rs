//! Choosing among a key's files, and reading the one that serves.

use std::path::PathBuf;

use proofbay_groth16::{CompiledCircuit, Progress, Verifier};

use crate::{
    KeyDamage, KeyError, KeyFile, KeyForm, KeyPaths, PreparedDamage, PreparedError, PreparedKey,
    ProvingKey,
};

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
    /// The best form that the backend takes.
    pub best_form: KeyForm,
    /// Whether there is memory for a copy of the `.params` file's points.
    pub may_copy: bool,
    /// To be told of the bytes as they are read.
    pub progress: Progress<'a>,
    maps: bool,
}

impl Default for ReadOptions<'_> {
    fn default() -> Self {
        Self {
            queries: true,
            best_form: KeyForm::Derived,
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
    /// As for [`PreparedKey::map`].
    pub unsafe fn map_prepared(&mut self) {
        self.maps = true;
    }
}

/// Why [`KeyPaths::read`] gave no key.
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
}

impl KeyPaths {
    /// Reads and checks the key. Its prepared file serves if that is sound and the backend takes its
    /// form. Otherwise its `.params` does.
    pub fn read(
        &self,
        circuit: CompiledCircuit,
        options: ReadOptions<'_>,
    ) -> Result<(KeyMaterial, Verifier), ReadError> {
        // A backend that reads the file itself may do so from another working folder.
        let path = std::path::absolute(&self.params)
            .map_err(|error| KeyDamage::from(error).in_file(&self.params))?;
        if let Some(key) = self.open_prepared_for(options.best_form) {
            let (verifier, points) =
                rayon::join(|| self.verifier(), || read_prepared(&key?, &circuit, options));
            let verifier = verifier?;
            match points {
                Ok(points) => return Ok((KeyMaterial { circuit, points, path }, verifier)),
                Err(error) if self.params.exists() => tracing::warn!("{error}; the .params serves"),
                Err(error) => return Err(error.into()),
            }
        }
        if !options.may_copy {
            return Err(ReadError::NotMappable);
        }
        let file = self.open_params(&circuit)?;
        let (verifier, points) =
            rayon::join(|| self.verifier(), || file.decode(options.queries, options.progress));
        Ok((KeyMaterial { circuit, points: points?, path }, verifier?))
    }

    /// Fails if [`Self::read`] would, as far as the headers and lengths of the files show. This
    /// needs no circuit.
    pub fn check(&self, best_form: KeyForm) -> Result<(), ReadError> {
        match self.open_prepared_for(best_form) {
            Some(Ok(_)) => Ok(()),
            Some(Err(error)) if !self.params.exists() => Err(error.into()),
            _ => Ok(KeyFile::check_length(&self.params, &self.vk)?),
        }
    }

    /// The prepared file, unless there is none or the backend takes only a `.params`.
    pub(super) fn open_prepared_for(
        &self,
        best_form: KeyForm,
    ) -> Option<Result<PreparedKey, PreparedError>> {
        if best_form == KeyForm::Params {
            return None;
        }
        Some(self.open_prepared()?.and_then(|key| match key.form() <= best_form {
            true => Ok(key),
            false => Err(PreparedDamage::Derived.in_file(&self.prepared)),
        }))
    }
}

fn read_prepared(
    key: &PreparedKey,
    circuit: &CompiledCircuit,
    options: ReadOptions<'_>,
) -> Result<ProvingKey, PreparedError> {
    match options.maps {
        // SAFETY: the caller of `map_prepared` has answered for changes to the file.
        true => unsafe { key.map(circuit, options.progress) },
        false => key.read(circuit, options.progress),
    }
}
