//! What is on the card, when not everything fits.
//!
//! A key's tables must be there, and working memory comes next. Its four queries are only cached:
//! one that is not there streams from the host. A key takes the place of another's queries once that
//! has been idle for a while. So a WindowPoSt amid PoReps streams, and disturbs nothing.
//!
//! A small key is always there whole, for the express lane. The queries of the others change only
//! under the main lane's turn, when no kernel is reading them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use proofbay_plugin_api::Result;

use crate::arena::ALIGN;
use crate::driver::{Buffer, Gpu, Span};
use crate::priority_stream::PriorityStream;
use crate::queue::lock;
use crate::requirements::Requirements;

/// A key that has not been used for so long gives way to one that is.
const IDLE_AFTER: Duration = Duration::from_secs(10);

pub(crate) struct DeviceKeys {
    gpu: Arc<Gpu>,
    leases: Mutex<Vec<Weak<KeyLease>>>,
    reserved: AtomicUsize,
}

/// Memory that a key that is being loaded is about to take, and that no cache may take meanwhile.
pub(crate) struct Reservation<'a>(&'a DeviceKeys, usize);

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.0.reserved.fetch_sub(self.1, Ordering::Relaxed);
    }
}

/// A loaded key's claims on the card.
pub(crate) struct KeyLease {
    pub(crate) requirements: Requirements,
    pub(crate) is_small: bool,
    /// H, L, A and B.
    queries: Mutex<[Option<Buffer>; 4]>,
    used: Mutex<Instant>,
}

impl KeyLease {
    pub(crate) fn cached<P>(&self, query: usize) -> Option<Span<P>> {
        lock(&self.queries)[query].as_ref().map(Buffer::span)
    }

    pub(crate) fn is_streamed(&self, query: usize) -> bool {
        self.requirements.queries[query] > 0 && lock(&self.queries)[query].is_none()
    }

    pub(crate) fn touch(&self) {
        *lock(&self.used) = Instant::now();
    }

    pub(crate) fn cache(&self, query: usize, points: Buffer) {
        lock(&self.queries)[query] = Some(points);
    }
}

impl DeviceKeys {
    pub(crate) fn new(gpu: &Arc<Gpu>) -> Self {
        Self { gpu: gpu.clone(), leases: Mutex::default(), reserved: 0.into() }
    }

    pub(crate) fn register(&self, requirements: Requirements, is_small: bool) -> Arc<KeyLease> {
        let lease = Arc::new(KeyLease {
            requirements,
            is_small,
            queries: Mutex::default(),
            used: Mutex::new(Instant::now()),
        });
        let mut leases = lock(&self.leases);
        leases.retain(|lease| lease.strong_count() > 0);
        leases.push(Arc::downgrade(&lease));
        lease
    }

    /// The least recently used comes first.
    fn leases(&self) -> Vec<Arc<KeyLease>> {
        let mut leases: Vec<_> = lock(&self.leases).iter().filter_map(Weak::upgrade).collect();
        leases.sort_by_cached_key(|lease| *lock(&lease.used));
        leases
    }

    /// The most working memory that a key wants, or a small key.
    pub(crate) fn largest_workspace(&self, only_small: bool) -> usize {
        let leases = self.leases().into_iter().filter(|lease| lease.is_small || !only_small);
        leases.map(|lease| lease.requirements.workspace).max().unwrap_or(0)
    }

    pub(crate) fn reserve(&self, bytes: usize) -> Reservation<'_> {
        self.reserved.fetch_add(bytes, Ordering::Relaxed);
        Reservation(self, bytes)
    }

    /// Frees what has been promised, by any means: queries first, then working memory.
    pub(crate) fn reclaim_reserved(&self, main: &mut PriorityStream) -> Result<()> {
        if self.evict_until_free(main, 1, |_| true)? == 0 {
            main.resize(0)?;
        }
        Ok(())
    }

    /// Gives the main lane as much as it can of the working memory that `tenant` wants. Says whether
    /// that is at least what it needs.
    pub(crate) fn fit_workspace(
        &self,
        main: &mut PriorityStream,
        lease: &KeyLease,
    ) -> Result<bool> {
        let Requirements { workspace, min_workspace, .. } = lease.requirements;
        let room = main.capacity();
        if room >= workspace {
            return Ok(true);
        }
        self.evict_until_free(main, workspace - room, |other| is_other_and_idle(other, lease))?;
        let free = self.evict_until_free(main, min_workspace.saturating_sub(room), |_| true)?;
        let grown = workspace.min((room + free) / ALIGN * ALIGN);
        // A few bytes more are not worth a new allocation.
        if grown >= min_workspace
            && (grown == workspace || room < min_workspace || grown > room + room / 8)
        {
            main.resize(grown)?;
        }
        Ok(main.capacity() >= min_workspace)
    }

    /// Memory for one of `tenant`'s queries, if that is free or an idle key has it.
    pub(crate) fn allocate_query(
        &self,
        main: &PriorityStream,
        lease: &KeyLease,
        query: usize,
    ) -> Result<Option<Buffer>> {
        let bytes = lease.requirements.queries[query];
        let is_idle = |other: &KeyLease| is_other_and_idle(other, lease);
        let held = |other: &Arc<KeyLease>| {
            lock(&other.queries).iter().flatten().map(Buffer::len).sum::<usize>()
        };
        let idle: usize =
            self.leases().iter().filter(|other| !other.is_small && is_idle(other)).map(held).sum();
        let fits = self.free(main)? + idle >= bytes
            && self.evict_until_free(main, bytes, is_idle)? >= bytes;
        Ok(fits.then(|| Buffer::new(&self.gpu, bytes).ok()).flatten())
    }

    fn free(&self, main: &PriorityStream) -> Result<usize> {
        // A lane that allocates buffer by buffer does not hold its room, which must be left free.
        let unheld =
            if main.is_preallocated() { 0 } else { main.capacity() + self.largest_workspace(true) };
        Ok(self.gpu.free_bytes()?.saturating_sub(unheld + self.reserved.load(Ordering::Relaxed)))
    }

    /// Drops queries of the keys that `may_go` until `bytes` are free, and returns what is free then.
    fn evict_until_free(
        &self,
        main: &PriorityStream,
        bytes: usize,
        is_evictable: impl Fn(&KeyLease) -> bool,
    ) -> Result<usize> {
        for lease in self.leases().iter().filter(|lease| !lease.is_small && is_evictable(lease)) {
            // H goes first, since its own arithmetic hides its streaming.
            for query in lock(&lease.queries).iter_mut() {
                if self.free(main)? < bytes {
                    *query = None;
                }
            }
        }
        self.free(main)
    }
}

fn is_other_and_idle(other: &KeyLease, lease: &KeyLease) -> bool {
    !std::ptr::eq(other, lease) && lock(&other.used).elapsed() > IDLE_AFTER
}
