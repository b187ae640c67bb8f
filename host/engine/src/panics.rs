//! What follows a panic in the engine's own code.
//!
//! The scheduler would wait for ever for the result of a task that has panicked. So the first such
//! panic fails the engine as a whole, and every job with it.

use std::any::Any;
use std::sync::Arc;

use tokio::sync::SetOnce;

use crate::Failure;

/// The engine's first panic, once there has been one.
#[derive(Clone, Default)]
pub(crate) struct FirstPanic(Arc<SetOnce<Failure>>);

impl FirstPanic {
    pub(crate) fn has_happened(&self) -> bool {
        self.0.initialized()
    }

    pub(crate) async fn wait(&self) -> Failure {
        self.0.wait().await.clone()
    }

    pub(crate) fn record(&self, panic: &(dyn Any + Send)) -> Failure {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or_else(|| panic.downcast_ref().copied()).unwrap_or("no message");
        let failure = Failure::Panicked(message.replace(char::is_control, " "));
        let _ = self.0.set(failure.clone());
        failure
    }
}
