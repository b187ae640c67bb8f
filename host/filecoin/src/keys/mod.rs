//! A folder of keys under upstream's names, and telling production keys from development ones.

mod prepared;

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use proofbay_groth16::{
    Aggregator, CompiledCircuit, KeyDamage, KeyError, KeyFile, Progress, SetupError, Trapdoor,
    Verifier, WholeFile, setup_prepared, setup_with_trapdoor,
};
use proofbay_plugin_api::FixedBase;
use rand::rngs::OsRng;
use storage_proofs_core::parameter_cache::{PARAMETERS, SRS_PARAMETERS};

use crate::aggregator_cache::AggregatorCache;
use crate::{CircuitId, Kind};

const SRS_FILE: &str = "v28-fil-inner-product-v1.srs";
/// A non-interactive PoRep has at most 126 partitions.
const SRS_PROOFS: usize = 128;

/// The folder that holds `.params`, `.vk` and `.srs` files.
///
/// Clones share the SRS that any of them has read.
#[derive(Clone)]
pub struct KeyFolder {
    path: PathBuf,
    /// The folder of its `.prepared` files.
    prepared: PathBuf,
    aggregators: Arc<AggregatorCache>,
}

impl fmt::Debug for KeyFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KeyFolder").field(&self.path).finish()
    }
}

/// A production file, as upstream's manifest lists it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing {
    /// The file's name.
    pub name: String,
    /// Its IPFS content identifier.
    pub cid: String,
    /// The first 32 hex digits of its BLAKE2b-512.
    pub digest: String,
}

impl CircuitId {
    /// Its proving key, its verifying key, and for a PoRep the SRS of the non-interactive type.
    pub fn listings(self) -> Vec<Listing> {
        let keys = [".params", ".vk"]
            .map(|extension| PARAMETERS.get_key_value(&(self.file_stem() + extension)));
        let srs = SRS_PARAMETERS.get_key_value(SRS_FILE).filter(|_| self.kind == Kind::PoRep);
        let listed = keys.into_iter().chain([srs]).flatten();
        listed
            .map(|(name, data)| Listing {
                name: name.clone(),
                cid: data.cid.clone(),
                digest: data.digest.clone(),
            })
            .collect()
    }
}

/// Why [`KeyFolder::setup`] made no key.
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

impl KeyFolder {
    /// Where Filecoin's tools keep keys unless they are told otherwise.
    pub const DEFAULT: &str = "/var/tmp/filecoin-proof-parameters";

    /// The folder at `path`, which need not exist.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self { prepared: path.clone(), path, aggregators: Arc::default() }
    }

    /// The path of a circuit's proving key.
    pub fn params_path(&self, circuit: CircuitId) -> PathBuf {
        self.path.join(circuit.file_stem() + ".params")
    }

    /// The path of a circuit's verifying key.
    pub fn vk_path(&self, circuit: CircuitId) -> PathBuf {
        self.path.join(circuit.file_stem() + ".vk")
    }

    /// Reads a circuit's verifying key.
    pub fn verifier(&self, circuit: CircuitId) -> Result<Verifier, KeyError> {
        Verifier::read(&self.vk_path(circuit))
    }

    /// Fails if a circuit's `.params` or `.vk` cannot be opened. This reads neither.
    pub fn require(&self, circuit: CircuitId) -> Result<(), KeyError> {
        let open = |path: PathBuf| {
            File::open(&path).map(drop).map_err(|error| KeyDamage::from(error).in_file(&path))
        };
        open(self.params_path(circuit)).and(open(self.vk_path(circuit)))
    }

    /// Opens a circuit's proving key.
    pub fn open(
        &self,
        circuit: CircuitId,
        compiled: &CompiledCircuit,
    ) -> Result<KeyFile, KeyError> {
        KeyFile::open(&self.params_path(circuit), &self.vk_path(circuit), compiled)
    }

    /// Whether the circuit's verifying key is the one in upstream's manifest.
    pub fn is_production(&self, circuit: CircuitId) -> bool {
        starts_with_production_vk(&self.vk_path(circuit), circuit, u64::MAX)
    }

    /// Makes a development key for `circuit`, and for a PoRep an SRS, unless they are there.
    /// Returns whether it made the key.
    pub fn setup(
        &self,
        circuit: CircuitId,
        compiled: &CompiledCircuit,
        backend: &dyn FixedBase,
        progress: Progress<'_>,
    ) -> Result<bool, MakeKeyError> {
        Ok(self.setup_with_trapdoor(circuit, compiled, backend, progress)?.is_some())
    }

    /// As [`Self::setup`]. If it made the key, it returns that key's trapdoor.
    pub fn setup_with_trapdoor(
        &self,
        circuit: CircuitId,
        compiled: &CompiledCircuit,
        backend: &dyn FixedBase,
        progress: Progress<'_>,
    ) -> Result<Option<Trapdoor>, MakeKeyError> {
        let params = self.params_path(circuit);
        let vk = self.vk_path(circuit);
        let _lock = self.begin_setup(circuit, compiled)?;

        let mut made = None;
        if !params.exists() {
            let prepared = self.prepared_path(circuit);
            if prepared.exists() {
                let reason =
                    format!("{prepared:?} is of an earlier key; delete that to get a new one");
                return Err(unwritable(&params)(io::Error::other(reason)));
            }
            let file = WholeFile::create(&params).map_err(unwritable(&params))?;
            let (vk_contents, trapdoor) =
                setup_with_trapdoor(compiled, backend, &mut OsRng, file.file(), progress)?;
            made = Some(trapdoor);
            file.commit().map_err(unwritable(&params))?;
            WholeFile::write(&vk, &vk_contents).map_err(unwritable(&vk))?;
        } else if !vk.exists() {
            // A proving key begins with its verifying key.
            let mut contents = vec![0; KeyFile::verifying_key_bytes(compiled) as usize];
            File::open(&params)
                .and_then(|mut file| file.read_exact(&mut contents))
                .map_err(|error| KeyDamage::from(error).in_file(&params))?;
            WholeFile::write(&vk, &contents).map_err(unwritable(&vk))?;
        }
        self.open(circuit, compiled)?;
        self.setup_srs(circuit).map(|()| made)
    }

    /// As [`Self::setup`], but a new key has a prepared file and no `.params`. A key that has either
    /// is kept as it is.
    pub fn setup_prepared(
        &self,
        circuit: CircuitId,
        compiled: &CompiledCircuit,
        backend: &dyn FixedBase,
        progress: Progress<'_>,
    ) -> Result<bool, MakeKeyError> {
        let _lock = self.begin_setup(circuit, compiled)?;
        let (path, vk) = (self.prepared_path(circuit), self.vk_path(circuit));
        let is_new = !path.exists() && !self.params_path(circuit).exists();
        if is_new {
            if vk.exists() {
                let reason = "it is of an earlier key; name the folder of that key's prepared file, or delete it to get a new one";
                return Err(unwritable(&vk)(io::Error::other(reason)));
            }
            std::fs::create_dir_all(&self.prepared).map_err(unwritable(&self.prepared))?;
            let file = WholeFile::create(&vk).map_err(unwritable(&vk))?;
            let contents = setup_prepared(compiled, backend, &mut OsRng, &path, progress)?;
            file.finish(&contents).map_err(unwritable(&vk))?;
        }
        self.setup_srs(circuit).map(|()| is_new)
    }

    /// Makes the folder, and fails if it has the circuit's production key. Other setups in it wait
    /// until the result is dropped, so that a key's files are all of one setup.
    fn begin_setup(
        &self,
        circuit: CircuitId,
        compiled: &CompiledCircuit,
    ) -> Result<File, MakeKeyError> {
        let folder =
            std::fs::create_dir_all(&self.path).and_then(|()| File::open(self.path.join(".")));
        let folder = folder.map_err(unwritable(&self.path))?;
        // Some network file systems cannot lock a folder.
        let _ = folder.lock();
        let vk_bytes = KeyFile::verifying_key_bytes(compiled);
        let mut paths = [self.params_path(circuit), self.vk_path(circuit)].into_iter();
        match paths.find(|path| starts_with_production_vk(path, circuit, vk_bytes)) {
            Some(path) => Err(MakeKeyError::Production(path)),
            None => Ok(folder),
        }
    }

    fn setup_srs(&self, circuit: CircuitId) -> Result<(), MakeKeyError> {
        let srs = self.path.join(SRS_FILE);
        if circuit.kind == Kind::PoRep && !srs.exists() {
            WholeFile::write(&srs, &Aggregator::development_srs(SRS_PROOFS, &mut OsRng))
                .map_err(unwritable(&srs))?;
        }
        Ok(())
    }

    /// The SRS for an aggregate of `proofs` proofs under `circuit`'s key.
    pub(crate) fn aggregator(
        &self,
        circuit: CircuitId,
        proofs: usize,
    ) -> Result<Arc<Aggregator>, KeyError> {
        let srs = self.path.join(SRS_FILE);
        let vk = self.vk_path(circuit);
        self.aggregators.get_or_read((circuit, proofs), &srs, &vk, || {
            let aggregator = Aggregator::read(&srs, proofs)?;
            // The chain verifies with the production SRS, and would reject an aggregate made with
            // another, although that verifies here.
            if self.is_production(circuit)
                && !has_digest(&srs, u64::MAX, &SRS_PARAMETERS[SRS_FILE].digest)
            {
                return Err(KeyDamage::Unpaired(vk.clone()).in_file(&srs));
            }
            Ok(aggregator)
        })
    }
}

fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> MakeKeyError {
    move |error| MakeKeyError::Write { path: path.to_owned(), error }
}

/// Whether the first `bytes` of a file are `circuit`'s production verifying key.
fn starts_with_production_vk(path: &Path, circuit: CircuitId, bytes: u64) -> bool {
    has_digest(path, bytes, &PARAMETERS[&(circuit.file_stem() + ".vk")].digest)
}

/// Whether the BLAKE2b-512 of the first `bytes` of a file begins with the hex digits `digest`.
fn has_digest(path: &Path, bytes: u64, digest: &str) -> bool {
    let mut state = blake2b_simd::State::new();
    let read = File::open(path).and_then(|file| io::copy(&mut file.take(bytes), &mut state));
    read.is_ok() && state.finalize().to_hex().starts_with(digest)
}

#[cfg(test)]
mod tests {
    use std::panic::{RefUnwindSafe, UnwindSafe};

    use rayon::prelude::*;

    use super::*;

    #[test]
    fn the_srs_is_read_once_until_it_or_the_verifying_key_changes() {
        let folder = tempfile::tempdir().unwrap();
        let keys = KeyFolder::new(folder.path());
        let circuit = "porep-2k".parse().unwrap();
        let srs = folder.path().join(SRS_FILE);
        let write_srs =
            || WholeFile::write(&srs, &Aggregator::development_srs(4, &mut OsRng)).unwrap();
        let read = || keys.clone().aggregator(circuit, 2);

        assert!(read().is_err());
        write_srs();
        // From rayon's threads, which the reading also uses.
        let all: Vec<_> = (0..64).into_par_iter().map(|_| read().unwrap()).collect();
        assert!(all.iter().all(|aggregator| Arc::ptr_eq(aggregator, &all[0])));
        assert!(!Arc::ptr_eq(&keys.aggregator(circuit, 4).unwrap(), &all[0]));

        let write_vk = || WholeFile::write(&keys.vk_path(circuit), b"a key").unwrap();
        for change in [&write_srs as &dyn Fn(), &write_vk, &write_vk] {
            let before = read().unwrap();
            change();
            let after = read().unwrap();
            assert!(!Arc::ptr_eq(&before, &after) && Arc::ptr_eq(&after, &read().unwrap()));
        }
        std::fs::write(&srs, "").unwrap();
        assert!(read().is_err());
    }

    #[test]
    fn shared_state_costs_no_auto_trait() {
        fn has_all<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
        has_all::<KeyFolder>();
        has_all::<Arc<Aggregator>>();
        has_all::<CompiledCircuit>();
    }

    #[test]
    fn a_digest_is_of_the_first_bytes_only() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "abc and more").unwrap();
        // RFC 7693, appendix A.
        let abc = "ba80a53f981c4d0d6a2797b69f12f6e9";
        assert!(has_digest(file.path(), 3, abc));
        assert!(!has_digest(file.path(), u64::MAX, abc));
    }
}
