//! Choosing which of a key's files to use, and reading it.

use std::time::SystemTime;

use proofbay_groth16::{CompiledCircuit, Verifier};

use crate::{
    KeyDamage, KeyFile, KeyForm, KeyForms, KeyMaterial, KeyPaths, KeyReader, PreparedDamage,
    PreparedError, PreparedKey, ReadError, ReadOptions,
};

impl KeyReader for KeyPaths {
    fn modified(&self) -> Option<SystemTime> {
        crate::disk::changed(&self.params).max(crate::disk::changed(&self.prepared))
    }

    fn form_for(&self, forms: KeyForms) -> KeyForm {
        self.form(forms.best)
    }

    fn check_for(&self, forms: KeyForms) -> Result<(), ReadError> {
        self.check(forms.best)
    }

    fn read(
        &self,
        circuit: CompiledCircuit,
        options: ReadOptions<'_>,
    ) -> Result<(KeyMaterial, Verifier), ReadError> {
        // The path is made absolute because a backend that reads the file itself may have another
        // working folder.
        let path = std::path::absolute(&self.params)
            .map_err(|error| KeyDamage::from(error).in_file(&self.params))?;
        if let Some(key) = self.open_prepared_for(options.forms.best) {
            let (verifier, points) =
                rayon::join(|| self.verifier(), || key?.load(&circuit, options));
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
}

impl KeyPaths {
    /// Fails if [`Self::read`] would, as far as the headers and lengths of the files show. This
    /// needs no circuit.
    pub fn check(&self, best_form: KeyForm) -> Result<(), ReadError> {
        match self.open_prepared_for(best_form) {
            Some(Ok(_)) => Ok(()),
            Some(Err(error)) if !self.params.exists() => Err(error.into()),
            _ => Ok(KeyFile::check_length(&self.params, &self.vk)?),
        }
    }

    /// Opens the prepared file for a backend that accepts forms up to `best_form`. Returns `None`
    /// if there is no such file, or if the backend accepts only a `.params`.
    pub fn open_prepared_for(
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
