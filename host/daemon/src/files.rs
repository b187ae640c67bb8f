//! Reading small files within a limit, and writing private ones. The path `-` is standard input.

use std::fs::{DirBuilder, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use proofbay_groth16::WholeFile;
use rustix::fs::Access;

/// Reads a file of at most `limit` bytes.
pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let (source, length): (Box<dyn Read>, _) = if path == Path::new("-") {
        (Box::new(io::stdin()), 0)
    } else {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        (Box::new(file), length)
    };
    let too_large = || format!("it is larger than the limit of {limit} bytes");
    ensure!(length <= limit as u64, too_large());
    let mut bytes = Vec::with_capacity(length as usize + 1);
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= limit, too_large());
    Ok(bytes)
}

/// Reads UTF-8 or, after a byte order mark, UTF-16.
pub fn read_text(path: &Path, limit: usize) -> Result<String> {
    let bytes = read(path, limit)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "it is not UTF-8 text; save it as that");
    Ok(text.into())
}

/// Fails unless this user can write in `folder`, or could make it.
pub(crate) fn check_writable_folder(folder: &Path) -> Result<()> {
    // Without its trailing slash, a file in the folder's place is seen to exist.
    let folder: PathBuf = std::path::absolute(folder)?.components().collect();
    let existing = folder.ancestors().find(|path| path.exists()).unwrap_or(&folder);
    ensure!(existing.is_dir(), "{existing:?} is no folder");
    rustix::fs::access(existing, Access::WRITE_OK | Access::EXEC_OK)
        .with_context(|| format!("this user cannot write in {existing:?}"))
}

/// Makes a folder, and those above it, for this user alone.
pub(crate) fn create_private_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Writes a file, whole or not at all, that only this user can read.
pub fn write_private(path: &Path, contents: &[u8]) -> io::Result<()> {
    let file = WholeFile::create(path)?;
    file.file().set_permissions(Permissions::from_mode(0o600))?;
    file.finish(contents)
}

/// A bearer token: one word, long enough not to be guessed.
pub(crate) fn read_token(path: &Path) -> Result<String> {
    let text =
        read_text(path, 4096).with_context(|| format!("cannot read the token in {path:?}"))?;
    let token = text.trim();
    ensure!(
        token.len() >= 16 && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{path:?} must hold one word of 16 characters or more; make one with `openssl rand -hex 32`"
    );
    Ok(token.into())
}

pub(crate) fn read_pem(path: &Path) -> Result<String> {
    let text = read_text(path, 1 << 20).with_context(|| format!("cannot read {path:?}"))?;
    ensure!(text.contains("-----BEGIN "), "{path:?} is not in PEM form; convert it with openssl");
    Ok(text)
}
