//! The requests of failed jobs, as request files that only the daemon's user can read.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::files::{create_private_folder, write_private};

/// Every file takes a block of the disk, so each counts as at least this.
const MIN_FILE_BYTES: u64 = 4096;

pub(super) struct Requests(PathBuf);

impl Requests {
    pub(super) fn new(state_folder: &Path) -> Self {
        Self(state_folder.join("requests"))
    }

    /// The oldest go, until all are within `quota`. One that is larger than that is not kept.
    pub(super) fn write(&self, id: &str, contents: &[u8], quota: u64) -> Result<()> {
        let mut total = MIN_FILE_BYTES.max(contents.len() as u64);
        let Some(path) = self.path(id).filter(|_| total <= quota) else { return Ok(()) };
        create_private_folder(&self.0)?;
        let files = self.0.read_dir()?.flatten().filter_map(|entry| {
            let file = entry.metadata().ok()?;
            Some((file.modified().ok()?, entry.path(), MIN_FILE_BYTES.max(file.len())))
        });
        let mut files: Vec<_> = files.collect();
        files.sort();
        for (_, older, bytes) in files.iter().rev() {
            total += bytes;
            if total > quota {
                std::fs::remove_file(older)?;
            }
        }
        Ok(write_private(&path, contents)?)
    }

    pub(super) fn has(&self, id: &str) -> bool {
        self.path(id).is_some_and(|path| path.exists())
    }

    pub(super) fn read(&self, id: &str) -> Result<Vec<u8>> {
        let path = self.path(id).filter(|path| path.exists()).context(
            "that job's request is not kept; only failed jobs' are, within daemon.failed_requests_size",
        )?;
        std::fs::read(&path).with_context(|| format!("cannot read {path:?}"))
    }

    /// None for text that is no job's id, and so might name another file.
    fn path(&self, id: &str) -> Option<PathBuf> {
        let is_id = id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        is_id.then(|| self.0.join(format!("{id}.json")))
    }
}
