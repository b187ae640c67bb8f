//! A folder of key files that have upstream's names. It also distinguishes production keys from
//! development keys.

mod manifest;

use std::fmt;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use proofbay_groth16::{Aggregator, CompiledCircuit, Progress, Verifier, WholeFile};
use proofbay_keys::{
    Digests, KeyDamage, KeyError, KeyPaths, MakeKeyError, Trapdoor, development_srs, has_digest,
    read_srs,
};
use proofbay_plugin_api::FixedBase;
use rand::rngs::OsRng;

pub use self::manifest::{Listing, Manifest, ManifestError};
use crate::aggregator_cache::AggregatorCache;
use crate::{CircuitId, Kind, SectorSize};

const SRS_FILE: &str = "v28-fil-inner-product-v1.srs";
/// A non-interactive PoRep has at most 126 partitions.
const SRS_PROOFS: usize = 128;

/// The folder that holds `.params`, `.vk` and `.srs` files.
///
/// A key is a production key if the folder's [`Manifest`] lists it, and otherwise a development
/// key. Two `KeyFolder`s are equal if they have the same paths and the same manifest, and agree on
/// [`Self::is_named`]. Clones share one cache of the SRS.
#[derive(Clone)]
pub struct KeyFolder {
    path: PathBuf,
    /// The folder that holds the `.prepared` files.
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

    /// The machine's default folder: `FIL_PROOFS_PARAMETER_CACHE`, or else [`Self::DEFAULT`]. It is
    /// meant for production keys, so no development key is made in it or loaded from it.
    pub fn of_machine() -> Self {
        let chosen = std::env::var_os("FIL_PROOFS_PARAMETER_CACHE").filter(|path| !path.is_empty());
        Self { is_named: false, ..Self::new(chosen.unwrap_or(Self::DEFAULT.into())) }
    }

    /// The same folder, but its keys and its SRS are checked against another network's manifest.
    pub fn with_manifest(self, manifest: Manifest) -> Self {
        Self { manifest: manifest.into(), aggregators: Arc::default(), ..self }
    }

    /// The folder's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The manifest that the folder's files are checked against.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Whether the caller chose the folder's path. This is false only for [`Self::of_machine`].
    pub fn is_named(&self) -> bool {
        self.is_named
    }

    /// The same folder, but its prepared keys are kept in `folder`.
    pub fn with_prepared_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { prepared: folder.into(), ..self }
    }

    /// Where a circuit's files are, and the digests that the manifest has for them.
    pub fn paths(&self, circuit: CircuitId) -> KeyPaths {
        let stem = circuit.file_stem();
        let digest = |extension| self.manifest.listing(format!("{stem}.{extension}")).digest;
        KeyPaths {
            params: self.path.join(format!("{stem}.params")),
            vk: self.path.join(format!("{stem}.vk")),
            prepared: self.prepared.join(format!("{stem}.prepared")),
            production: Some(Digests { params: digest("params"), vk: digest("vk") }),
        }
    }

    /// The path of a circuit's proving key.
    pub fn params_path(&self, circuit: CircuitId) -> PathBuf {
        self.paths(circuit).params
    }

    /// The path of a circuit's verifying key.
    pub fn vk_path(&self, circuit: CircuitId) -> PathBuf {
        self.paths(circuit).vk
    }

    /// The path of a circuit's prepared key.
    pub fn prepared_path(&self, circuit: CircuitId) -> PathBuf {
        self.paths(circuit).prepared
    }

    /// Reads a circuit's verifying key.
    pub fn verifier(&self, circuit: CircuitId) -> Result<Verifier, KeyError> {
        self.paths(circuit).verifier()
    }

    /// Whether the circuit's verifying key is the one in the manifest.
    pub fn is_production(&self, circuit: CircuitId) -> bool {
        self.paths(circuit).is_production()
    }

    /// Runs [`KeyPaths::setup`] for a circuit's key. For a PoRep it also writes a development SRS,
    /// unless the folder already has an SRS.
    pub fn setup(
        &self,
        circuit: CircuitId,
        compiled: &CompiledCircuit,
        backend: &dyn FixedBase,
        progress: Progress<'_>,
    ) -> Result<Option<Trapdoor>, MakeKeyError> {
        self.make(circuit, |paths| paths.setup(compiled, backend, progress))
    }

    /// [`KeyPaths::setup_prepared`] for a circuit's key, with an SRS as in [`Self::setup`].
    pub fn setup_prepared(
        &self,
        circuit: CircuitId,
        compiled: &CompiledCircuit,
        backend: &dyn FixedBase,
        progress: Progress<'_>,
    ) -> Result<bool, MakeKeyError> {
        self.make(circuit, |paths| paths.setup_prepared(compiled, backend, progress))
    }

    fn make<T>(
        &self,
        circuit: CircuitId,
        make_key: impl FnOnce(KeyPaths) -> Result<T, MakeKeyError>,
    ) -> Result<T, MakeKeyError> {
        if !self.is_named {
            let reason = "it is this machine's folder of production keys; name a folder for development keys";
            return Err(MakeKeyError::Write {
                path: self.path.clone(),
                error: io::Error::other(reason),
            });
        }
        let made = make_key(self.paths(circuit))?;
        // Lock the folder, so that two concurrent setups do not each write an SRS. A failure to
        // lock is ignored, because some network file systems cannot lock a folder.
        let _lock = File::open(self.path.join(".")).inspect(|folder| drop(folder.lock()));
        let path = self.path.join(SRS_FILE);
        if circuit.kind == Kind::PoRep && !path.exists() {
            WholeFile::write(&path, &development_srs(SRS_PROOFS, &mut OsRng))
                .map_err(|error| MakeKeyError::Write { path, error })?;
        }
        Ok(made)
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
            let aggregator = read_srs(&srs, proofs)?;
            // The chain verifies with the production SRS. It would reject an aggregate made with
            // any other SRS, even though that aggregate verifies here.
            if self.is_production(circuit)
                && !has_digest(&srs, u64::MAX, &self.manifest.listing(SRS_FILE.into()).digest)
            {
                return Err(KeyDamage::Unpaired(vk.clone()).in_file(&srs));
            }
            Ok(aggregator)
        })
    }
}

impl CircuitId {
    /// Whether its key is large enough for preparing to be worth an operator's while.
    pub fn is_worth_preparing(self) -> bool {
        self.size >= SectorSize::GiB32 && self.kind != Kind::WinningPoSt
    }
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
        let write_srs = || WholeFile::write(&srs, &development_srs(4, &mut OsRng)).unwrap();
        let read = || keys.clone().aggregator(circuit, 2);

        assert!(read().is_err());
        write_srs();
        // Call from rayon's threads. Reading the SRS uses rayon too, so a deadlock would show here.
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
        let srs = development_srs(4, &mut OsRng);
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
        let error = keys.make(circuit, |_| Ok(())).unwrap_err();
        assert!(error.to_string().contains("name a folder"), "{error}");
    }

    #[test]
    fn shared_state_costs_no_auto_trait() {
        fn has_all<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
        has_all::<KeyFolder>();
        has_all::<Arc<Aggregator>>();
        has_all::<CompiledCircuit>();
    }
}
