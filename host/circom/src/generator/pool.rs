//! Limiting how many witnesses are computed at once, and reusing idle processes.

use parking_lot::{Condvar, Mutex};

/// One slot for each core. A slot can keep a `T` between uses.
pub(super) struct Pool<T> {
    /// The free slots. They form a stack, so that a light load keeps reusing the same few slots.
    free: Mutex<Vec<Option<T>>>,
    freed: Condvar,
}

/// A slot that is in use. Dropping it returns the slot to the pool, together with `kept`.
pub(super) struct Slot<'a, T> {
    pool: &'a Pool<T>,
    pub(super) kept: Option<T>,
}

impl<T> Pool<T> {
    pub(super) fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { free: Mutex::new((0..cores).map(|_| None).collect()), freed: Condvar::new() }
    }

    /// Waits for a free slot.
    pub(super) fn take(&self) -> Slot<'_, T> {
        let mut free = self.free.lock();
        self.freed.wait_while(&mut free, |free| free.is_empty());
        Slot { pool: self, kept: free.pop().flatten() }
    }
}

impl<T> Drop for Slot<'_, T> {
    fn drop(&mut self) {
        self.pool.free.lock().push(self.kept.take());
        self.pool.freed.notify_one();
    }
}
