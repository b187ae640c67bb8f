//! A folder of keys under upstream's names, and telling production keys from development ones.

mod manifest;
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

pub use self::manifest::{Listing, Manifest, ManifestError};
use crate::aggregator_cache::AggregatorCache;
use crate::{CircuitId, Kind};

const SRS_FILE: &str = "v28-fil-inner-product-v1.srs";
/// A non-interactive PoRep has at most 126 partitions.
const SRS_PROOFS: usize = 128;

/// The folder that holds `.params`, `.vk` and `.srs` files.
///
/// A key is a production key if the folder's [`Manifest`] lists it, and otherwise a development key.
/// Two folders are equal if they give the same files and judge them alike. Clones share the SRS
/// that any of them has read.
#[derive(Clone)]
pub struct KeyFolder {
    path: PathBuf,
    /// The folder of its `.prepared` files.
    prepared: PathBuf,
    manifest: Arc<Manifest>,
    is_named: bool,
    aggregators: Arc<AggregatorCache>,
}

impl PartialEq for KeyFolder {
    fn eq(&self, other: &Self) -> bool {
        let Self { path, prepared, manifest, is_named, aggregators: _ } = self;
        (path, prepared, manifest, is_named)
            == (&other.path, &other.prepared, &other.manifest, &other.is_named)
    }
}

impl Eq for KeyFolder {}

impl fmt::Debug for KeyFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KeyFolder").field(&self.path).finish()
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
        Self {
            prepared: path.clone(),
            path,
            manifest: Arc::default(),
            is_named: true,
            aggregators: Arc::default(),
        }
    }

    /// The machine's own folder: `FIL_PROOFS_PARAMETER_CACHE`, or else [`Self::DEFAULT`]. It is for
    /// production keys, so no development key is made in it or taken from it.
    pub fn of_machine() -> Self {
        let chosen = std::env::var_os("FIL_PROOFS_PARAMETER_CACHE").filter(|path| !path.is_empty());
        Self { is_named: false, ..Self::new(chosen.unwrap_or(Self::DEFAULT.into())) }
    }

    /// The same folder, with its keys and its SRS judged by another network's manifest.
    pub fn with_manifest(self, manifest: Manifest) -> Self {
        Self { manifest: manifest.into(), aggregators: Arc::default(), ..self }
    }

    /// The folder's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The list by which its files are judged.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Whether the caller gave its path. Only [`Self::of_machine`] is not named.
    pub fn is_named(&self) -> bool {
        self.is_named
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

    /// Whether the circuit's verifying key is the one in the manifest.
    pub fn is_production(&self, circuit: CircuitId) -> bool {
        self.starts_with_production_vk(&self.vk_path(circuit), circuit, u64::MAX)
    }

    /// Whether the first `bytes` of a file are `circuit`'s production verifying key.
    fn starts_with_production_vk(&self, path: &Path, circuit: CircuitId, bytes: u64) -> bool {
        has_digest(path, bytes, &self.manifest.listing(circuit.file_stem() + ".vk").digest)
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
            self.refuse_earlier_key(circuit)?;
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
            self.refuse_earlier_key(circuit)?;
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
        if !self.is_named {
            let reason = "it is this machine's folder of production keys; name a folder for development keys";
            return Err(unwritable(&self.path)(io::Error::other(reason)));
        }
        let folder =
            std::fs::create_dir_all(&self.path).and_then(|()| File::open(self.path.join(".")));
        let folder = folder.map_err(unwritable(&self.path))?;
        // Some network file systems cannot lock a folder.
        let _ = folder.lock();
        let vk_bytes = KeyFile::verifying_key_bytes(compiled);
        let mut paths = [self.params_path(circuit), self.vk_path(circuit)].into_iter();
        match paths.find(|path| self.starts_with_production_vk(path, circuit, vk_bytes)) {
            Some(path) => Err(MakeKeyError::Production(path)),
            None => Ok(folder),
        }
    }

    /// Fails if a key without a `.params` still has other files. Nothing could restore those, and
    /// its prepared file may be serving from another folder.
    fn refuse_earlier_key(&self, circuit: CircuitId) -> Result<(), MakeKeyError> {
        let prepared = self.prepared_path(circuit);
        let vk = self.vk_path(circuit);
        if prepared.exists() {
            let reason = format!(
                "{prepared:?} is of an earlier key; delete that and its .vk to get a new one"
            );
            Err(unwritable(&self.params_path(circuit))(io::Error::other(reason)))
        } else if vk.exists() {
            let reason = "it is of an earlier key; name the folder of that key's prepared file, or delete it to get a new one";
            Err(unwritable(&vk)(io::Error::other(reason)))
        } else {
            Ok(())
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
                && !has_digest(&srs, u64::MAX, &self.manifest.listing(SRS_FILE.into()).digest)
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
    fn a_manifest_judges_the_key_and_the_srs_and_sets_folders_apart() {
        let folder = tempfile::tempdir().unwrap();
        let keys = KeyFolder::new(folder.path());
        let circuit: CircuitId = "porep-2k".parse().unwrap();
        let srs = Aggregator::development_srs(4, &mut OsRng);
        std::fs::write(folder.path().join(SRS_FILE), &srs).unwrap();
        std::fs::write(keys.vk_path(circuit), "a key").unwrap();
        let listing_srs = |srs: &[u8]| {
            let entry = |bytes| serde_json::json!({"cid": "Qm", "digest": blake2b_simd::blake2b(bytes).to_hex()[..32]});
            let json = serde_json::json!({circuit.file_stem() + ".vk": entry(&b"a key"[..]), SRS_FILE: entry(srs)});
            keys.clone().with_manifest(Manifest::from_file(json.to_string().as_bytes()).unwrap())
        };

        assert!(!keys.is_production(circuit) && keys.aggregator(circuit, 2).is_ok());
        let [right, wrong] = [&srs[..], b"another SRS"].map(listing_srs);
        assert!(right.is_production(circuit) && right.aggregator(circuit, 2).is_ok());
        assert!(wrong.is_production(circuit) && wrong.aggregator(circuit, 2).is_err());
        assert!(right == listing_srs(&srs) && right != wrong && right != keys);
    }

    #[test]
    fn no_development_key_is_made_in_the_machines_own_folder() {
        let folder = tempfile::tempdir().unwrap();
        let keys = KeyFolder { is_named: false, ..KeyFolder::new(folder.path()) };
        let circuit: CircuitId = "wpost-2k".parse().unwrap();
        let error = keys.begin_setup(circuit, &circuit.compile(None).unwrap()).unwrap_err();
        assert!(error.to_string().contains("name a folder"), "{error}");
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
