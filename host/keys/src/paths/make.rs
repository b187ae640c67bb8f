//! Making a key's files: a development key, and the prepared file of any key.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use proofbay_groth16::{CompiledCircuit, Progress, WholeFile};
use proofbay_plugin_api::{Butterflies, FixedBase};
use rand::rngs::OsRng;

use crate::{
    Derivation, KeyDamage, KeyError, KeyFile, KeyForm, KeyPaths, PrepareError, SetupError, Trapdoor,
};

/// Why [`KeyPaths::setup`] made no key.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say what the variants mean")]
pub enum MakeKeyError {
    #[error(
        "{0:?} is a production key, which is never overwritten; give development keys a folder of their own"
    )]
    Production(PathBuf),
    #[error(transparent)]
    Existing(#[from] KeyError),
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error("cannot write {path:?}: {error}")]
    Write { path: PathBuf, error: io::Error },
}

impl KeyPaths {
    /// Makes the prepared file from the `.params`, replacing any prepared file that the key already
    /// has.
    pub fn prepare(
        &self,
        circuit: &CompiledCircuit,
        derivation: Derivation<'_>,
        progress: Progress<'_>,
    ) -> Result<(), PrepareError> {
        let source = self.open_params(circuit)?;
        let folder = folder_of(&self.prepared);
        std::fs::create_dir_all(folder)
            .map_err(|error| PrepareError::Write { path: folder.into(), error })?;
        crate::prepare(&source, circuit, derivation, self.params_digest(), &self.prepared, progress)
    }

    /// Makes the prepared file, unless the key already has a valid one. With `butterflies` the file
    /// is derived, and without it holds the points of the `.params`. Returns the file's form, and
    /// whether the file is new.
    pub fn ensure_prepared(
        &self,
        circuit: &CompiledCircuit,
        butterflies: Option<&dyn Butterflies>,
        progress: Progress<'_>,
    ) -> Result<(KeyForm, bool), PrepareError> {
        let (form, derivation) = match butterflies {
            Some(butterflies) => (KeyForm::Derived, Derivation::Points(butterflies)),
            None => (KeyForm::Prepared, Derivation::None),
        };
        // Deriving is slow, so an existing derived file is kept even if only a plain one is asked
        // for.
        if let Some(Ok(key)) = self.open_prepared()
            && key.form() >= form
            && key.expect_circuit(circuit).and_then(|()| key.verify(&|_, _| ())).is_ok()
            && self.open_params(circuit).map_or(true, |source| key.is_made_from(&source))
        {
            return Ok((key.form(), false));
        }
        self.prepare(circuit, derivation, progress)?;
        Ok((form, true))
    }

    /// Makes a development key's `.params` and `.vk`, unless they are there. If it made the key, it
    /// returns that key's trapdoor. Whoever makes a key can forge proofs under it.
    pub fn setup(
        &self,
        circuit: &CompiledCircuit,
        backend: &dyn FixedBase,
        progress: Progress<'_>,
    ) -> Result<Option<Trapdoor>, MakeKeyError> {
        let Self { params, vk, .. } = self;
        let _lock = self.begin_setup(circuit)?;

        let mut made = None;
        if !params.exists() {
            self.refuse_earlier_key()?;
            let file = WholeFile::create(params).map_err(unwritable(params))?;
            let (_, trapdoor) = crate::setup(circuit, backend, &mut OsRng, file.file(), progress)?;
            made = Some(trapdoor);
            file.commit().map_err(unwritable(params))?;
        }
        if !vk.exists() {
            // A proving key begins with its verifying key.
            let mut contents = vec![0; KeyFile::verifying_key_bytes(circuit) as usize];
            File::open(params)
                .and_then(|mut file| file.read_exact(&mut contents))
                .map_err(|error| KeyDamage::from(error).in_file(params))?;
            WholeFile::write(vk, &contents).map_err(unwritable(vk))?;
        }
        self.open_params(circuit)?;
        Ok(made)
    }

    /// Makes a development key that has a derived prepared file and a `.vk`, and no `.params`. An
    /// existing key is left unchanged. Returns whether a new key was made.
    pub fn setup_prepared(
        &self,
        circuit: &CompiledCircuit,
        backend: &dyn FixedBase,
        progress: Progress<'_>,
    ) -> Result<bool, MakeKeyError> {
        let Self { params, vk, prepared, .. } = self;
        if vk == params {
            let reason = "a key without a .params needs a .vk file of its own; name one";
            return Err(unwritable(vk)(io::Error::other(reason)));
        }
        let _lock = self.begin_setup(circuit)?;
        let is_new = !prepared.exists() && !params.exists();
        if is_new {
            self.refuse_earlier_key()?;
            let folder = folder_of(prepared);
            std::fs::create_dir_all(folder).map_err(unwritable(folder))?;
            let file = WholeFile::create(vk).map_err(unwritable(vk))?;
            let contents = crate::setup_prepared(circuit, backend, &mut OsRng, prepared, progress)?;
            file.finish(&contents).map_err(unwritable(vk))?;
        }
        Ok(is_new)
    }

    /// Creates and locks the folder of the `.params`, and fails if the production key is there.
    /// Other setups in that folder wait until the returned file is dropped, so that all of a key's
    /// files come from one setup.
    fn begin_setup(&self, circuit: &CompiledCircuit) -> Result<File, MakeKeyError> {
        let path = folder_of(&self.params);
        let folder = std::fs::create_dir_all(path).and_then(|()| File::open(path));
        let folder = folder.map_err(unwritable(path))?;
        // Some network file systems cannot lock a folder.
        let _ = folder.lock();
        let vk_bytes = KeyFile::verifying_key_bytes(circuit);
        let mut paths = [&self.params, &self.vk].into_iter();
        match paths.find(|path| self.starts_with_production_vk(path, vk_bytes)) {
            Some(path) => Err(MakeKeyError::Production(path.clone())),
            None => Ok(folder),
        }
    }

    /// Fails if an earlier key has left a prepared file or a `.vk` here. Without the `.params`,
    /// nothing could restore those files after a new setup overwrote them. A `.vk` alone counts
    /// too, because its prepared file may be in use from another folder.
    fn refuse_earlier_key(&self) -> Result<(), MakeKeyError> {
        let Self { params, vk, prepared, .. } = self;
        if prepared.exists() {
            let reason = format!(
                "{prepared:?} is of an earlier key; delete that and its .vk to get a new one"
            );
            Err(unwritable(params)(io::Error::other(reason)))
        } else if vk.exists() {
            let reason = "it is of an earlier key; name the folder of that key's prepared file, or delete it to get a new one";
            Err(unwritable(vk)(io::Error::other(reason)))
        } else {
            Ok(())
        }
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> MakeKeyError {
    move |error| MakeKeyError::Write { path: path.to_owned(), error }
}
