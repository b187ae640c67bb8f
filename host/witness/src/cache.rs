//! Compiled circuits on disk.
//!
//! A file's name is a hash of the wasm, of wasmtime's version and settings, and of the processor's features.
//! The file has [`MAGIC`], the SHA-256 of the machine code, and the machine code. If a file does not have
//! exactly this form, the wasm is compiled again.

use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use sha2::{Digest, Sha256};
use wasmtime::{Engine, Module};

/// The first bytes of a cache file. They end in the format's version.
const MAGIC: &[u8] = b"proofbay compiled wasm v1\n";

/// Reads the compiled circuit from `folder`, or else compiles it and stores it there. A problem with the
/// cache is not an error; it is returned as a warning, along with the module.
pub(crate) fn compile(
    engine: &Engine,
    wasm: &[u8],
    folder: Option<&Path>,
) -> wasmtime::Result<(Module, Option<String>)> {
    let Some(folder) = folder else { return Ok((Module::from_binary(engine, wasm)?, None)) };
    let cannot_keep = |error| format!("cannot keep the compiled circuit in {folder:?}: {error}");
    if let Err(error) = make_private(folder) {
        return Ok((Module::from_binary(engine, wasm)?, Some(cannot_keep(error))));
    }

    let path = folder.join(file_name(engine, wasm));
    let warning = match read(engine, &path) {
        Ok(module) => return Ok((module, None)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => Some(format!("compiled again, because {path:?} was unusable: {error}")),
    };
    let module = Module::from_binary(engine, wasm)?;
    let written = write(folder, &path, &module.serialize()?);
    Ok((module, written.err().map(cannot_keep).or(warning)))
}

/// Creates the folder, and fails if another user can write to it. The folder holds machine code that this
/// process runs.
fn make_private(folder: &Path) -> io::Result<()> {
    folder.parent().map_or(Ok(()), fs::create_dir_all)?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    check_private(&fs::metadata(folder)?)
}

fn check_private(metadata: &fs::Metadata) -> io::Result<()> {
    if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other("another user can write to it"));
    }
    Ok(())
}

fn file_name(engine: &Engine, wasm: &[u8]) -> String {
    let mut settings = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut settings);
    format!("{:x}-{:016x}", Sha256::digest(wasm), settings.finish())
}

fn read(engine: &Engine, path: &Path) -> io::Result<Module> {
    let mut file = fs::File::open(path)?;
    check_private(&file.metadata()?)?;
    let mut bytes = Vec::new();
    io::Read::read_to_end(&mut file, &mut bytes)?;
    match bytes.strip_prefix(MAGIC).and_then(|body| body.split_at_checked(32)) {
        Some((digest, code)) if *digest == *Sha256::digest(code) => {
            // SAFETY: wasmtime requires bytes that it has serialized itself. Only this user can have
            // written the file, and the digest shows that the code is as `write` stored it.
            let module = unsafe { Module::deserialize(engine, code) };
            module.map_err(|error| io::Error::other(error.to_string()))
        }
        _ => Err(io::Error::other("it is damaged, or of another version")),
    }
}

fn write(folder: &Path, path: &Path, code: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    for part in [MAGIC, &Sha256::digest(code), code] {
        file.write_all(part)?;
    }
    file.persist(path)?;
    Ok(())
}
