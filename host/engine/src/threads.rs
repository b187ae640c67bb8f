//! The threads on which the host computes.

use std::panic::{AssertUnwindSafe, catch_unwind};

use proofbay_plugin_api::Priority;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::oneshot;

use crate::Failure;

/// Three thread pools, for ordinary, high and critical priority, so that a job's tasks never queue behind
/// those of a less urgent job.
pub(crate) struct Threads {
    count: usize,
    pools: [ThreadPool; 3],
}

impl Threads {
    pub(crate) fn new(count: usize) -> Result<Self, Failure> {
        let count = threads_or_all(count);
        Ok(Self { count, pools: [pool(count)?, pool(count)?, pool(count)?] })
    }

    /// Runs `work` in the pool for `priority`. The work continues even if the future is dropped, so it
    /// should own everything that it uses.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        priority: Priority,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let urgency =
            [Priority::HIGH, Priority::CRITICAL].iter().filter(|&&p| priority >= p).count();
        run_in(&self.pools[urgency], work).await
    }

    /// Runs long work, such as reading a key, in a new pool, where it delays no other work.
    pub(crate) async fn run_in_new_pool<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        run_in(&pool(self.count)?, work).await
    }
}

/// Runs `work` on a new thread, which nothing else waits for. Use this to access storage, where a call
/// can hang for ever: the caller can stop waiting, and no pool loses a thread.
pub async fn run_detached<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Failure> {
    let (sender, outcome) = oneshot::channel();
    std::thread::Builder::new().spawn(move || drop(sender.send(work()))).map_err(cannot_start)?;
    outcome.await.map_err(|_| panicked())
}

/// A count of 0 means one thread for each CPU.
pub(crate) fn threads_or_all(count: usize) -> usize {
    if count > 0 { count } else { rayon::current_num_threads() }
}

fn pool(count: usize) -> Result<ThreadPool, Failure> {
    ThreadPoolBuilder::new().num_threads(count).build().map_err(cannot_start)
}

fn cannot_start(error: impl std::fmt::Display) -> Failure {
    Failure::Other(format!("cannot start threads: {error}"))
}

fn panicked() -> Failure {
    Failure::Other("proofbay panicked; please report it with the log".into())
}

async fn run_in<T: Send + 'static>(
    pool: &ThreadPool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Failure> {
    let (sender, outcome) = oneshot::channel();
    pool.spawn(move || drop(sender.send(catch_unwind(AssertUnwindSafe(work)))));
    outcome.await.ok().and_then(Result::ok).ok_or_else(panicked)
}
