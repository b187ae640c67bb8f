//! Handing a key to a backend.

use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytemuck::{Pod, bytes_of};
use proofbay_keys::KeyMaterial;
use proofbay_plugin_api::{Error, ErrorClass, Key, Loading, Points, RSlice, Result};
use sha2::{Digest, Sha256};

use super::{LoadedKey, OpenDevice};

/// How many points of each query go into a key's digest.
const DIGEST_POINTS: usize = 16;
/// How many bytes of a key's file go into its digest. The file begins with the verifying key, and this many
/// bytes include δ and the point of an input.
const DIGEST_FILE_BYTES: u64 = 1024;

impl OpenDevice {
    /// Has the backend load a key of any form. This fills in the digest and the cache folder of
    /// `loading`.
    pub fn load_key(
        self: &Arc<Self>,
        material: Arc<KeyMaterial>,
        loading: Loading<'_>,
    ) -> Result<LoadedKey> {
        let circuit = material.circuit.view();
        let mut points = material.points.view();
        if !self.needs_queries() {
            (points.h, points.l, points.a, points.b) =
                (RSlice::EMPTY, RSlice::EMPTY, RSlice::EMPTY, RSlice::EMPTY);
        } else if !material.points.fits(&circuit) {
            return Err(Error::new(
                ErrorClass::BAD_INPUT,
                "the key's queries do not fit its circuit",
            ));
        }
        let key = Key { circuit, points, file: material.path.as_os_str().as_bytes().into() };
        let cache = self.cache_folder().unwrap_or_default();
        let mut loading: Loading<'_> = loading;
        loading.digest = digest(&key, !self.needs_queries());
        loading.cache = cache.as_os_str().as_bytes().into();

        let _call = self.serialize_calls();
        // SAFETY: the handle is live, and the queries fit the circuit. The returned `LoadedKey` keeps the
        // device and the buffers alive until it has dropped the key. The buffers are behind an `Arc`, so
        // nobody can change them.
        let handle = unsafe {
            self.library.load_key(self.handle, key, material.points.basis(&circuit), &loading)
        }?;
        Ok(LoadedKey { device: self.clone(), handle, material })
    }

    fn cache_folder(&self) -> Option<PathBuf> {
        let name = self.library.description().name.replace(|c: char| !c.is_alphanumeric(), "_");
        Some(proofbay_groth16::cache_folder()?.join("backends").join(name))
    }
}

/// Hashes a sample of a key's points, and the start of its file if the backend reads the key from there.
/// Every point depends on the key's trapdoor, so a few points are enough to tell keys apart. Hashing all of
/// them would take as long as loading them.
fn digest(key: &Key<'_>, is_in_file: bool) -> [u8; 32] {
    fn sample<P: Pod>(hash: &mut Sha256, query: &[P]) {
        hash.update((query.len() as u64).to_le_bytes());
        let points = query.iter().step_by(query.len().div_ceil(DIGEST_POINTS).max(1));
        points.for_each(|point| hash.update(bytes_of(point)));
    }
    let Points { alpha, beta, h, l, a, b } = key.points;
    let mut hash = Sha256::new();
    [&[alpha][..], &h, &l, &a].into_iter().for_each(|query| sample(&mut hash, query));
    [&[beta][..], &b].into_iter().for_each(|query| sample(&mut hash, query));
    if is_in_file && let Ok(file) = File::open(key.path()) {
        // If the file cannot be read, the backend will say so.
        let _ = std::io::copy(&mut file.take(DIGEST_FILE_BYTES), &mut hash);
    }
    hash.finalize().into()
}
