//! The state folder: its lock, the record in `backend.json`, and each library as `backends/SHA256.so`.
//!
//! One daemon at a time writes there. It holds a `flock` on the folder, from its start or its
//! take-over until it hands the sockets on.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use proofbay_runtime::LibraryFile;
use serde_json::Value;

use super::build::Library;
use super::record::{FORMAT, Record};
use crate::config::StateConfig;
use crate::files::{create_private_folder, write_private};

const FILE: &str = "backend.json";
const COPIES: &str = "backends";

/// The error for a folder that the config names, and that another daemon owns.
#[derive(Debug, thiserror::Error)]
#[error("another daemon keeps its state in {0:?}; give each daemon a daemon.state_dir of its own")]
pub(crate) struct InUse(PathBuf);

pub(crate) struct StateFolder {
    path: PathBuf,
    lock: Option<File>,
}

impl StateFolder {
    /// Creates and locks the config's folder. If that is the predecessor's folder, the lock is taken later,
    /// by the first save after the predecessor has let go. If the folder is a default and another daemon owns
    /// it, this uses `FOLDER/2`, then `FOLDER/3`, and so on.
    pub(crate) fn claim(config: &StateConfig, predecessors: Option<&Path>) -> Result<Self> {
        let predecessors = predecessors.and_then(|folder| folder.canonicalize().ok());
        let others = (2..).map(|number: u32| config.folder.join(number.to_string()));
        for path in [config.folder.clone()].into_iter().chain(others) {
            create_private_folder(&path).with_context(|| format!("cannot make {path:?}"))?;
            let mut folder = Self { path: path.canonicalize()?, lock: None };
            match folder.lock() {
                Err(_) if Some(&folder.path) == predecessors.as_ref() => return Ok(folder),
                Err(error) if error.is::<InUse>() && !config.is_named => {}
                locked => return locked.map(|()| folder),
            }
        }
        bail!("every folder in {:?} is in use", config.folder)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn unlock(&mut self) {
        self.lock = None;
    }

    /// Saves the record and a copy of each of its libraries. The copies are written first, so the record
    /// never names a copy that is missing.
    pub(super) fn save(&mut self, record: &Record) -> Result<()> {
        create_private_folder(&self.path.join(COPIES))?;
        self.lock()?;
        let old = match read(&self.path) {
            Err(error) if error.is::<serde_json::Error>() => Record::default(),
            old => old?,
        };
        for library in record.files() {
            let path = copy_path(&self.path, &library.sha256);
            if !LibraryFile::read(&path).is_ok_and(|file| file.sha256() == library.sha256) {
                write_private(&path, &library.bytes)?;
            }
        }
        write_private(&self.path.join(FILE), &serde_json::to_vec_pretty(record)?)?;

        // Delete only copies that the old record named, because an operator may keep other libraries in this
        // folder.
        let is_kept = |sha256: &str| record.files().any(|file| file.sha256 == sha256);
        for library in old.files().filter(|library| !is_kept(&library.sha256)) {
            let path = copy_path(&self.path, &library.sha256);
            if old.files().chain(record.files()).all(|file| file.path != path) {
                let _ = std::fs::remove_file(path);
            }
        }
        Ok(())
    }

    fn lock(&mut self) -> Result<()> {
        if self.lock.is_none() {
            let folder = File::open(&self.path)?;
            match folder.try_lock() {
                Err(TryLockError::WouldBlock) => bail!(InUse(self.path.clone())),
                // Some network file systems cannot lock a folder. Go on without the lock there: keeping the
                // state matters more than detecting a second daemon.
                Ok(()) | Err(TryLockError::Error(_)) => self.lock = Some(folder),
            }
        }
        Ok(())
    }
}

/// Loads a folder's record, with its libraries. If a library's copy is missing or damaged, the library is
/// read from its original path. If that fails too, the backend is left out of the record.
pub(crate) fn load(folder: &Path) -> Result<Record> {
    let mut record = read(folder)?;
    let contents = |library: &Library| {
        let copy = copy_path(folder, &library.sha256);
        let sound = [&copy, &library.path].into_iter().find_map(|path| {
            let file = LibraryFile::read(path).ok().filter(|file| file.sha256() == library.sha256);
            file?.to_bytes().ok()
        });
        if sound.is_none() {
            tracing::error!("the saved library {copy:?} is missing or damaged");
        }
        sound
    };
    record.retain(|build| build.read_files(contents));
    Ok(record)
}

/// The path of a library's copy. `sha256` was read from a file and could be any text, so slashes are replaced
/// to keep the path inside the folder.
fn copy_path(folder: &Path, sha256: &str) -> PathBuf {
    folder.join(COPIES).join(format!("{}.so", sha256.replace('/', "_")))
}

/// The record without its libraries' bytes. It is empty if there is no file yet.
fn read(folder: &Path) -> Result<Record> {
    let path = folder.join(FILE);
    let bytes = match std::fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Record::default()),
        bytes => bytes.with_context(|| format!("cannot read {path:?}"))?,
    };
    let damaged = || format!("{path:?} is damaged");
    let json: Value = serde_json::from_slice(&bytes).with_context(damaged)?;
    ensure!(json["format"].as_u64() <= Some(FORMAT), "a later release has written {path:?}");
    serde_json::from_value(json).with_context(damaged)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(folder: &Path, is_named: bool) -> StateConfig {
        StateConfig { folder: folder.into(), is_named, history_bytes: 0, request_bytes: 0 }
    }

    /// Format 1, as it was released. Every later release must read this.
    #[test]
    fn the_first_format_opens_and_a_later_one_is_left_as_it_is() {
        let temporary = tempfile::tempdir().unwrap();
        let path = temporary.path();
        let released = r#"{"format": 1, "rejected": ["ab"], "swapped_under": null,
            "current": {"library": null, "options": [["a", "b"]]},
            "previous": {"library": {"path": "/lib.so", "sha256": "cd", "has_report": true}, "options": []}}"#;
        std::fs::write(path.join(FILE), released).unwrap();
        assert_eq!(read(path).unwrap().at(1).unwrap().hashes().unwrap(), "cd");
        let record = load(path).unwrap();
        assert_eq!(record.newest().unwrap().options, [("a".into(), "b".into())]);
        assert!(record.at(1).is_none(), "its copy is missing");
        assert_eq!(serde_json::to_value(&record).unwrap()["rejected"][0], "ab");

        let mut folder = StateFolder::claim(&config(path, true), None).unwrap();
        for (contents, is_replaced) in [(r#"{"format": 2}"#, false), ("{", true)] {
            std::fs::write(path.join(FILE), contents).unwrap();
            assert!(load(path).is_err());
            assert_eq!(folder.save(&record).is_ok(), is_replaced);
            assert_eq!(load(path).is_ok(), is_replaced);
        }
    }

    #[test]
    fn a_folder_has_one_owner_at_a_time() {
        let temporary = tempfile::tempdir().unwrap();
        let path = &temporary.path().canonicalize().unwrap();
        let mut first = StateFolder::claim(&config(path, true), None).unwrap();
        assert!(StateFolder::claim(&config(path, true), None).is_err_and(|it| it.is::<InUse>()));
        assert_eq!(StateFolder::claim(&config(path, false), None).unwrap().path(), path.join("2"));

        let mut successor = StateFolder::claim(&config(path, true), Some(path)).unwrap();
        assert!(successor.save(&Record::default()).is_err());
        first.unlock();
        successor.save(&Record::default()).unwrap();
        assert!(first.save(&Record::default()).is_err());
    }
}
