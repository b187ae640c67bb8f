//! Compiled circuits on disk.
//!
//! A cache file holds [`MAGIC`], the XXH3-128 of the circuit's buffer as a little-endian number,
//! and the buffer. If a file does not match this format, or has an index out of range, the circuit
//! is compiled again.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_128;

use super::{CompileError, CompiledCircuit};
use crate::{SharedBuffer, WholeFile};

/// The first bytes of a cache file, which end in the format's version. Raise the version if the
/// layout or the compiler's output changes.
const MAGIC: &[u8; 20] = b"proofbay circuit v1\n";

/// The folder for compiled circuits and other caches: `PROOFBAY_CACHE`, or else `proofbay` in the
/// user's cache folder.
pub fn cache_folder() -> Option<PathBuf> {
    let chosen = std::env::var_os("PROOFBAY_CACHE").filter(|folder| !folder.is_empty());
    chosen.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("proofbay")))
}

impl CompiledCircuit {
    /// Reads the circuit at `path`, or else compiles it and stores it there. If the cache cannot
    /// be written, that is only logged as a warning.
    pub fn cached(
        path: &Path,
        compile: impl FnOnce() -> Result<Self, CompileError>,
    ) -> Result<Self, CompileError> {
        match read(path) {
            Ok(circuit) => return Ok(circuit),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => {
                tracing::warn!("compiling again, because the cache {path:?} is unusable: {error}")
            }
        }
        let circuit = compile()?;
        if let Err(error) = write(path, &circuit.0) {
            tracing::warn!("cannot keep the compiled circuit in {path:?}: {error}");
        }
        Ok(circuit)
    }
}

fn read(path: &Path) -> io::Result<CompiledCircuit> {
    let bytes = std::fs::read(path)?;
    let body =
        bytes.strip_prefix(MAGIC).ok_or_else(|| io::Error::other("it is of another version"))?;
    match body.split_first_chunk() {
        Some((&digest, buffer)) if u128::from_le_bytes(digest) == xxh3_128(buffer) => {
            CompiledCircuit::from_buffer(SharedBuffer::from_bytes("proofbay-circuit", buffer)?)
        }
        _ => Err(io::Error::other("it is damaged")),
    }
}

fn write(path: &Path, buffer: &SharedBuffer) -> io::Result<()> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    let whole = WholeFile::create(path)?;
    for part in [MAGIC, &xxh3_128(buffer.bytes()).to_le_bytes()[..], buffer.bytes()] {
        whole.file().write_all(part)?;
    }
    whole.commit()
}
