//! Which files circuits need, and the CID and digest of each.

use std::collections::BTreeMap;

use proofbay_filecoin::{CircuitId, Listing};

use crate::ManifestError;

/// Filecoin's list of key files, in which another network's entries can replace Filecoin's. The
/// default replaces none.
#[derive(Clone, Debug, Default)]
pub struct Manifest {
    overrides: BTreeMap<String, Entry>,
}

#[derive(Clone, Debug, serde::Deserialize)]
struct Entry {
    cid: String,
    digest: String,
}

impl Manifest {
    /// The most that a caller should read of a manifest file.
    pub const MAX_BYTES: usize = 16 << 20;

    /// Reads a network's `parameters.json`, in UTF-8 or, with a byte-order mark, UTF-16.
    pub fn from_file(bytes: &[u8]) -> Result<Self, ManifestError> {
        Ok(Self { overrides: serde_json::from_str(&encoding_rs::UTF_8.decode(bytes).0)? })
    }

    /// The files that `circuits` need, in their order. A file that several need is listed once.
    pub fn listings(&self, circuits: &[CircuitId]) -> Result<Vec<Listing>, ManifestError> {
        let mut listings: Vec<Listing> = Vec::new();
        for mut listing in circuits.iter().flat_map(|circuit| circuit.listings()) {
            if let Some(entry) = self.overrides.get(&listing.name) {
                // Digests are compared as prefixes, so a short one would match almost any file.
                if entry.digest.len() < 32 {
                    return Err(ManifestError::ShortDigest(listing.name));
                }
                listing.cid.clone_from(&entry.cid);
                listing.digest.clone_from(&entry.digest);
            }
            if listings.iter().all(|known| known.name != listing.name) {
                listings.push(listing);
            }
        }
        Ok(listings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_replaces_filecoins_and_a_shared_file_is_listed_once() {
        let circuits = ["porep-2k", "porep-8m"].map(|name| name.parse().unwrap());
        let filecoins = Manifest::default().listings(&circuits).unwrap();
        assert_eq!(filecoins.len(), 5, "two keys each, and one SRS");

        let with_digest = |digest: &str| {
            let json = serde_json::json!({&filecoins[2].name: {"cid": "Qm", "digest": digest}});
            let utf16 = format!("\u{feff}{json}");
            let bytes: Vec<_> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
            Manifest::from_file(&bytes).unwrap().listings(&circuits)
        };
        let replaced = with_digest(&"a".repeat(32)).unwrap();
        assert_eq!([&replaced[1].cid, &replaced[2].cid], [&filecoins[1].cid, "Qm"]);
        assert!(matches!(with_digest("abc"), Err(ManifestError::ShortDigest(_))));
    }
}
