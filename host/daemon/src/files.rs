//! Folders and files that only the daemon's user may read.

use std::fs::{DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use proofbay_groth16::WholeFile;
use rustix::fs::Access;

/// Fails unless this user can write in `folder`, or could make it.
pub(crate) fn check_writable_folder(folder: &Path) -> Result<()> {
    // Collecting the components drops a trailing slash. With the slash, `exists` would miss a regular file at
    // the folder's path.
    let folder: PathBuf = std::path::absolute(folder)?.components().collect();
    let existing = folder.ancestors().find(|path| path.exists()).unwrap_or(&folder);
    ensure!(existing.is_dir(), "{existing:?} is no folder");
    rustix::fs::access(existing, Access::WRITE_OK | Access::EXEC_OK)
        .with_context(|| format!("this user cannot write in {existing:?}"))
}

/// Creates a folder and any missing parents, accessible only to this user.
pub(crate) fn create_private_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Writes a file, whole or not at all, that only this user can read.
pub(crate) fn write_private(path: &Path, contents: &[u8]) -> io::Result<()> {
    let file = WholeFile::create(path)?;
    file.file().set_permissions(Permissions::from_mode(0o600))?;
    file.finish(contents)
}
