//! The keys on one device. When a key does not fit, the least recently used are evicted.
//!
//! Eviction here frees only the device's memory. The host's copy of a key belongs to the engine, and only
//! the engine evicts it. Eviction from a device is decided here, and not in the engine, because only a
//! failed load shows that the device is full.

use std::sync::Arc;

use bytesize::ByteSize;
use parking_lot::{ArcRwLockReadGuard, Mutex, RawRwLock, RwLock};
use proofbay_groth16::CompiledCircuit;
use proofbay_plugin_api::{Error, ErrorClass, Footprint, Loading, Result};

use super::{KeyId, SharedKey};
use crate::{LoadedKey, OpenDevice};

pub(super) struct KeyCache {
    device: Arc<OpenDevice>,
    /// The size of the device's own memory, or 0 if the device works in host memory.
    capacity: u64,
    /// The least recently used comes first.
    entries: Mutex<Vec<Entry>>,
    /// Held while a key loads, and indexed by `evictable`. Keys that are not evictable are small and
    /// urgent, so they have their own lock and never wait for a large key.
    loading: [Mutex<()>; 2],
}

struct Entry {
    id: KeyId,
    evictable: bool,
    /// Each call that uses the key holds a read lock. Eviction takes the write lock.
    key: Arc<RwLock<Option<LoadedKey>>>,
}

/// A key in use. It cannot be evicted until this guard is dropped.
pub(super) struct KeyGuard(ArcRwLockReadGuard<RawRwLock, Option<LoadedKey>>);

impl std::ops::Deref for KeyGuard {
    type Target = LoadedKey;

    fn deref(&self) -> &LoadedKey {
        self.0.as_ref().expect("a key is taken out only after its entry has left the cache")
    }
}

impl KeyCache {
    pub(super) fn new(device: Arc<OpenDevice>, capacity: u64) -> Self {
        Self { device, capacity, entries: Mutex::default(), loading: Default::default() }
    }

    pub(super) fn ids(&self) -> Vec<KeyId> {
        self.entries.lock().iter().map(|entry| entry.id).collect()
    }

    /// The key, if it is on the device. It becomes the most recently used.
    pub(super) fn get(&self, id: KeyId) -> Option<KeyGuard> {
        let mut entries = self.entries.lock();
        let index = entries.iter().position(|entry| entry.id == id)?;
        entries[index..].rotate_left(1);
        entries.last().map(|entry| KeyGuard(entry.key.read_arc()))
    }

    /// Loads a key that a call needs, and evicts others until it fits.
    pub(super) fn load(&self, key: &SharedKey, loading: Loading<'_>) -> Result<KeyGuard> {
        self.load_making_room(key, loading, || self.evict_first(|entry| entry.evictable))
    }

    /// Loads a key that no call needs yet. This fails if the key would fit only by evicting another.
    pub(super) fn preload(&self, key: &SharedKey, loading: Loading<'_>) -> Result<()> {
        self.load_making_room(key, loading, || false).map(drop)
    }

    pub(super) fn evict(&self, id: KeyId) {
        self.evict_first(|entry| entry.id == id);
    }

    /// Evicts every evictable key that no call is using.
    pub(super) fn evict_idle(&self) {
        while self.evict_first(|entry| entry.evictable && !entry.key.is_locked()) {}
    }

    /// Tries to load the key. If memory runs out, this calls `make_room` and tries again, until `make_room`
    /// returns false. Footprints cannot predict whether a key fits alongside others, because keys may share
    /// memory and a backend may run in less memory than it would like.
    fn load_making_room(
        &self,
        key: &SharedKey,
        mut loading: Loading<'_>,
        make_room: impl Fn() -> bool,
    ) -> Result<KeyGuard> {
        let _loading = self.loading[usize::from(key.evictable)].lock();
        if let Some(loaded) = self.get(key.id) {
            return Ok(loaded);
        }
        self.footprint(&key.material.circuit)?;
        loading.lockable_bytes = key.lockable_bytes;
        let loaded = loop {
            match self.device.load_key(key.material.clone(), loading) {
                Err(error) if error.class == ErrorClass::OUT_OF_MEMORY && make_room() => {}
                outcome => break Arc::new(RwLock::new(Some(outcome?))),
            }
        };
        let guard = KeyGuard(loaded.read_arc());
        self.entries.lock().push(Entry { id: key.id, evictable: key.evictable, key: loaded });
        Ok(guard)
    }

    /// The footprint of a key for `circuit`. This fails if the key would not fit even on an empty device.
    pub(super) fn footprint(&self, circuit: &CompiledCircuit) -> Result<Footprint> {
        let footprint = self.device.footprint(circuit)?;
        let needed = footprint.least_device_bytes;
        if self.capacity > 0 && needed > self.capacity {
            let [needed, capacity] = [needed, self.capacity].map(ByteSize);
            return Err(Error::new(
                ErrorClass::UNSUPPORTED,
                format_args!(
                    "this key needs {needed} on the device, which has {capacity}; use a larger one"
                ),
            ));
        }
        Ok(footprint)
    }

    /// Drops the least recently used key that `matches`, after waiting for the calls that use it. Returns
    /// whether any key matched.
    fn evict_first(&self, matches: impl Fn(&Entry) -> bool) -> bool {
        let entry = self.entries.lock().extract_if(.., |entry| matches(entry)).next();
        entry.map(|entry| entry.key.write().take()).is_some()
    }
}
