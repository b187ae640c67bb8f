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
use crate::lane::Lane;
use crate::needs::Needs;
use crate::queue::lock;

/// A key that has not been used for so long gives way to one that is.
const IDLE: Duration = Duration::from_secs(10);

pub(crate) struct Residence {
    gpu: Arc<Gpu>,
    tenants: Mutex<Vec<Weak<Tenant>>>,
    promised: AtomicUsize,
}

/// Memory that a key that is being loaded is about to take, and that no cache may take meanwhile.
pub(crate) struct Promise<'a>(&'a Residence, usize);

impl Drop for Promise<'_> {
    fn drop(&mut self) {
        self.0.promised.fetch_sub(self.1, Ordering::Relaxed);
    }
}

/// A loaded key's claims on the card.
pub(crate) struct Tenant {
    pub(crate) needs: Needs,
    pub(crate) is_small: bool,
    /// H, L, A and B.
    queries: Mutex<[Option<Buffer>; 4]>,
    used: Mutex<Instant>,
}

impl Tenant {
    pub(crate) fn cached<P>(&self, query: usize) -> Option<Span<P>> {
        lock(&self.queries)[query].as_ref().map(Buffer::span)
    }

    pub(crate) fn streams(&self, query: usize) -> bool {
        self.needs.queries[query] > 0 && lock(&self.queries)[query].is_none()
    }

    pub(crate) fn touch(&self) {
        *lock(&self.used) = Instant::now();
    }

    pub(crate) fn cache(&self, query: usize, points: Buffer) {
        lock(&self.queries)[query] = Some(points);
    }
}

impl Residence {
    pub(crate) fn new(gpu: &Arc<Gpu>) -> Self {
        Self { gpu: gpu.clone(), tenants: Mutex::default(), promised: 0.into() }
    }

    pub(crate) fn register(&self, needs: Needs, is_small: bool) -> Arc<Tenant> {
        let tenant = Arc::new(Tenant {
            needs,
            is_small,
            queries: Mutex::default(),
            used: Mutex::new(Instant::now()),
        });
        let mut tenants = lock(&self.tenants);
        tenants.retain(|tenant| tenant.strong_count() > 0);
        tenants.push(Arc::downgrade(&tenant));
        tenant
    }

    /// The least recently used comes first.
    fn tenants(&self) -> Vec<Arc<Tenant>> {
        let mut tenants: Vec<_> = lock(&self.tenants).iter().filter_map(Weak::upgrade).collect();
        tenants.sort_by_cached_key(|tenant| *lock(&tenant.used));
        tenants
    }

    /// The most working memory that a key wants, or a small key.
    pub(crate) fn largest_workspace(&self, only_small: bool) -> usize {
        let tenants = self.tenants().into_iter().filter(|tenant| tenant.is_small || !only_small);
        tenants.map(|tenant| tenant.needs.workspace).max().unwrap_or(0)
    }

    pub(crate) fn promise(&self, bytes: usize) -> Promise<'_> {
        self.promised.fetch_add(bytes, Ordering::Relaxed);
        Promise(self, bytes)
    }

    /// Frees what has been promised, by any means: queries first, then working memory.
    pub(crate) fn keep_promises(&self, main: &mut Lane) -> Result<()> {
        if self.free_up_to(main, 1, |_| true)? == 0 {
            main.resize(0)?;
        }
        Ok(())
    }

    /// Gives the main lane as much as it can of the working memory that `tenant` wants. Says whether
    /// that is at least what it needs.
    pub(crate) fn fit_workspace(&self, main: &mut Lane, tenant: &Tenant) -> Result<bool> {
        let (Needs { workspace, least_workspace, .. }, room) = (tenant.needs, main.room());
        if room >= workspace {
            return Ok(true);
        }
        self.free_up_to(main, workspace - room, |other| is_idle_beside(other, tenant))?;
        let free = self.free_up_to(main, least_workspace.saturating_sub(room), |_| true)?;
        let grown = workspace.min((room + free) / ALIGN * ALIGN);
        // A few bytes more are not worth a new allocation.
        if grown >= least_workspace
            && (grown == workspace || room < least_workspace || grown > room + room / 8)
        {
            main.resize(grown)?;
        }
        Ok(main.room() >= least_workspace)
    }

    /// Memory for one of `tenant`'s queries, if that is free or an idle key has it.
    pub(crate) fn place_for(
        &self,
        main: &Lane,
        tenant: &Tenant,
        query: usize,
    ) -> Result<Option<Buffer>> {
        let (bytes, is_idle) =
            (tenant.needs.queries[query], |other: &Tenant| is_idle_beside(other, tenant));
        let held = |other: &Arc<Tenant>| {
            lock(&other.queries).iter().flatten().map(Buffer::len).sum::<usize>()
        };
        let idle: usize =
            self.tenants().iter().filter(|other| !other.is_small && is_idle(other)).map(held).sum();
        let fits =
            self.free(main)? + idle >= bytes && self.free_up_to(main, bytes, is_idle)? >= bytes;
        Ok(fits.then(|| Buffer::new(&self.gpu, bytes).ok()).flatten())
    }

    fn free(&self, main: &Lane) -> Result<usize> {
        // A lane that allocates buffer by buffer does not hold its room, which must be left free.
        let unheld =
            if main.holds_its_room() { 0 } else { main.room() + self.largest_workspace(true) };
        Ok(self.gpu.free_bytes()?.saturating_sub(unheld + self.promised.load(Ordering::Relaxed)))
    }

    /// Drops queries of the keys that `may_go` until `bytes` are free, and returns what is free then.
    fn free_up_to(
        &self,
        main: &Lane,
        bytes: usize,
        may_go: impl Fn(&Tenant) -> bool,
    ) -> Result<usize> {
        for tenant in self.tenants().iter().filter(|tenant| !tenant.is_small && may_go(tenant)) {
            // H goes first, since its own arithmetic hides its streaming.
            for query in lock(&tenant.queries).iter_mut() {
                if self.free(main)? < bytes {
                    *query = None;
                }
            }
        }
        self.free(main)
    }
}

fn is_idle_beside(other: &Tenant, tenant: &Tenant) -> bool {
    !std::ptr::eq(other, tenant) && lock(&other.used).elapsed() > IDLE
}
