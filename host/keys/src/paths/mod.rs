//! A key as a set of files, and what can be learned about the key without reading its points.

mod load;
mod make;

use std::fs::File;
use std::path::{Path, PathBuf};

use proofbay_groth16::{CompiledCircuit, Verifier};

pub use self::make::MakeKeyError;
use crate::{
    KeyDamage, KeyError, KeyFile, KeyForm, PreparedError, PreparedKey, has_digest, read_verifier,
};

/// The paths of one key's files. A usable key has its verifying key, and at least one of the
/// `.params` and the prepared file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyPaths {
    /// The proving key, in bellperson's format.
    pub params: PathBuf,
    /// The verifying key. A `.params` file begins with its verifying key, so this can be the same
    /// path as `params`.
    pub vk: PathBuf,
    /// The prepared file, which is used instead of the `.params` whenever possible.
    pub prepared: PathBuf,
    /// The digests of the circuit's production key, if it has one.
    pub production: Option<Digests>,
}

/// The first hex digits of the BLAKE2b-512 of a key's files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Digests {
    /// The digest of the `.params` file.
    pub params: String,
    /// The digest of the `.vk` file.
    pub vk: String,
}

impl KeyPaths {
    /// The paths for a `.params` file that is also used as the `.vk`. The prepared file is in the
    /// same folder. Its name has `.prepared` in place of the extension `.params`, or appended if
    /// the name has any other ending.
    pub fn of_params(params: impl Into<PathBuf>) -> Self {
        let params = params.into();
        let prepared = match params.extension().is_some_and(|it| it.eq_ignore_ascii_case("params"))
        {
            true => params.with_extension("prepared"),
            false => params.with_added_extension("prepared"),
        };
        Self { vk: params.clone(), prepared, params, production: None }
    }

    /// Whether the `.vk` file has the production key's digest.
    pub fn is_production(&self) -> bool {
        self.starts_with_production_vk(&self.vk, u64::MAX)
    }

    /// Reads the verifying key.
    pub fn verifier(&self) -> Result<Verifier, KeyError> {
        read_verifier(&self.vk)
    }

    /// The bytes of the verifying key, which distinguish this key from any other.
    pub fn verifying_key_bytes(&self) -> Result<Vec<u8>, KeyError> {
        crate::read::read_verifying_key_bytes(&self.vk).map_err(|damage| damage.in_file(&self.vk))
    }

    /// Fails if a file that the key needs is missing or cannot be opened. No file is read.
    pub fn require(&self) -> Result<(), KeyError> {
        let open = |path: &Path| {
            File::open(path).map(drop).map_err(|error| KeyDamage::from(error).in_file(path))
        };
        if !self.prepared.exists() {
            open(&self.params)?;
        }
        open(&self.vk)
    }

    /// Opens the `.params` file.
    pub fn open_params(&self, circuit: &CompiledCircuit) -> Result<KeyFile, KeyError> {
        KeyFile::open(&self.params, &self.vk, circuit)
    }

    /// Opens the prepared file, if there is one. A production key's prepared file must have been
    /// made from the production `.params`.
    pub fn open_prepared(&self) -> Option<Result<PreparedKey, PreparedError>> {
        self.prepared.exists().then(|| {
            let key = PreparedKey::open(&self.prepared, &self.vk)?;
            self.params_digest().map_or(Ok(()), |digest| key.expect_source(digest))?;
            Ok(key)
        })
    }

    /// The form of key that a backend would get if it accepts forms up to `best_form`, judging only
    /// by the files' headers.
    pub fn form(&self, best_form: KeyForm) -> KeyForm {
        let prepared = self.open_prepared_for(best_form).and_then(Result::ok);
        prepared.map_or(KeyForm::Params, |key| key.form())
    }

    /// The digest that the `.params` must have, or `None` if this is not the production key.
    fn params_digest(&self) -> Option<&str> {
        let digests = self.production.as_ref().filter(|_| self.is_production())?;
        Some(&digests.params)
    }

    /// Whether the first `bytes` of a file are the production verifying key.
    fn starts_with_production_vk(&self, path: &Path, bytes: u64) -> bool {
        self.production.as_ref().is_some_and(|digests| has_digest(path, bytes, &digests.vk))
    }
}
