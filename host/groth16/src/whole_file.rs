//! Atomic file writes: a file appears whole or not at all.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::{Builder, TempPath};

use crate::{OutputKind, check_replaceable};

/// The maximum number of symbolic links to follow, which is Linux's own limit.
const MAX_LINKS: usize = 40;

/// A temporary file, which [`WholeFile::commit`] renames to its target.
///
/// If the file system supports `O_TMPFILE`, the file has no name until the commit, so not even
/// SIGKILL leaves it behind.
pub struct WholeFile {
    file: File,
    temporary: Option<TempPath>,
    target: PathBuf,
    /// If set, the commit may replace only a file of this kind.
    kind: Option<OutputKind>,
}

impl WholeFile {
    /// Starts the file that will replace `path`, or what `path` links to.
    pub fn create(path: &Path) -> io::Result<Self> {
        let target = Self::target(path)?;
        if path.as_os_str().as_encoded_bytes().ends_with(b"/")
            || target.metadata().is_ok_and(|metadata| !metadata.is_file())
        {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
        }
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        match rustix::fs::open(folder(&target), flags, Mode::from_raw_mode(0o666)) {
            Ok(fd) => Ok(Self { file: fd.into(), temporary: None, target, kind: None }),
            Err(error @ (rustix::io::Errno::NOENT | rustix::io::Errno::ACCESS)) => {
                Err(error.into())
            }
            Err(_) => {
                let named = hidden_name()
                    .permissions(Permissions::from_mode(0o666))
                    .tempfile_in(folder(&target))?;
                let (file, temporary) = named.into_parts();
                Ok(Self { file, temporary: Some(temporary), target, kind: None })
            }
        }
    }

    /// As [`Self::create`], for a path that a user has named. [`check_replaceable`] must allow the
    /// output both now and when it is committed.
    pub fn create_output(path: &Path, kind: OutputKind) -> io::Result<Self> {
        check_replaceable(path, kind)?;
        Ok(Self { kind: Some(kind), ..Self::create(path)? })
    }

    /// The path that a write to `path` should replace: the end of its chain of symbolic links, even
    /// if no file is there yet. Renaming onto `path` itself would replace the link.
    pub fn target(path: &Path) -> io::Result<PathBuf> {
        let mut target = std::path::absolute(path)?;
        for _ in 0..MAX_LINKS {
            let Ok(link) = target.read_link() else { return Ok(target) };
            target = folder(&target).join(link);
        }
        Err(rustix::io::Errno::LOOP.into())
    }

    /// Replaces `path` with `contents`.
    pub fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
        Self::create(path)?.finish(contents)
    }

    /// Appends `contents`, and commits.
    pub fn finish(self, contents: &[u8]) -> io::Result<()> {
        self.file().write_all(contents)?;
        self.commit()
    }

    /// The file to write to.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Syncs the contents to disk, and then renames the file to its target.
    pub fn commit(self) -> io::Result<()> {
        self.file.sync_all()?;
        self.kind.map_or(Ok(()), |kind| check_replaceable(&self.target, kind))?;
        let temporary = match self.temporary {
            Some(temporary) => temporary,
            // `linkat` cannot replace a file, so link under a temporary name and rename that.
            None => {
                let source = format!("/proc/self/fd/{}", self.file.as_raw_fd());
                let link = |name: &Path| {
                    Ok(rustix::fs::linkat(CWD, &source, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
                };
                hidden_name().make_in(folder(&self.target), link)?.into_temp_path()
            }
        };
        temporary.persist(&self.target)?;
        File::open(folder(&self.target))?.sync_all()
    }
}

fn hidden_name() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(".proofbay-");
    builder
}

fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_abandoned_file_leaves_the_old_one_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("proof");
        WholeFile::write(&path, b"first").unwrap();
        WholeFile::write(&path, b"second").unwrap();
        let abandoned = WholeFile::create(&path).unwrap();
        abandoned.file().write_all(b"third").unwrap();
        drop(abandoned);
        assert_eq!(std::fs::read(&path).unwrap(), b"second");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }

    #[test]
    fn a_link_stays_and_its_target_is_written_even_if_that_is_new() {
        let folder = tempfile::tempdir().unwrap();
        let [link, circle] = ["link", "circle"].map(|name| folder.path().join(name));
        std::os::unix::fs::symlink("target", &link).unwrap();
        WholeFile::write(&link, b"proof").unwrap();
        assert!(
            link.is_symlink() && std::fs::read(folder.path().join("target")).unwrap() == b"proof"
        );
        std::os::unix::fs::symlink("circle", &circle).unwrap();
        assert!(WholeFile::write(&circle, b"proof").is_err() && circle.is_symlink());
    }

    #[test]
    fn a_folder_is_never_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let error = WholeFile::write(folder.path(), b"proof").unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidInput);
    }
}
