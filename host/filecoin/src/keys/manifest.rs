//! A network's list of key files, with the CID and digest of each.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use storage_proofs_core::parameter_cache::{PARAMETERS, SRS_PARAMETERS};

use super::SRS_FILE;
use crate::{CircuitId, Kind};

/// The list of production key files. It starts from Filecoin's list, and another network's
/// `parameters.json` can override entries. The default is Filecoin's list unchanged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Manifest {
    overrides: BTreeMap<String, Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
struct Entry {
    cid: String,
    digest: String,
}

/// A production file, as a [`Manifest`] lists it.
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

/// Why a manifest cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the variants mean")]
pub enum ManifestError {
    #[error("cannot use the manifest {path:?}: {cause}")]
    File { path: PathBuf, cause: Box<Self> },
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is larger than the limit of {} bytes", Manifest::MAX_BYTES)]
    TooLarge,
    #[error("it is not a network's parameters.json ({0})")]
    Json(serde_json::Error),
    #[error("the manifest's digest of {0:?} must have 32 hex digits")]
    ShortDigest(String),
}

impl Manifest {
    /// The size limit for a manifest file, in bytes.
    pub const MAX_BYTES: usize = 16 << 20;

    /// Reads the `parameters.json` at `path`.
    pub fn read(path: &Path) -> Result<Self, ManifestError> {
        let read = || {
            let mut bytes = Vec::new();
            File::open(path)?.take(Self::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
            Self::from_file(&bytes)
        };
        read().map_err(|cause| ManifestError::File { path: path.into(), cause: cause.into() })
    }

    /// Parses a network's `parameters.json`, in UTF-8 or, with a byte-order mark, UTF-16.
    pub fn from_file(bytes: &[u8]) -> Result<Self, ManifestError> {
        if bytes.len() > Self::MAX_BYTES {
            return Err(ManifestError::TooLarge);
        }
        let text = encoding_rs::UTF_8.decode(bytes).0;
        let mut overrides: BTreeMap<String, Entry> =
            serde_json::from_str(&text).map_err(ManifestError::Json)?;
        for (name, Entry { digest, .. }) in &mut overrides {
            // Digests are compared as prefixes, so a short one would match almost any file.
            if digest.len() < 32 || !digest.bytes().all(|digit| digit.is_ascii_hexdigit()) {
                return Err(ManifestError::ShortDigest(name.clone()));
            }
            digest.make_ascii_lowercase();
        }
        Ok(Self { overrides })
    }

    /// The files that `circuits` need, in the order of the circuits. A file that several circuits
    /// need is listed once.
    pub fn listings(&self, circuits: &[CircuitId]) -> Vec<Listing> {
        let mut listings: Vec<Listing> = Vec::new();
        for circuit in circuits {
            let keys = [".params", ".vk"].map(|extension| circuit.file_stem() + extension);
            let srs = (circuit.kind == Kind::PoRep).then(|| SRS_FILE.to_owned());
            for name in keys.into_iter().chain(srs) {
                if listings.iter().all(|known| known.name != name) {
                    listings.push(self.listing(name));
                }
            }
        }
        listings
    }

    /// The entry for the file `name`, which must be a circuit's key file or the SRS. Upstream lists
    /// all of those, so the look-up cannot fail.
    pub(super) fn listing(&self, name: String) -> Listing {
        let Entry { cid, digest } = self.overrides.get(&name).cloned().unwrap_or_else(|| {
            let listed = if name == SRS_FILE { &SRS_PARAMETERS[&name] } else { &PARAMETERS[&name] };
            Entry { cid: listed.cid.clone(), digest: listed.digest.clone() }
        });
        Listing { name, cid, digest }
    }
}

impl CircuitId {
    /// The production files that this circuit needs: its proving key, its verifying key, and for a
    /// PoRep the SRS, which non-interactive proofs use.
    pub fn listings(self) -> Vec<Listing> {
        Manifest::default().listings(&[self])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_replaces_filecoins_and_a_shared_file_is_listed_once() {
        let circuits = ["porep-2k", "porep-8m"].map(|name| name.parse().unwrap());
        let filecoins = Manifest::default().listings(&circuits);
        assert_eq!(filecoins.len(), 5, "two keys each, and one SRS");

        let with_digest = |digest: &str| {
            let json = serde_json::json!({&filecoins[2].name: {"cid": "Qm", "digest": digest}});
            let utf16 = format!("\u{feff}{json}");
            let bytes: Vec<_> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
            Manifest::from_file(&bytes)
        };
        let replaced = with_digest(&"A".repeat(32)).unwrap().listings(&circuits);
        assert_eq!([&replaced[1].cid, &replaced[2].cid], [&filecoins[1].cid, "Qm"]);
        assert_eq!(replaced[2].digest, "a".repeat(32));
        assert!(matches!(with_digest("abc"), Err(ManifestError::ShortDigest(_))));
    }
}
