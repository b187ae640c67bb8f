//! Checking upstream's cache of a sector graph's parents.
//!
//! Upstream writes that file in place, and trusts whatever it finds. One interrupted run would spoil
//! every later sample, so the file is compared with the graph before a sector is sealed.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use filecoin_proofs::SectorShapeBase;
use filecoin_proofs_api::RegisteredSealProof;
use rayon::prelude::*;
use storage_proofs_core::settings::SETTINGS;

use crate::porep::{DEGREE, Scheme};

/// A node's parents, as little-endian `u32`s.
const NODE_BYTES: usize = DEGREE * size_of::<u32>();

/// Generates the cache for a proof type if it is missing, and regenerates it if it is damaged.
pub(super) fn make_sound(proof: RegisteredSealProof) -> Result<()> {
    let config = proof.as_v1_config();
    let graph = filecoin_proofs::parameters::public_params::<SectorShapeBase>(&config)?.graph;
    let folder = Path::new(&SETTINGS.parent_cache);

    let opened = locked(folder, || graph.parent_cache().map(|cache| cache.path))?;
    let damaged = match opened {
        Ok(path) if is_sound(&path, &Scheme::new(proof)) => return Ok(()),
        Ok(path) => path,
        // Upstream refuses to open a file that is too short, and gives the file's path only in the
        // text of its error.
        Err(error) => {
            let message = format!("{error:#}");
            let mut paths = folder.read_dir()?.flatten().map(|file| file.path());
            let is_named =
                |path: &Path| message.contains(&format!("corrupted cache: {},", path.display()));
            paths.find(|path| is_named(path)).ok_or(error)?
        }
    };
    locked(folder, || match fs::remove_file(&damaged) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot remove the damaged cache {damaged:?}"))
        }
        _ => graph.parent_cache().map(drop),
    })?
}

/// Runs `work` with `folder` locked, so that another sample does not mistake a half-written file
/// for a damaged one.
fn locked<T>(folder: &Path, work: impl FnOnce() -> T) -> Result<T> {
    let lock = fs::create_dir_all(folder).and_then(|()| File::open(folder));
    let lock = lock.with_context(|| format!("cannot use the cache folder {folder:?}"))?;
    // Some network file systems cannot lock a folder.
    let _ = lock.lock();
    Ok(work())
}

fn is_sound(path: &Path, scheme: &Scheme) -> bool {
    let is_right = |(node, stored): (usize, &[u8])| {
        scheme.parents(node).map(u32::to_le_bytes).as_flattened() == stored
    };
    fs::read(path).is_ok_and(|bytes| {
        bytes.len() == scheme.size.nodes() as usize * NODE_BYTES
            && bytes.par_chunks(NODE_BYTES).enumerate().all(is_right)
    })
}
