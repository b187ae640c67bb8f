//! A priority queue for exclusive use of a stream.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use proofbay_plugin_api::{Call, Priority, Result};

use super::priority_stream::PriorityStream;
use crate::lock::lock;

/// How often a waiting call checks its cancel flag. The ABI's flag is a plain atomic that wakes no thread, so
/// it has to be polled. The stream's release needs no polling: the condition variable signals it.
const CANCEL_POLL: Duration = Duration::from_millis(20);

/// A stream and the calls that wait for it. The highest priority goes first, and among equals the oldest
/// call.
pub(crate) struct StreamQueue {
    stream: Mutex<PriorityStream>,
    state: Mutex<QueueState>,
    changed: Condvar,
}

#[derive(Default)]
struct QueueState {
    waiting: BTreeSet<(Reverse<Priority>, u64)>,
    tickets: u64,
    busy: bool,
}

impl StreamQueue {
    pub(crate) fn new(stream: PriorityStream) -> Self {
        Self { stream: Mutex::new(stream), state: Mutex::default(), changed: Condvar::new() }
    }

    /// Whether any call waits for this stream.
    pub(crate) fn is_wanted(&self) -> bool {
        !lock(&self.state).waiting.is_empty()
    }

    /// Waits until no call holds this stream or waits for it, but no longer than `limit`.
    pub(crate) fn wait_until_idle(&self, limit: Duration) {
        drop(self.changed.wait_timeout_while(lock(&self.state), limit, |state| {
            state.busy || !state.waiting.is_empty()
        }));
    }

    /// Waits for the stream and runs `work` on it. The backend's own work, such as loading a key, has no
    /// `call`, and goes ahead of all waiting calls.
    pub(crate) fn run<T>(
        &self,
        call: Option<&Call<'_>>,
        work: impl FnOnce(&mut PriorityStream) -> Result<T>,
    ) -> Result<T> {
        /// Releases the stream, also after a panic.
        struct BusyGuard<'a>(&'a StreamQueue);
        impl Drop for BusyGuard<'_> {
            fn drop(&mut self) {
                lock(&self.0.state).busy = false;
                self.0.changed.notify_all();
            }
        }

        let mut state = lock(&self.state);
        state.tickets += 1;
        let ticket = (Reverse(call.map_or(Priority(u32::MAX), Call::priority)), state.tickets);
        state.waiting.insert(ticket);
        while state.busy || state.waiting.first() != Some(&ticket) {
            let Some(call) = call else {
                state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            state = self
                .changed
                .wait_timeout(state, CANCEL_POLL)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
            if let Err(cancelled) = call.check_cancelled() {
                state.waiting.remove(&ticket);
                self.changed.notify_all();
                return Err(cancelled);
            }
        }
        state.waiting.remove(&ticket);
        state.busy = true;
        drop(state);

        let _busy = BusyGuard(self);
        let mut stream = lock(&self.stream);
        stream.gpu.bind()?;
        let outcome = work(&mut stream);
        // Wait even after an error, so that no kernel still uses the workspace when
        // the next call starts.
        let idle = stream.compute.wait();
        outcome.and_then(|output| idle.map(|()| output))
    }
}
