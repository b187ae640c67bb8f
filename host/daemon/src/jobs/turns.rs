//! First-come, first-served waiting lines for calls.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard};

/// One line for each value of `K`.
pub(super) struct Turns<K>(parking_lot::Mutex<BTreeMap<K, Arc<Mutex<()>>>>);

impl<K: Ord> Turns<K> {
    /// Waits until the caller is at the head of `line`. The caller's turn lasts until the guard is dropped.
    pub(super) async fn wait(&self, line: K) -> OwnedMutexGuard<()> {
        self.line(line).lock_owned().await
    }

    pub(super) fn is_anyone_waiting(&self, line: K) -> bool {
        self.line(line).try_lock().is_err()
    }

    fn line(&self, line: K) -> Arc<Mutex<()>> {
        self.0.lock().entry(line).or_default().clone()
    }
}

impl<K> Default for Turns<K> {
    fn default() -> Self {
        Self(parking_lot::Mutex::default())
    }
}
