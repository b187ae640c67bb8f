//! The key store: the one owner of each key, from its file to the devices.
//!
//! A key is first estimated, and is read when a job is admitted. It then stays resident until it is
//! invalidated by an eviction, a reload or a change to its file. New jobs never get an invalidated key,
//! and such a key is freed when its last lease is released. Like the scheduler, the store does no I/O.
//!
//! Nothing else keeps a key in the host's memory, and only [`KeyStore::eviction_candidate`] picks a key
//! to evict. An executor may drop a key from its own device, but that frees nothing on the host.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::time::{Duration, SystemTime};

use proofbay_runtime::executor::KeyId;

use crate::scheduler::DeviceId;
use crate::{Failure, JobClass};

/// A key's name, and the class of the job that it is read for.
#[derive(Clone)]
pub(crate) struct KeySpec {
    pub(crate) name: String,
    pub(crate) class: JobClass,
}

impl KeySpec {
    pub(crate) fn is_evictable(&self) -> bool {
        !self.class.keeps_key
    }
}

/// What a key costs under the serving backend.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct KeyCost {
    /// The host memory that counts against the budget.
    pub(crate) bytes: u64,
    /// The size of the key's points if they are in a mapped file, and otherwise 0. `bytes` does not
    /// include mapped points, because the kernel can drop their pages.
    pub(crate) mapped_bytes: u64,
    /// Whether some device is too small to hold the key, so that each call streams the key from the host.
    pub(crate) streams: bool,
    /// The least device memory with which the key can be used. It is 0 for devices without memory of
    /// their own.
    pub(crate) least_device_bytes: u64,
}

/// A key's stage on its way into memory and out again. `C` is a compiled circuit, and `K` a key in
/// memory.
pub(crate) enum KeyState<C, K> {
    /// The key's circuit is being compiled, and its cost estimated.
    Estimating,
    /// The key's cost is known. There is no circuit if the cost was remembered from an earlier estimate.
    Estimated(Option<C>),
    Reading,
    Resident(K),
    /// The key is being dropped from the devices and from the host's memory.
    Freeing,
    /// The key could not be estimated or read.
    Failed,
}

pub(crate) struct KeyEntry<C, K> {
    pub(crate) spec: KeySpec,
    pub(crate) state: KeyState<C, K>,
    pub(crate) cost: KeyCost,
    /// How much of the key's mapped file the backends may page-lock. These bytes count against the budget
    /// too.
    pub(crate) lockable_bytes: u64,
    pub(crate) last_used: Duration,
    /// Whether any proof under this key has verified. Until then, a failure may be the key's fault.
    pub(crate) has_verified: bool,
    /// Whether a worker died while preloading this key. If so, the key goes to a device only when a call
    /// needs it.
    pub(crate) is_excluded_from_preload: bool,
    /// The modification time of the key's file, taken just before the file was read.
    modified: Option<SystemTime>,
    is_invalidated: bool,
    /// Whether the key is unusable even for the jobs that hold it. Those jobs start over under a new
    /// copy.
    pub(crate) is_revoked: bool,
    leases: usize,
    devices: BTreeSet<DeviceId>,
}

/// Something that the store no longer needs, and that takes long to drop.
pub(crate) enum Unused<C, K> {
    Circuit(C),
    /// The key's memory stays counted until [`KeyStore::remove`] is called.
    Key(KeyId, K),
}

pub(crate) struct KeyStore<C, K> {
    entries: BTreeMap<KeyId, KeyEntry<C, K>>,
    /// The keys' costs under the current backend, by name. They are kept after an eviction, so that a key
    /// that is needed again is estimated at once, without compiling its circuit or asking a device.
    costs: BTreeMap<String, KeyCost>,
    /// Ids begin at 1, which leaves 0 to the known-answer test.
    last_id: KeyId,
    /// Whether a prepared file may be mapped, and not copied.
    pub(crate) may_map: bool,
    /// The names of the keys whose prepared file has just failed to be mapped. The next estimate of such
    /// a key assumes that it is copied.
    pub(crate) not_mappable: BTreeSet<String>,
}

impl<C, K> KeyEntry<C, K> {
    pub(crate) fn resident(&self) -> Option<&K> {
        match &self.state {
            KeyState::Resident(key) => Some(key),
            _ => None,
        }
    }

    pub(crate) fn is_loading(&self) -> bool {
        matches!(self.state, KeyState::Estimating | KeyState::Reading)
    }

    /// The bytes that the key counts against the budget now.
    pub(crate) fn counted_bytes(&self) -> u64 {
        match self.state {
            KeyState::Reading | KeyState::Resident(_) | KeyState::Freeing => {
                self.cost.bytes + self.lockable_bytes
            }
            KeyState::Estimating | KeyState::Estimated(_) | KeyState::Failed => 0,
        }
    }

    pub(crate) fn is_on(&self, device: DeviceId) -> bool {
        self.devices.contains(&device)
    }

    pub(crate) fn is_on_any_device(&self) -> bool {
        !self.devices.is_empty()
    }

    /// Whether the key is evictable, and was last used at or before `idle_since`. Leases are not
    /// considered.
    pub(crate) fn may_evict(&self, idle_since: Option<Duration>) -> bool {
        self.spec.is_evictable() && Some(self.last_used) <= idle_since
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.leases == 0 && self.resident().is_some()
    }
}

impl<C, K> KeyStore<C, K> {
    /// The keys that new jobs can get.
    pub(crate) fn current(&self) -> impl Iterator<Item = (KeyId, &KeyEntry<C, K>)> {
        self.entries
            .iter()
            .filter(|(_, entry)| !entry.is_invalidated)
            .map(|(&id, entry)| (id, entry))
    }

    pub(crate) fn find(&self, name: &str) -> Option<KeyId> {
        self.current().find(|(_, entry)| entry.spec.name == name).map(|(id, _)| id)
    }

    pub(crate) fn find_resident(&self, name: &str) -> Option<KeyId> {
        self.find(name).filter(|&id| self[id].resident().is_some())
    }

    /// The resident keys, in the order in which a device should get them: first the keys that are never
    /// evicted, then the keys in use, and then the rest, most recently used first.
    pub(crate) fn resident_by_importance(&self) -> Vec<KeyId> {
        let mut keys: Vec<_> = self.current().filter(|(_, e)| e.resident().is_some()).collect();
        keys.sort_by_key(|(_, e)| (e.spec.is_evictable(), e.is_idle(), Reverse(e.last_used)));
        keys.into_iter().map(|(id, _)| id).collect()
    }

    pub(crate) fn is_current(&self, id: KeyId) -> bool {
        self.entries.get(&id).is_some_and(|entry| !entry.is_invalidated)
    }

    pub(crate) fn contains(&self, id: KeyId) -> bool {
        self.entries.contains_key(&id)
    }

    /// The bytes that all keys count against the budget.
    pub(crate) fn total_bytes(&self) -> u64 {
        self.entries.values().map(KeyEntry::counted_bytes).sum()
    }

    /// The part of [`Self::total_bytes`] that will be freed without any job having to end.
    pub(crate) fn freeing_bytes(&self) -> u64 {
        let leaving =
            self.entries.values().filter(|entry| entry.is_invalidated && entry.leases == 0);
        leaving.map(KeyEntry::counted_bytes).sum()
    }

    /// The counted bytes of the current keys that `matches` selects, apart from the key `except`.
    pub(crate) fn bytes_of_others(
        &self,
        except: KeyId,
        matches: impl Fn(&KeyEntry<C, K>) -> bool,
    ) -> u64 {
        let others = self.current().filter(|&(id, entry)| id != except && matches(entry));
        others.map(|(_, entry)| entry.counted_bytes()).sum()
    }

    /// The least recently used key, apart from `except`, that can be evicted now.
    pub(crate) fn eviction_candidate(
        &self,
        except: Option<KeyId>,
        idle_since: Option<Duration>,
    ) -> Option<KeyId> {
        let candidates = self
            .current()
            .filter(|&(id, e)| Some(id) != except && e.is_idle() && e.may_evict(idle_since));
        candidates.min_by_key(|(_, entry)| entry.last_used).map(|(id, _)| id)
    }

    /// Adds a key, which has to be estimated unless its cost is remembered.
    pub(crate) fn insert(&mut self, spec: KeySpec) -> KeyId {
        self.last_id += 1;
        let cost = self.costs.get(&spec.name).copied();
        let entry = KeyEntry {
            spec,
            state: if cost.is_some() { KeyState::Estimated(None) } else { KeyState::Estimating },
            cost: cost.unwrap_or_default(),
            lockable_bytes: 0,
            last_used: Duration::ZERO,
            has_verified: false,
            is_excluded_from_preload: false,
            modified: None,
            is_invalidated: false,
            is_revoked: false,
            leases: 0,
            devices: BTreeSet::new(),
        };
        self.entries.insert(self.last_id, entry);
        self.last_id
    }

    pub(crate) fn set_estimated(&mut self, id: KeyId, circuit: C, cost: KeyCost) {
        self.entry(id).state = KeyState::Estimated(Some(circuit));
        self.set_cost(id, cost);
    }

    pub(crate) fn set_cost(&mut self, id: KeyId, cost: KeyCost) {
        self.entry(id).cost = cost;
        if self.is_current(id) {
            self.costs.insert(self[id].spec.name.clone(), cost);
        }
    }

    /// Marks an estimated key as being read, so that its memory counts from now on. Returns its compiled
    /// circuit, if there is one.
    pub(crate) fn start_reading(&mut self, id: KeyId, lockable_bytes: u64) -> Option<C> {
        self.entry(id).lockable_bytes = lockable_bytes;
        match std::mem::replace(&mut self.entry(id).state, KeyState::Reading) {
            KeyState::Estimated(circuit) => circuit,
            _ => unreachable!("only an estimated key is read"),
        }
    }

    pub(crate) fn set_resident(&mut self, id: KeyId, key: K, modified: Option<SystemTime>) {
        let entry = self.entry(id);
        entry.state = KeyState::Resident(key);
        entry.modified = modified;
    }

    pub(crate) fn set_failed(&mut self, id: KeyId) {
        self.entry(id).state = KeyState::Failed;
        self.invalidate(id);
    }

    /// Takes a lease, which keeps the key in memory. If `used_at` is given, it becomes the time of the
    /// key's last use.
    pub(crate) fn acquire(&mut self, id: KeyId, used_at: Option<Duration>) {
        let entry = self.entry(id);
        entry.leases += 1;
        entry.last_used = used_at.unwrap_or(entry.last_used);
    }

    pub(crate) fn release(&mut self, id: KeyId, used_at: Option<Duration>) {
        let entry = self.entry(id);
        entry.leases -= 1;
        entry.last_used = used_at.unwrap_or(entry.last_used);
    }

    /// Restarts a key's idle time.
    pub(crate) fn mark_used(&mut self, id: KeyId, now: Duration) {
        self.entry(id).last_used = now;
    }

    pub(crate) fn mark_verified(&mut self, id: KeyId) {
        let entry = self.entry(id);
        entry.has_verified = true;
        entry.is_excluded_from_preload = false;
    }

    pub(crate) fn exclude_from_preload(&mut self, id: KeyId) {
        self.entry(id).is_excluded_from_preload = true;
    }

    /// Notes which keys a device holds.
    pub(crate) fn set_device_keys(&mut self, device: DeviceId, keys: &[KeyId]) {
        for (id, entry) in &mut self.entries {
            match keys.contains(id) {
                true => entry.devices.insert(device),
                false => entry.devices.remove(&device),
            };
        }
    }

    /// Forgets what held only for the old backend: the keys' costs, which devices hold each key, and
    /// which keys have killed a worker.
    pub(crate) fn backend_changed(&mut self) {
        self.forget_costs();
        for entry in self.entries.values_mut() {
            entry.devices.clear();
            entry.is_excluded_from_preload = false;
        }
    }

    /// Forgets the remembered costs, and invalidates each key that has not been read, so that it is
    /// estimated again.
    pub(crate) fn forget_costs(&mut self) {
        self.costs.clear();
        for entry in self.entries.values_mut() {
            entry.is_invalidated |=
                matches!(entry.state, KeyState::Estimating | KeyState::Estimated(_));
        }
    }

    pub(crate) fn invalidate(&mut self, id: KeyId) {
        self.entry(id).is_invalidated = true;
    }

    /// Invalidates a key that no call may use any more.
    pub(crate) fn revoke(&mut self, id: KeyId) {
        self.invalidate(id);
        self.entry(id).is_revoked = true;
    }

    /// The keys in memory, including invalidated ones.
    pub(crate) fn all_resident(&self) -> impl Iterator<Item = (KeyId, &K)> {
        self.entries.iter().filter_map(|(&id, entry)| Some((id, entry.resident()?)))
    }

    /// Invalidates a key whatever its state, and forgets its cost. Returns its id if it was there.
    pub(crate) fn forget(&mut self, name: &str) -> Option<KeyId> {
        self.costs.remove(name);
        self.find(name).inspect(|&id| self.invalidate(id))
    }

    pub(crate) fn invalidate_all(&mut self) {
        self.costs.clear();
        self.entries.values_mut().for_each(|entry| entry.is_invalidated = true);
    }

    /// Finds the key if it is in memory and no proof has verified under it. Such a key may be damaged.
    pub(crate) fn find_unverified(&self, name: &str) -> Option<KeyId> {
        self.find_resident(name).filter(|&id| !self[id].has_verified)
    }

    /// Invalidates an unverified key whose file has changed, so that a repair needs no restart.
    pub(crate) fn invalidate_if_repaired(&mut self, name: &str, modified: Option<SystemTime>) {
        if let Some(id) = self.find_unverified(name).filter(|&id| self[id].modified != modified) {
            self.invalidate(id);
        }
    }

    /// Invalidates a key that is in memory, and returns its id and size. Fails if it is in use.
    pub(crate) fn evict(&mut self, name: &str) -> Result<Option<(KeyId, u64)>, Failure> {
        let Some(id) = self.find(name) else { return Ok(None) };
        match self[id].state {
            KeyState::Estimating | KeyState::Estimated(_) => Ok(None),
            _ if !self[id].is_idle() => Err(Failure::KeyInUse(name.into())),
            _ => {
                self.invalidate(id);
                Ok(Some((id, self[id].counted_bytes())))
            }
        }
    }

    /// Takes out, for the caller to drop, the invalidated keys that have no lease, and the circuits of
    /// estimated keys that are invalidated or whose name `is_wanted` rejects.
    pub(crate) fn take_unused(&mut self, is_wanted: impl Fn(&str) -> bool) -> Vec<Unused<C, K>> {
        let mut unused = Vec::new();
        self.entries.retain(|&id, entry| {
            let is_unused = match entry.state {
                KeyState::Estimated(_) => entry.is_invalidated || !is_wanted(&entry.spec.name),
                KeyState::Resident(_) | KeyState::Failed => {
                    entry.is_invalidated && entry.leases == 0
                }
                KeyState::Estimating | KeyState::Reading | KeyState::Freeing => false,
            };
            if !is_unused {
                return true;
            }
            let state = std::mem::replace(&mut entry.state, KeyState::Freeing);
            let stays_counted = matches!(state, KeyState::Resident(_));
            unused.extend(match state {
                KeyState::Resident(key) => Some(Unused::Key(id, key)),
                KeyState::Estimated(circuit) => circuit.map(Unused::Circuit),
                _ => None,
            });
            stays_counted
        });
        unused
    }

    /// Forgets a key that has been freed.
    pub(crate) fn remove(&mut self, id: KeyId) {
        self.entries.remove(&id);
    }

    fn entry(&mut self, id: KeyId) -> &mut KeyEntry<C, K> {
        self.entries.get_mut(&id).expect("a key stays while it is leased or worked on")
    }
}

impl<C, K> Default for KeyStore<C, K> {
    fn default() -> Self {
        Self {
            entries: BTreeMap::new(),
            costs: BTreeMap::new(),
            last_id: 0,
            may_map: true,
            not_mappable: BTreeSet::new(),
        }
    }
}

impl<C, K> Index<KeyId> for KeyStore<C, K> {
    type Output = KeyEntry<C, K>;

    fn index(&self, id: KeyId) -> &Self::Output {
        &self.entries[&id]
    }
}
