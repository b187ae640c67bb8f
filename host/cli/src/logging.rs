//! Where tracing's events go.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

/// Writes warnings to standard error, or what `RUST_LOG` asks for.
pub(crate) fn to_terminal() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn"));
    let format =
        tracing_subscriber::fmt().with_env_filter(filter).without_time().with_target(false);
    format.with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal()).init();
}
