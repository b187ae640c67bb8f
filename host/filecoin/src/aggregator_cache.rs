//! Caches the aggregators that a key folder has read. Reading one is slow: it decompresses hundreds
//! of points and, if the circuit's key is a production key, hashes the whole SRS file.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use proofbay_groth16::Aggregator;
use proofbay_keys::{KeyDamage, KeyError};

use crate::CircuitId;

/// The aggregator for each circuit and number of proofs.
#[derive(Default)]
pub(crate) struct AggregatorCache(Mutex<HashMap<(CircuitId, usize), Entry>>);

struct Entry {
    /// The versions of the SRS file and of the verifying key's file, taken just before the
    /// aggregator was read.
    versions: [Option<FileVersion>; 2],
    aggregator: Arc<Aggregator>,
}

/// File metadata that changes when the file is replaced or written to.
#[derive(PartialEq)]
struct FileVersion {
    device: u64,
    inode: u64,
    length: u64,
    ctime: (i64, i64),
}

impl FileVersion {
    fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        let ctime = (file.ctime(), file.ctime_nsec());
        Some(Self { device: file.dev(), inode: file.ino(), length: file.len(), ctime })
    }
}

impl AggregatorCache {
    /// The cached aggregator for `key`. Calls `read` if none is cached, or if the file `srs` or
    /// `vk` has changed since the aggregator was read. Other callers wait meanwhile. A failure is
    /// not cached.
    pub(crate) fn get_or_read(
        &self,
        key: (CircuitId, usize),
        srs: &Path,
        vk: &Path,
        read: impl FnOnce() -> Result<Aggregator, KeyError> + Send,
    ) -> Result<Arc<Aggregator>, KeyError> {
        // A panic in `read` leaves the map as it was.
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let versions = [srs, vk].map(FileVersion::of);
        if let Some(entry) = entries.get(&key).filter(|entry| entry.versions == versions) {
            return Ok(entry.aggregator.clone());
        }
        let outcome = in_own_pool(read).map_err(|error| KeyDamage::Memory(error).in_file(srs))?;
        let aggregator = Arc::new(outcome?);
        entries.insert(key, Entry { versions, aggregator: aggregator.clone() });
        Ok(aggregator)
    }
}

/// Runs `work`, which uses rayon, while the caller holds a lock.
///
/// Running `work` on a shared pool could deadlock in two ways. All of the pool's threads may be
/// waiting for the lock. And a rayon thread that waits for another pool steals tasks meanwhile,
/// which may need the lock too. So `work` gets a pool of its own, and a plain thread waits for it.
fn in_own_pool<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    let pool = rayon::ThreadPoolBuilder::new().build().map_err(io::Error::other)?;
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || pool.install(work))?;
        Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
