//! Files in which requests wait for room in memory.
//!
//! A request cannot be left unread until there is room. Curio sends all its calls over one
//! connection, and a proxy stops reading a connection on which one call is stuck. So an unread PoRep
//! would hold up a WinningPoSt.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;
use std::sync::Arc;

use bytesize::{ByteSize, GIB, KIB};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;

/// The most that sealing work, and that PoSts, may have waiting on disk.
const MAX_BYTES: u64 = 16 * GIB;

pub(crate) struct Spools {
    folder: PathBuf,
    /// In KiB, for sealing work and for PoSts.
    room: [Arc<Semaphore>; 2],
}

/// One request's file. It has no name, so it is gone once this is dropped or the daemon has died.
pub(crate) struct Spool {
    folder: PathBuf,
    /// None until the first write. A small request never needs one.
    file: Option<File>,
    _room: OwnedSemaphorePermit,
}

impl Spools {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            room: [(); 2].map(|()| Arc::new(Semaphore::new((MAX_BYTES / KIB) as usize))),
        }
    }

    pub(crate) fn open(&self, bytes: usize, is_post: bool) -> Result<Spool, String> {
        let room = self.room[usize::from(is_post)].clone();
        let room = room.try_acquire_many_owned((bytes as u64).div_ceil(KIB) as u32).map_err(|_| {
            format!("{} of requests wait for memory already; try again later, or raise memory.total_budget", ByteSize(MAX_BYTES))
        })?;
        Ok(Spool { folder: self.folder.clone(), file: None, _room: room })
    }
}

impl Spool {
    pub(crate) async fn write(&mut self, bytes: Vec<u8>) -> Result<(), String> {
        let file = self.file.take();
        let folder = self.folder.clone();
        let written = spawn_blocking(move || {
            let mut file = file.map_or_else(|| tempfile::tempfile_in(folder), Ok)?;
            file.write_all(&bytes).map(|()| file)
        });
        self.file =
            Some(written.await.map_err(io::Error::from).flatten().map_err(|e| self.explain(e))?);
        Ok(())
    }

    /// All that has been written, with room for `capacity` bytes.
    pub(crate) async fn read(mut self, capacity: usize) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::with_capacity(capacity);
        let Some(mut file) = self.file.take() else { return Ok(bytes) };
        let read = spawn_blocking(move || {
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map(|_| bytes)
        });
        read.await.map_err(io::Error::from).flatten().map_err(|error| self.explain(error))
    }

    fn explain(&self, error: io::Error) -> String {
        format!(
            "there is no memory for the request now, and it cannot wait in {:?}: {error}; try again later, or raise memory.total_budget",
            self.folder
        )
    }
}
