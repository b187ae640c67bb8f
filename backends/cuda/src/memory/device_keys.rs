//! Decides which keys' queries are cached on the card, and which are evicted.
//!
//! A key's tables must be on the card. The workspace has the next claim on memory. The key's four queries are
//! only cached there: a query that is not on the card is streamed from the host. To cache a query, a key
//! evicts only keys that have been idle for [`IDLE_AFTER`]. So a WindowPoSt between two PoReps streams its
//! own queries, and evicts none of the PoRep's.
//!
//! Any memory that is left enlarges the workspace, so that the parts of a call can run concurrently. The
//! workspace gives that memory up when any key needs it for a query.
//!
//! A small key is never evicted, so the critical stream can use it at any time. A large key's queries are
//! cached and evicted only by the holder of the main stream, so no kernel is reading them at that time.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use proofbay_plugin_api::Result;

use super::arena::ALIGN;
use super::priority_stream::PriorityStream;
use super::requirements::{HEADROOM, Requirements};
use crate::driver::{Buffer, Gpu, Span};
use crate::lock::lock;

/// A key unused for this long loses its cached queries to a key that is in use.
const IDLE_AFTER: Duration = Duration::from_secs(10);

pub(crate) struct DeviceKeys {
    gpu: Arc<Gpu>,
    keys: Mutex<Vec<Arc<DeviceKey>>>,
    reserved: AtomicUsize,
}

/// Memory that a loading key is about to allocate. Until this is dropped, it does not count as free.
pub(crate) struct Reservation<'a> {
    reserved: &'a AtomicUsize,
    bytes: usize,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.reserved.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// A loaded key's requirements and cached queries.
pub(crate) struct DeviceKey {
    pub(crate) requirements: Requirements,
    /// The copies of H, L, A and B on the card. `None` for a query that is not cached.
    queries: Mutex<[Option<Buffer>; 4]>,
    last_used: Mutex<Instant>,
}

impl DeviceKey {
    pub(crate) fn cached<P>(&self, query: usize) -> Option<Span<P>> {
        lock(&self.queries)[query].as_ref().map(Buffer::span)
    }

    pub(crate) fn is_streamed(&self, query: usize) -> bool {
        self.requirements.queries[query] > 0 && lock(&self.queries)[query].is_none()
    }

    pub(crate) fn touch(&self) {
        *lock(&self.last_used) = Instant::now();
    }

    pub(crate) fn cache(&self, query: usize, points: Buffer) {
        lock(&self.queries)[query] = Some(points);
    }
}

/// Keeps a key in [`DeviceKeys`]. Dropping it removes the key, which frees its cached queries.
pub(crate) struct KeyLease<'a> {
    device_keys: &'a DeviceKeys,
    key: Arc<DeviceKey>,
}

impl Deref for KeyLease<'_> {
    type Target = DeviceKey;

    fn deref(&self) -> &DeviceKey {
        &self.key
    }
}

impl Drop for KeyLease<'_> {
    fn drop(&mut self) {
        lock(&self.device_keys.keys).retain(|key| !Arc::ptr_eq(key, &self.key));
    }
}

impl DeviceKeys {
    pub(crate) fn new(gpu: &Arc<Gpu>) -> Self {
        Self { gpu: gpu.clone(), keys: Mutex::default(), reserved: 0.into() }
    }

    /// Adds a key, with none of its queries cached, until the lease is dropped.
    pub(crate) fn register(&self, requirements: Requirements) -> KeyLease<'_> {
        let key = Arc::new(DeviceKey {
            requirements,
            queries: Mutex::default(),
            last_used: Mutex::new(Instant::now()),
        });
        lock(&self.keys).push(key.clone());
        KeyLease { device_keys: self, key }
    }

    /// The loaded keys, least recently used first.
    fn lru_order(&self) -> Vec<Arc<DeviceKey>> {
        let mut keys = lock(&self.keys).clone();
        keys.sort_by_cached_key(|key| *lock(&key.last_used));
        keys
    }

    /// The largest full-speed workspace among all keys, or with `only_small` among the small keys.
    pub(crate) fn largest_workspace(&self, only_small: bool) -> usize {
        let keys =
            self.lru_order().into_iter().filter(|key| key.requirements.is_small || !only_small);
        keys.map(|key| key.requirements.workspace).max().unwrap_or(0)
    }

    /// The largest workspace that any key can make use of, counting the memory for concurrent tracks. With
    /// `only_small`, only the small keys count.
    pub(crate) fn largest_useful_workspace(&self, only_small: bool) -> usize {
        let keys =
            self.lru_order().into_iter().filter(|key| key.requirements.is_small || !only_small);
        keys.map(|key| key.requirements.overlapped.max(key.requirements.workspace))
            .max()
            .unwrap_or(0)
    }

    /// The part of the loaded keys' requirements that no eviction frees. It leaves out NTT tables
    /// of `shared_ntt` bytes, which a new key of that domain size would share.
    pub(crate) fn non_evictable_bytes(&self, shared_ntt: usize) -> usize {
        let keys = self.lru_order();
        let own = |key: &Arc<DeviceKey>| {
            let Requirements { tables, queries, .. } = key.requirements;
            tables + if key.requirements.is_small { queries.iter().sum() } else { 0 }
        };
        // Keys of one domain size share their NTT tables, so each size counts once.
        let mut ntt: BTreeSet<_> = keys.iter().map(|key| key.requirements.ntt).collect();
        ntt.remove(&shared_ntt);
        keys.iter().map(own).sum::<usize>()
            + ntt.iter().sum::<usize>()
            + self.largest_workspace(true)
    }

    /// The memory that the small keys take, including the one workspace that they share.
    pub(crate) fn small_key_bytes(&self) -> usize {
        let small =
            self.lru_order().into_iter().map(|key| key.requirements).filter(|own| own.is_small);
        small.map(|own| own.full_bytes() - own.workspace).sum::<usize>()
            + self.largest_workspace(true)
    }

    /// Withholds `bytes` from the query cache and the workspace, until the reservation is dropped.
    pub(crate) fn reserve(&self, bytes: usize) -> Reservation<'_> {
        self.reserved.fetch_add(bytes, Ordering::Relaxed);
        Reservation { reserved: &self.reserved, bytes }
    }

    pub(crate) fn reserved_bytes(&self) -> usize {
        self.reserved.load(Ordering::Relaxed)
    }

    /// Frees memory until the reserved bytes are available. It gives up the memory for extra tracks first,
    /// then cached queries, and last the whole workspace.
    pub(crate) fn reclaim_reserved(&self, main: &mut PriorityStream) -> Result<()> {
        if self.free(main)? == 0 {
            self.give_up_overlap(main)?;
        }
        if self.evict_until_free(main, 1, |_| true)? == 0 {
            main.resize(0)?;
        }
        Ok(())
    }

    /// Grows the main stream's workspace for `key`. It evicts idle keys to reach full speed, and
    /// any large key to reach the minimum. Returns whether the minimum is met.
    pub(crate) fn fit_workspace(&self, main: &mut PriorityStream, key: &DeviceKey) -> Result<bool> {
        let Requirements { workspace, min_workspace, .. } = key.requirements;
        let capacity = main.capacity();
        if capacity >= workspace {
            return Ok(true);
        }
        self.evict_until_free(main, workspace - capacity, |other| is_other_and_idle(other, key))?;
        let free = self.evict_until_free(main, min_workspace.saturating_sub(capacity), |_| true)?;
        let grown = workspace.min((capacity + free) / ALIGN * ALIGN);
        // Reallocate only to reach the minimum or full speed, or to gain more than an eighth.
        if grown >= min_workspace
            && (grown == workspace || capacity < min_workspace || grown > capacity + capacity / 8)
        {
            main.resize(grown)?;
        }
        Ok(main.capacity() >= min_workspace)
    }

    /// Grows the main stream's workspace, if free memory and the queries of idle keys are enough to give
    /// `key` another track.
    pub(crate) fn make_room_for_tracks(
        &self,
        main: &mut PriorityStream,
        key: &DeviceKey,
    ) -> Result<()> {
        let (own, capacity) = (&key.requirements, main.capacity());
        if own.tracks_within(capacity) == own.tracks || (0..4).any(|query| key.is_streamed(query)) {
            return Ok(());
        }
        let room = (capacity + self.obtainable(main, key)?).saturating_sub(HEADROOM);
        let grown = own.workspace_within(room, self.gpu.usable_bytes()?);
        if own.tracks_within(grown) > own.tracks_within(capacity) && grown > own.workspace {
            self.evict_until_free(main, grown - capacity + HEADROOM, |other| {
                is_other_and_idle(other, key)
            })?;
            // Another program may have taken the memory meanwhile.
            main.resize(grown).or_else(|_| main.resize(capacity))?;
        }
        Ok(())
    }

    /// Grows the critical stream's workspace to the size that the small keys need. It grows further if free
    /// memory is enough to give `key` more tracks.
    pub(crate) fn fit_critical_workspace(
        &self,
        critical: &mut PriorityStream,
        key: &DeviceKey,
    ) -> Result<()> {
        let (own, capacity) = (&key.requirements, critical.capacity());
        let needed = capacity.max(self.largest_workspace(true));
        if own.tracks_within(needed) < own.tracks {
            let spare = self.gpu.free_bytes()?.saturating_sub(self.reserved_bytes());
            let grown = own.workspace_within(capacity + spare, self.gpu.usable_bytes()?);
            if own.tracks_within(grown) > own.tracks_within(needed)
                && critical.resize(grown).is_ok()
            {
                return Ok(());
            }
        }
        critical.resize(needed)
    }

    fn give_up_overlap(&self, main: &mut PriorityStream) -> Result<()> {
        main.resize(main.capacity().min(self.largest_workspace(false)))
    }

    /// A buffer for one of `key`'s queries, evicting idle keys if needed. If that would not free
    /// enough, nothing is evicted and the result is `None`.
    pub(crate) fn allocate_query(
        &self,
        main: &mut PriorityStream,
        key: &DeviceKey,
        query: usize,
    ) -> Result<Option<Buffer>> {
        let bytes = key.requirements.queries[query];
        let obtainable = self.obtainable(main, key)?;
        if obtainable + main.capacity().saturating_sub(self.largest_workspace(false)) < bytes {
            return Ok(None);
        }
        if obtainable < bytes {
            self.give_up_overlap(main)?;
        }
        let fits =
            self.evict_until_free(main, bytes, |other| is_other_and_idle(other, key))? >= bytes;
        Ok(fits.then(|| Buffer::new(&self.gpu, bytes).ok()).flatten())
    }

    /// The bytes that are free, or that hold the queries of idle keys other than `key`.
    fn obtainable(&self, main: &PriorityStream, key: &DeviceKey) -> Result<usize> {
        let is_idle = |other: &DeviceKey| is_other_and_idle(other, key);
        let held = |other: &Arc<DeviceKey>| {
            lock(&other.queries).iter().flatten().map(Buffer::len).sum::<usize>()
        };
        let idle: usize = self
            .lru_order()
            .iter()
            .filter(|other| !other.requirements.is_small && is_idle(other))
            .map(held)
            .sum();
        Ok(self.free(main)? + idle)
    }

    fn free(&self, main: &PriorityStream) -> Result<usize> {
        // With `presize=off` the workspaces are allocated during a proof, so they must be left free.
        let unallocated =
            if main.is_preallocated() { 0 } else { main.capacity() + self.largest_workspace(true) };
        Ok(self.gpu.free_bytes()?.saturating_sub(unallocated + self.reserved_bytes()))
    }

    /// Evicts queries of the large keys that pass `is_evictable`, least recently used first, until
    /// `bytes` are free. Returns the bytes that are free then.
    fn evict_until_free(
        &self,
        main: &PriorityStream,
        bytes: usize,
        is_evictable: impl Fn(&DeviceKey) -> bool,
    ) -> Result<usize> {
        for key in
            self.lru_order().iter().filter(|key| !key.requirements.is_small && is_evictable(key))
        {
            // H is evicted first: its MSM is long enough to hide its upload.
            for query in lock(&key.queries).iter_mut() {
                if self.free(main)? < bytes {
                    *query = None;
                }
            }
        }
        self.free(main)
    }
}

fn is_other_and_idle(other: &DeviceKey, key: &DeviceKey) -> bool {
    !std::ptr::eq(other, key) && lock(&other.last_used).elapsed() > IDLE_AFTER
}

#[cfg(test)]
mod tests;
