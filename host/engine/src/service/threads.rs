//! The threads on which the host computes.

use std::panic::{AssertUnwindSafe, catch_unwind};

use proofbay_plugin_api::Priority;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::oneshot;

use super::Failure;

/// A pool for ordinary jobs, one for high ones and one for critical ones, so that no job's tasks
/// queue behind those of a less urgent one.
pub(super) struct Threads {
    pub(super) count: usize,
    pools: [ThreadPool; 3],
}

impl Threads {
    pub(super) fn new(count: usize) -> Result<Self, Failure> {
        Ok(Self { count, pools: [pool(count)?, pool(count)?, pool(count)?] })
    }

    /// Runs `work` to its end, even if the future is dropped. So `work` should own what it holds.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        priority: Priority,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let urgency =
            [Priority::HIGH, Priority::CRITICAL].iter().filter(|&&p| priority >= p).count();
        run_in(&self.pools[urgency], work).await
    }
}

/// Runs long work, such as reading a key, in a pool that holds up no other.
pub(super) async fn on_own_threads<T: Send + 'static>(
    count: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Failure> {
    run_in(&pool(count)?, work).await
}

fn pool(count: usize) -> Result<ThreadPool, Failure> {
    let pool = ThreadPoolBuilder::new().num_threads(count).build();
    pool.map_err(|error| Failure::Other(format!("cannot start threads: {error}")))
}

async fn run_in<T: Send + 'static>(
    pool: &ThreadPool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Failure> {
    let (sender, outcome) = oneshot::channel();
    pool.spawn(move || drop(sender.send(catch_unwind(AssertUnwindSafe(work)))));
    let outcome = outcome.await.ok().and_then(Result::ok);
    outcome.ok_or_else(|| Failure::Other("proofbay panicked; please report it with the log".into()))
}
