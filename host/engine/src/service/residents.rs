//! The keys in memory, and finding room in the budget for a job to start.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use proofbay_plugin_api::Priority;
use tokio::time::Instant;

use super::budget::{Account, Budget, Charge};
use super::key::Key;
use super::ticket::Order;
use super::{Failure, KeySource};

/// How often a job that has no room looks again. Room comes as jobs end and as keys grow idle.
const RETRY: Duration = Duration::from_millis(20);

/// A key that is being read, or has been.
pub(super) type Loading = Shared<BoxFuture<'static, Result<Arc<Key>, Failure>>>;

pub(super) struct Residents {
    budget: Arc<Budget>,
    keys: Mutex<BTreeMap<String, Entry>>,
    /// Jobs that wait for room. Only the first may take any.
    waiting: Mutex<BTreeSet<Order>>,
}

struct Entry {
    key: Loading,
    pinned: bool,
    charge: Arc<Charge>,
    used: Instant,
}

/// What a job needs in order to start.
pub(super) struct Need<'a> {
    pub(super) source: &'a Arc<dyn KeySource>,
    pub(super) key_bytes: u64,
    pub(super) witness_bytes: u64,
    /// It needs room for one witness, and takes room for up to so many.
    pub(super) most_witnesses: usize,
    pub(super) priority: Priority,
    /// How long another key must have been idle to be evicted for it.
    pub(super) min_idle: Duration,
}

/// A key at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KeyStatus {
    /// Its circuit's name.
    pub name: String,
    /// What it takes of the budget.
    pub bytes: u64,
    /// False while it is being read.
    pub is_read: bool,
    /// Whether a device holds it too.
    pub on_device: bool,
    /// The jobs that are using it.
    pub users: usize,
}

impl Entry {
    fn ready(&self) -> Option<&Arc<Key>> {
        self.key.peek()?.as_ref().ok()
    }

    fn is_idle(&self) -> bool {
        self.ready().is_some_and(|key| Arc::strong_count(key) == 1)
    }
}

impl Residents {
    pub(super) fn new(budget: Arc<Budget>) -> Self {
        Self { budget, keys: Mutex::default(), waiting: Mutex::default() }
    }

    /// Fails if there would be no room even with every other job ended, and every other key evicted.
    pub(super) fn could_fit(&self, need: &Need<'_>) -> Result<(), Failure> {
        let (name, keys) = (need.source.name(), self.keys.lock());
        let pinned = keys.iter().filter(|(known, entry)| entry.pinned && **known != name);
        let pinned: u64 = pinned.map(|(_, entry)| entry.charge.bytes()).sum();
        let room = self.budget.working_room(need.priority).saturating_sub(pinned);
        let needed = need.key_bytes + need.witness_bytes;
        if needed > room {
            let [needed, room, total] = [needed, room, self.budget.total()].map(ByteSize);
            return Err(Failure::NeverFits { name, needed, room, total });
        }
        Ok(())
    }

    /// Waits for room, behind every job with a smaller order.
    pub(super) async fn admit(
        &self,
        order: Order,
        need: &Need<'_>,
        read: impl Fn(Arc<Charge>) -> Loading,
    ) -> Result<(Loading, Charge), Failure> {
        struct Waiting<'a>(&'a Residents, Order);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.waiting.lock().remove(&self.1);
            }
        }

        self.waiting.lock().insert(order);
        let _waiting = Waiting(self, order);
        loop {
            self.could_fit(need)?;
            let is_first = self.waiting.lock().first() == Some(&order);
            match is_first.then(|| self.try_admit(need, &read)).flatten() {
                Some(admitted) => return Ok(admitted),
                None => tokio::time::sleep(RETRY).await,
            }
        }
    }

    /// Takes the memory if there is room now. If not, it evicts what it may, to make some.
    pub(super) fn try_admit(
        &self,
        need: &Need<'_>,
        read: impl Fn(Arc<Charge>) -> Loading,
    ) -> Option<(Loading, Charge)> {
        let (name, mut keys) = (need.source.name(), self.keys.lock());
        // A key that could not be read is forgotten, so that a repaired file is read.
        keys.retain(|_, entry| !matches!(entry.key.peek(), Some(Err(_))));
        let key_bytes = if keys.contains_key(&name) { 0 } else { need.key_bytes };
        let wanted = key_bytes + need.witness_bytes + self.budget.used(Account::Witnesses);
        let room = self.budget.working_room(need.priority);

        while keys.values().map(|entry| entry.charge.bytes()).sum::<u64>() + wanted > room {
            let may_go = keys.iter().filter(|(known, entry)| {
                let rested = entry.used.elapsed() >= need.min_idle;
                **known != name && !entry.pinned && entry.is_idle() && rested
            });
            let oldest = may_go.min_by_key(|(_, entry)| entry.used)?.0.clone();
            tracing::info!("evicting the {oldest} key to make room for {name}");
            keys.remove(&oldest);
        }
        // An evicted key is counted until the workers have let go of it.
        let spare = room.checked_sub(self.budget.used(Account::Keys) + wanted)?;
        let witnesses = (1 + spare / need.witness_bytes.max(1)).min(need.most_witnesses as u64);
        let entry = keys.entry(name).or_insert_with(|| {
            let charge = Arc::new(self.budget.charge(Account::Keys, key_bytes));
            let (pinned, used) = (need.source.pinned(), Instant::now());
            Entry { key: read(charge.clone()), pinned, charge, used }
        });
        entry.used = Instant::now();
        Some((
            entry.key.clone(),
            self.budget.charge(Account::Witnesses, witnesses * need.witness_bytes),
        ))
    }

    /// Whether an evicted key's memory is still to come back.
    pub(super) fn is_freeing(&self) -> bool {
        let keys = self.keys.lock();
        self.budget.used(Account::Keys) > keys.values().map(|entry| entry.charge.bytes()).sum()
    }

    /// Notes that a key has just been used.
    pub(super) fn touch(&self, name: &str) {
        if let Some(entry) = self.keys.lock().get_mut(name) {
            entry.used = Instant::now();
        }
    }

    /// Takes a key out, unless it is in use. Its memory comes back when the result is the last.
    pub(super) fn evict(&self, name: &str) -> Result<Option<Arc<Charge>>, Failure> {
        let mut keys = self.keys.lock();
        match keys.get(name) {
            Some(entry) if !entry.is_idle() => Err(Failure::KeyInUse(name.into())),
            _ => Ok(keys.remove(name).map(|entry| entry.charge)),
        }
    }

    /// Forgets a key that could not be read, or that `suspect` picks, so that it is read again.
    pub(super) fn discard(&self, suspect: impl Fn(&Key) -> bool) {
        let keeps = |key: &Result<Arc<Key>, Failure>| key.as_ref().is_ok_and(|key| !suspect(key));
        self.keys.lock().retain(|_, entry| entry.key.peek().is_none_or(keeps));
    }

    /// The keys that have been read, with their charges: pinned ones first, then the latest used.
    pub(super) fn ready(&self) -> Vec<(Arc<Key>, Arc<Charge>)> {
        let keys = self.keys.lock();
        let mut entries: Vec<_> = keys.values().collect();
        entries
            .sort_by_key(|entry| std::cmp::Reverse((entry.pinned, !entry.is_idle(), entry.used)));
        let parts = |entry: &Entry| Some((entry.ready()?.clone(), entry.charge.clone()));
        entries.into_iter().filter_map(parts).collect()
    }

    pub(super) fn is_ready(&self, name: &str) -> bool {
        self.keys.lock().get(name).is_some_and(|entry| entry.ready().is_some())
    }

    pub(super) fn status(
        &self,
        on_devices: &[u64],
        users: impl Fn(&str) -> usize,
    ) -> Vec<KeyStatus> {
        let status = |(name, entry): (&String, &Entry)| KeyStatus {
            name: name.clone(),
            bytes: entry.charge.bytes(),
            is_read: entry.ready().is_some(),
            on_device: entry.ready().is_some_and(|key| on_devices.contains(&key.id)),
            users: users(name),
        };
        self.keys.lock().iter().map(status).collect()
    }
}

/// Starts `read` now, so that it goes on whoever stops waiting for it.
pub(super) fn start_loading(
    read: impl Future<Output = Result<Arc<Key>, Failure>> + Send + 'static,
    then: impl FnOnce() + Send + 'static,
) -> Loading {
    let loading = read.boxed().shared();
    tokio::spawn(loading.clone().map(|_| then()));
    loading
}
