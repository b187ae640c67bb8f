//! Taking turns on a lane.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use proofbay_plugin_api::{Call, Priority, Result};

use crate::lane::Lane;

/// How often a call that waits for a lane looks at its cancel flag.
const CANCEL_POLL: Duration = Duration::from_millis(20);

/// A lane, with the calls that wait for it: the most urgent first, and then the oldest.
pub(crate) struct Queue {
    lane: Mutex<Lane>,
    line: Mutex<Line>,
    moved: Condvar,
}

#[derive(Default)]
struct Line {
    waiting: BTreeSet<(Reverse<Priority>, u64)>,
    tickets: u64,
    busy: bool,
}

impl Queue {
    pub(crate) fn new(lane: Lane) -> Self {
        Self { lane: Mutex::new(lane), line: Mutex::default(), moved: Condvar::new() }
    }

    /// Waits until no call holds this lane or waits for it, but no longer than `limit`.
    pub(crate) fn wait_until_idle(&self, limit: Duration) {
        drop(self.moved.wait_timeout_while(lock(&self.line), limit, |line| {
            line.busy || !line.waiting.is_empty()
        }));
    }

    /// Runs `work` when it is `call`'s turn. The backend's own work has no call, and goes first.
    pub(crate) fn run<T>(
        &self,
        call: Option<&Call<'_>>,
        work: impl FnOnce(&mut Lane) -> Result<T>,
    ) -> Result<T> {
        /// Lets the next call in, also after a panic.
        struct Turn<'a>(&'a Queue);
        impl Drop for Turn<'_> {
            fn drop(&mut self) {
                lock(&self.0.line).busy = false;
                self.0.moved.notify_all();
            }
        }

        let mut line = lock(&self.line);
        line.tickets += 1;
        let place = (Reverse(call.map_or(Priority(u32::MAX), Call::priority)), line.tickets);
        line.waiting.insert(place);
        while line.busy || line.waiting.first() != Some(&place) {
            line = self
                .moved
                .wait_timeout(line, CANCEL_POLL)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
            if let Some(Err(cancelled)) = call.map(Call::check_cancelled) {
                line.waiting.remove(&place);
                self.moved.notify_all();
                return Err(cancelled);
            }
        }
        line.waiting.remove(&place);
        line.busy = true;
        drop(line);

        let (_turn, mut lane) = (Turn(self), lock(&self.lane));
        lane.gpu.bind()?;
        let outcome = work(&mut lane);
        // Whatever happened, no kernel outlives the call.
        let idle = lane.stream.wait();
        outcome.and_then(|output| idle.map(|()| output))
    }
}

/// A panic has already become an error, and leaves nothing here half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
