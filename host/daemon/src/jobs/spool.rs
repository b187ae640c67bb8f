//! Files in which requests wait for room in memory.
//!
//! The daemon cannot simply leave a request unread until there is room. Curio sends all its calls over one
//! connection, and a proxy stops reading a connection on which one call is stuck. So an unread PoRep would
//! hold up a WinningPoSt.
//!
//! A circom request is a secret. So each file is encrypted, with a key that is only ever in memory.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;
use std::sync::Arc;

use bytesize::{ByteSize, GIB, KIB};
use rand::{RngCore, SeedableRng};
use rand_chacha::ChaCha20Rng;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;

/// The most bytes that may wait on disk. PoSts have one such allowance, and all other kinds share another.
const MAX_BYTES: u64 = 16 * GIB;

pub(crate) struct Spools {
    folder: PathBuf,
    /// The allowance that is left, in KiB: first for the kinds other than PoSts, then for PoSts.
    room: [Arc<Semaphore>; 2],
}

/// One request's file. The file has no name, so it disappears when this is dropped or the daemon dies.
pub(crate) struct Spool {
    folder: PathBuf,
    /// `None` until the first write. A small request never needs a file.
    file: Option<File>,
    /// The ChaCha20 key. Write number n is encrypted with stream n of this key.
    key: [u8; 32],
    /// The length of each write.
    pieces: Vec<usize>,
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
        Ok(Spool {
            folder: self.folder.clone(),
            file: None,
            key: rand::random(),
            pieces: Vec::new(),
            _room: room,
        })
    }
}

impl Spool {
    pub(crate) async fn write(&mut self, mut bytes: Vec<u8>) -> Result<(), String> {
        apply_keystream(self.key, self.pieces.len(), &mut bytes);
        self.pieces.push(bytes.len());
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

    /// Reads back all that was written, into a vector with a capacity of at least `capacity` bytes.
    pub(crate) async fn read(mut self, capacity: usize) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::with_capacity(capacity);
        let Some(mut file) = self.file.take() else { return Ok(bytes) };
        let (key, pieces) = (self.key, std::mem::take(&mut self.pieces));
        let read = spawn_blocking(move || {
            file.rewind()?;
            for (number, length) in pieces.into_iter().enumerate() {
                let start = bytes.len();
                bytes.resize(start + length, 0);
                file.read_exact(&mut bytes[start..])?;
                apply_keystream(key, number, &mut bytes[start..]);
            }
            Ok(bytes)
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

/// Encrypts or decrypts with ChaCha20.
fn apply_keystream(key: [u8; 32], stream: usize, bytes: &mut [u8]) {
    let mut cipher = ChaCha20Rng::from_seed(key);
    cipher.set_stream(stream as u64);
    let mut keystream = vec![0; bytes.len()];
    cipher.fill_bytes(&mut keystream);
    bytes.iter_mut().zip(keystream).for_each(|(byte, mask)| *byte ^= mask);
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[tokio::test]
    async fn a_request_comes_back_whole_and_is_not_on_the_disk_as_it_was() {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = Spools::new(folder.path().into()).open(100, false).unwrap();
        let secret = b"a secret input";
        spool.write(secret.into()).await.unwrap();
        spool.write(secret.into()).await.unwrap();
        let mut stored = [[0; 14]; 2];
        spool.file.as_ref().unwrap().read_exact_at(stored.as_flattened_mut(), 0).unwrap();
        assert!(!stored.contains(secret) && stored[0] != stored[1]);
        assert_eq!(spool.read(0).await.unwrap(), secret.repeat(2));
    }
}
