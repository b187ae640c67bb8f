//! Progress on standard error. It shows only on a terminal, and is cleared when it is dropped.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

fn start(message: String, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template)
        .expect("the templates below are valid")
        .progress_chars("=> ");
    let bar = ProgressBar::no_length()
        .with_style(style)
        .with_message(message)
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}

/// Runs work whose length is not known.
pub(crate) fn spinning<T>(message: String, work: impl FnOnce() -> T) -> T {
    let _bar = start(message, "{spinner} {msg} ({elapsed})");
    work()
}

pub(crate) fn byte_bar(message: String) -> ProgressBar {
    start(message, "{msg} [{bar:30}] {bytes}/{total_bytes} ({eta} left)")
}

/// A listener for work that is measured in bytes.
pub(crate) fn bytes(message: String) -> impl Fn(u64, u64) + Sync {
    let bar = byte_bar(message);
    move |done, total| {
        bar.set_length(total);
        bar.inc(done);
    }
}

/// A listener to call after each of `count` steps.
pub(crate) fn steps(message: String, count: usize) -> impl Fn() + Sync {
    let bar = start(message, "{msg} [{bar:30}] {pos}/{len} ({elapsed})");
    bar.set_length(count as u64);
    move || bar.inc(1)
}
