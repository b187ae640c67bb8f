//! The keys on a worker's device. Those that do not fit together take turns.

use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use parking_lot::Mutex;
use proofbay_plugin_api::{Error, ErrorClass, Memory, Result};

use super::wire::{Holdings, KeyLabel};
use crate::{Device, KeyMaterial, LoadedKey};

pub(super) struct Shelf {
    pub(super) device: Arc<Device>,
    /// The device's own memory, or 0 if it works in the host's.
    capacity: u64,
    /// The least recently used comes first.
    keys: Mutex<Vec<Shelved>>,
    /// Held while a key is loaded. Pinned keys have their own, so they never wait for a large one.
    loading: [Mutex<()>; 2],
}

struct Shelved {
    id: u64,
    pinned: bool,
    key: Arc<LoadedKey>,
}

impl Shelf {
    pub(super) fn new(device: Arc<Device>, ordinal: u32) -> Self {
        let devices = device.library().devices().unwrap_or_default();
        let capacity = devices.get(ordinal as usize).map_or(0, |device| device.memory_bytes);
        Self { device, capacity, keys: Mutex::default(), loading: Default::default() }
    }

    pub(super) fn holdings(&self) -> Holdings {
        let Memory { held_bytes, free_bytes } = self.device.memory().unwrap_or_default();
        Holdings {
            keys: self.keys.lock().iter().map(|key| key.id).collect(),
            held_bytes,
            free_bytes,
        }
    }

    pub(super) fn find(&self, id: u64) -> Option<Arc<LoadedKey>> {
        let mut keys = self.keys.lock();
        let index = keys.iter().position(|key| key.id == id)?;
        keys[index..].rotate_left(1);
        keys.last().map(|shelved| shelved.key.clone())
    }

    /// Loads a key that a call needs, and drops others until it fits.
    pub(super) fn load(&self, label: &KeyLabel, material: KeyMaterial) -> Result<Arc<LoadedKey>> {
        let _loading = self.loading[usize::from(label.pinned)].lock();
        if let Some(key) = self.find(label.id) {
            return Ok(key);
        }
        self.could_fit(&material)?;
        // Keys may share memory, and a backend may run in less than it would like. So it is asked.
        let material = Arc::new(material);
        loop {
            match self.shelve(label, &material) {
                Err(error)
                    if error.class == ErrorClass::OUT_OF_MEMORY && self.drop_oldest(|_| true) => {}
                outcome => return outcome,
            }
        }
    }

    /// Loads a key that no call needs yet, unless another would have to go.
    pub(super) fn offer(&self, label: &KeyLabel, material: KeyMaterial) -> Result<()> {
        let _loading = self.loading[usize::from(label.pinned)].lock();
        match self.find(label.id) {
            Some(_) => Ok(()),
            None => self
                .could_fit(&material)
                .and_then(|()| self.shelve(label, &Arc::new(material)).map(drop)),
        }
    }

    pub(super) fn forget(&self, id: u64) {
        self.remove(|key| key.id == id);
    }

    /// After a call has run out of memory: drops every idle key, that call's too, so that the
    /// backend plans the next attempt for the memory that there is then.
    pub(super) fn clear_for_retry(&self) {
        while self.drop_oldest(|key| Arc::strong_count(&key.key) == 1) {}
    }

    fn could_fit(&self, material: &KeyMaterial) -> Result<()> {
        let needs = self.device.footprint(&material.circuit)?;
        if self.capacity > 0 && needs.least_device_bytes > self.capacity {
            let [needed, capacity] = [needs.least_device_bytes, self.capacity].map(ByteSize);
            return Err(Error::new(
                ErrorClass::UNSUPPORTED,
                format_args!(
                    "this key needs {needed} on the device, which has {capacity}; use a larger one"
                ),
            ));
        }
        Ok(())
    }

    fn shelve(&self, label: &KeyLabel, material: &Arc<KeyMaterial>) -> Result<Arc<LoadedKey>> {
        let key = Arc::new(self.device.load_key(material.clone())?);
        self.keys.lock().push(Shelved { id: label.id, pinned: label.pinned, key: key.clone() });
        Ok(key)
    }

    fn drop_oldest(&self, may_go: impl Fn(&Shelved) -> bool) -> bool {
        self.remove(|key| !key.pinned && may_go(key))
    }

    /// Drops the first key that is `wanted`, once no call uses it. Says whether there was one.
    fn remove(&self, wanted: impl Fn(&Shelved) -> bool) -> bool {
        let removed = self.keys.lock().extract_if(.., |key| wanted(key)).next();
        let Some(Shelved { key, .. }) = removed else { return false };
        while Arc::strong_count(&key) > 1 {
            std::thread::sleep(Duration::from_millis(2));
        }
        true
    }
}
