//! What follows a panic in the engine's own code.
//!
//! The scheduler would wait for ever for the result of a task that has panicked. So the first such
//! panic fails the engine as a whole, and every job with it.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::SetOnce;
use tokio::task::JoinHandle;

use crate::{Engine, Failure};

/// The engine's first panic, once there has been one.
#[derive(Clone, Default)]
pub(crate) struct FirstPanic(Arc<SetOnce<Failure>>);

impl FirstPanic {
    pub(crate) fn has_happened(&self) -> bool {
        self.0.initialized()
    }

    pub(crate) fn record(&self, panic: &(dyn Any + Send)) -> Failure {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or_else(|| panic.downcast_ref().copied()).unwrap_or("no message");
        let failure = Failure::Panicked(message.replace(char::is_control, " "));
        let _ = self.0.set(failure.clone());
        failure
    }
}

impl Engine {
    /// Waits until the engine has panicked. Every job fails from then on, so the program should exit.
    ///
    /// A panic in a backend, in a subscriber, or while a request is decoded, checked or packed costs
    /// at most that job, and does not count.
    pub async fn until_failed(&self) -> Failure {
        self.0.first_panic.0.wait().await.clone()
    }

    /// Waits for `work`, but not past a panic of the engine's, after which it might never end.
    pub(crate) async fn unless_failed<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        tokio::select! {
            biased;
            output = work => Ok(output),
            failure = self.until_failed() => Err(failure),
        }
    }

    /// Starts one of the engine's tasks. If the task panics, the engine has failed.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Result<T, Failure>> {
        let first_panic = self.0.first_panic.clone();
        let caught = AssertUnwindSafe(task).catch_unwind();
        tokio::spawn(async move { caught.await.map_err(|panic| first_panic.record(&*panic)) })
    }
}
