//! The requests of failed jobs, as request files that only the daemon's user can read.
//!
//! Only regular files that are named after a job are counted and deleted. Any other file in the folder
//! is someone else's.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::prefix_of;
use crate::files::{create_private_folder, write_private};

/// Every file takes at least one disk block, so each counts as at least this many bytes.
const MIN_FILE_BYTES: u64 = 4096;

/// The folder is listed again after this long, to pick up changes by an operator or another daemon. Listing
/// it for each request would be too slow, because it can hold hundreds of thousands of files.
const INVENTORY_LIFETIME: Duration = Duration::from_secs(60);

pub(super) struct Requests {
    folder: PathBuf,
    /// None before the first write, and after an error.
    inventory: Option<Inventory>,
}

struct Inventory {
    /// Each request's path and size, oldest first.
    files: VecDeque<(PathBuf, u64)>,
    total_bytes: u64,
    taken: Instant,
}

impl Requests {
    pub(super) fn new(state_folder: &Path) -> Self {
        Self { folder: state_folder.join("requests"), inventory: None }
    }

    /// Writes a request, after deleting the oldest requests as needed to stay within `quota`. A request that
    /// is itself larger than `quota` is not kept.
    pub(super) fn write(&mut self, id: &str, contents: &[u8], quota: u64) -> Result<()> {
        let bytes = MIN_FILE_BYTES.max(contents.len() as u64);
        let Some(path) = self.path(id).filter(|_| bytes <= quota) else { return Ok(()) };
        create_private_folder(&self.folder)?;
        let mut inventory = match self.inventory.take() {
            Some(inventory) if inventory.taken.elapsed() < INVENTORY_LIFETIME => inventory,
            _ => Inventory::of(&self.folder)?,
        };
        inventory.shrink_to(quota - bytes)?;
        write_private(&path, contents)?;
        inventory.files.push_back((path, bytes));
        inventory.total_bytes += bytes;
        self.inventory = Some(inventory);
        Ok(())
    }

    pub(super) fn has(&self, id: &str) -> bool {
        self.path(id).is_some_and(|path| path.exists())
    }

    pub(super) fn read(&self, id: &str) -> Result<Vec<u8>> {
        let path = self.path(id).filter(|path| path.exists()).context(
            "that job's request is not kept; only those of failed Filecoin jobs are, within daemon.failed_requests_size",
        )?;
        std::fs::read(&path).with_context(|| format!("cannot read {path:?}"))
    }

    /// The path of a job's request. `None` if `id` is not a well-formed job id, because such text could name
    /// any other file.
    fn path(&self, id: &str) -> Option<PathBuf> {
        prefix_of(id).map(|_| self.folder.join(format!("{id}.json")))
    }
}

impl Inventory {
    fn of(folder: &Path) -> io::Result<Self> {
        let requests = folder.read_dir()?.flatten().filter_map(|entry| {
            prefix_of(entry.file_name().to_str()?.strip_suffix(".json")?)?;
            let file = entry.metadata().ok().filter(|file| file.is_file())?;
            Some((file.modified().ok()?, entry.path(), MIN_FILE_BYTES.max(file.len())))
        });
        let mut requests = Vec::from_iter(requests);
        requests.sort();
        let files = VecDeque::from_iter(requests.into_iter().map(|(_, path, bytes)| (path, bytes)));
        let total_bytes = files.iter().map(|(_, bytes)| bytes).sum();
        Ok(Self { files, total_bytes, taken: Instant::now() })
    }

    fn shrink_to(&mut self, max_bytes: u64) -> io::Result<()> {
        while self.total_bytes > max_bytes
            && let Some((oldest, bytes)) = self.files.pop_front()
        {
            match std::fs::remove_file(oldest) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => self.total_bytes -= bytes,
            }
        }
        Ok(())
    }
}
