//! Leases on keys for work outside any job, such as putting keys on devices before they are needed.

use std::sync::Arc;

use futures_util::future::join_all;
use proofbay_plugin_api::ErrorClass;
use proofbay_runtime::executor::{Executor, Fault, KeyId};

use super::{EstimatedKey, Key, KeySpec, KeyStore};
use crate::Engine;
use crate::scheduler::DeviceId;

/// Keeps a key in memory. Without a lease, a device could be given a key that the host has just freed.
pub(crate) struct KeyLease {
    pub(crate) key: Arc<Key>,
    pub(crate) spec: KeySpec,
    /// Declared after `key`, so that the reference to the key is dropped before the lease ends.
    guard: LeaseGuard,
}

struct LeaseGuard {
    engine: Engine,
    id: KeyId,
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        self.engine.update(|scheduler| scheduler.keys.release(self.id, None));
    }
}

impl Engine {
    /// Leases the key that `find` picks, if that key is in memory.
    pub(crate) fn lease(
        &self,
        find: impl FnOnce(&KeyStore<EstimatedKey, Arc<Key>>) -> Option<KeyId>,
    ) -> Option<KeyLease> {
        self.update(|scheduler| {
            let id = find(&scheduler.keys)?;
            let key = scheduler.keys[id].resident()?.clone();
            let spec = scheduler.keys[id].spec.clone();
            scheduler.keys.acquire(id, None);
            Some(KeyLease { key, spec, guard: LeaseGuard { engine: self.clone(), id } })
        })
    }

    /// Iterates over the keys in memory, the most important first. Each key is leased only when the
    /// iterator reaches it.
    pub(crate) fn lease_each(&self) -> impl Iterator<Item = KeyLease> {
        let ids = self.read(|scheduler| scheduler.keys.resident_by_importance());
        ids.into_iter().filter_map(|id| self.lease(|keys| keys.is_current(id).then_some(id)))
    }

    /// Records in the store which keys a device holds, unless `executor` has been replaced on that
    /// device.
    pub(crate) fn sync_device_keys(&self, device: DeviceId, executor: &Arc<dyn Executor>) {
        self.update(|scheduler| {
            let current = scheduler.device(device).and_then(|device| device.executor.as_ref());
            if current.is_some_and(|current| Arc::ptr_eq(current, executor)) {
                scheduler.keys.set_device_keys(device, &executor.loaded_keys());
            }
        });
    }
}

impl KeyLease {
    pub(crate) fn id(&self) -> KeyId {
        self.guard.id
    }

    pub(crate) async fn preload_on_all_devices(&self) {
        let executors = self.guard.engine.executors();
        join_all(executors.iter().map(|(device, executor)| self.preload_on(*device, executor)))
            .await;
    }

    /// Puts the key on a device, if the device accepts the key's kind. If the device has no room now, the
    /// first call that needs the key tries again.
    pub(crate) async fn preload_on(&self, device: DeviceId, executor: &Arc<dyn Executor>) {
        let engine = &self.guard.engine;
        let is_wanted = engine.read(|scheduler| {
            scheduler.device(device).is_some_and(|device| device.takes(self.spec.class.kind))
                && !scheduler.keys[self.id()].is_excluded_from_preload
        });
        if !is_wanted || !executor.is_alive() {
            return;
        }
        match executor.preload_key(&self.key.shared).await {
            Ok(()) => engine.sync_device_keys(device, executor),
            Err(Fault::Died(_)) => {
                engine.update(|scheduler| scheduler.keys.exclude_from_preload(self.id()));
            }
            Err(Fault::Backend(error)) if error.class != ErrorClass::OUT_OF_MEMORY => {
                let name = &self.spec.name;
                tracing::warn!(
                    worker = executor.pid(),
                    "the device cannot take the {name} key: {error}"
                );
            }
            Err(_) => {}
        }
    }
}
