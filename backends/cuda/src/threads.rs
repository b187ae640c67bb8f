//! Scoped threads whose work can fail.

use std::thread::{Builder, Scope, ScopedJoinHandle};

use proofbay_plugin_api::{Error, ErrorClass, Result};

pub(crate) fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    Builder::new().spawn_scoped(scope, work).map_err(|error| {
        Error::new(ErrorClass::OUT_OF_MEMORY, format_args!("cannot start a thread: {error}"))
    })
}

/// Waits for `thread`, and passes on its panic if it has one.
pub(crate) fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
