//! The pauses between the tries of a call that waits for another program.

use std::time::{Duration, Instant};

const MIN_PAUSE: Duration = Duration::from_millis(100);

/// Each pause is a quarter of the wait so far. A short absence is then hardly lengthened, and a long
/// one costs few tries.
pub(crate) struct Backoff {
    start: Instant,
    max_pause: Duration,
}

impl Backoff {
    /// Starts a wait.
    pub(crate) fn new(max_pause: Duration) -> Self {
        Self { start: Instant::now(), max_pause }
    }

    pub(crate) fn waited(&self) -> Duration {
        self.start.elapsed()
    }

    pub(crate) async fn pause(&self) {
        tokio::time::sleep((self.waited() / 4).clamp(MIN_PAUSE, self.max_pause)).await;
    }
}
