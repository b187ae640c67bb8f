//! The log. It goes to standard error a line at a time, with no buffer that would be lost if the process
//! died.
//!
//! A command that serves other programs must never block on its log, so its lines go through a [`LineQueue`].
//! Other commands write directly. In both cases, a failed write does not stop the program.

mod queue;
#[cfg(test)]
mod tests;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::Display;
use std::io::{self, IsTerminal, Write, stderr};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use proofbay_runtime::OUTPUT_TARGET;
use tracing_subscriber::filter::{FilterExt, LevelFilter, filter_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt, reload};

use self::queue::LineQueue;
use super::timing::TIMING_TARGET;

/// How long a program that is about to exit waits for its last lines.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Set only in a command that serves other programs.
static QUEUE: OnceLock<Arc<LineQueue>> = OnceLock::new();

use crate::config::parse_level;

/// Changes the daemon's log level.
pub(crate) type SetLevel = Box<dyn Fn(&str) + Send + Sync>;

/// Sets up the log for commands other than `serve`. Warnings and errors go to standard error, unless
/// `RUST_LOG` chooses another level.
pub fn to_terminal() {
    to_terminal_from("warn");
}

fn to_terminal_from(level: &str) {
    let format = fmt().with_env_filter(filter(level)).without_time().with_target(false);
    format.with_writer(|| Log).with_ansi(stderr().is_terminal()).init();
}

/// As [`to_terminal`], for a command that serves another program, and so must not wait for its log.
pub fn for_service(level: &str) {
    start_queue(gap_as_text);
    to_terminal_from(level);
}

/// Writes the daemon's log to standard error. Timing lines, and what a backend prints, are written
/// at any level. This starts a thread.
pub(crate) fn for_daemon(level: &str, json: bool) -> Result<SetLevel> {
    start_queue(if json { gap_as_json } else { gap_as_text });
    let layer = || fmt::layer().with_writer(|| Log).log_internal_errors(false);
    let lines = match json {
        true => layer().json().flatten_event(true).boxed(),
        false => layer().with_target(false).with_ansi(stderr().is_terminal()).boxed(),
    };
    let (level, handle) = reload::Layer::new(filter(level));
    let at_any_level = filter_fn(|event| [TIMING_TARGET, OUTPUT_TARGET].contains(&event.target()));

    // In a text log, a timing line is only its message, without a time or a level, to match cuzk's lines.
    let is_bare = filter_fn(move |event| !json && event.target() == TIMING_TARGET);
    let message = fmt::format::debug_fn(|line, field, value| match field.name() {
        "message" => write!(line, "{value:?}"),
        _ => Ok(()),
    });
    let bare_lines = layer().without_time().with_level(false).with_target(false).with_ansi(false);
    let is_not_bare = filter_fn(move |event| json || event.target() != TIMING_TARGET);

    tracing_subscriber::registry()
        .with(
            lines
                .with_filter(level.or(at_any_level).and(is_not_bare))
                .and_then(bare_lines.fmt_fields(message).with_filter(is_bare)),
        )
        .try_init()?;
    Ok(Box::new(move |level| drop(handle.reload(filter(level)))))
}

/// Prints a line to standard error, after the log's earlier lines. Unlike `eprintln!`, it never panics.
pub fn eprint_line(text: impl Display) {
    write_line(format!("{text}\n").as_bytes());
}

/// Waits briefly for the queued lines to be written. Call this before the program exits.
pub fn flush() {
    if let Some(queue) = QUEUE.get() {
        queue.flush(FLUSH_TIMEOUT);
    }
}

/// How many lines were dropped because standard error failed or was too slow.
pub(crate) fn dropped_lines() -> u64 {
    QUEUE.get().map_or(0, |queue| queue.dropped())
}

/// The writer for `tracing`, which hands over each line in one piece.
struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        write_line(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_line(line: &[u8]) {
    match QUEUE.get() {
        Some(queue) => queue.push(line),
        None => drop(stderr().write_all(line)),
    }
}

fn start_queue(describe_gap: fn(u64) -> String) {
    // A process that cannot start a thread cannot serve either. Without a queue, it writes its error directly
    // to standard error.
    let Ok(queue) = LineQueue::start(stderr(), describe_gap) else { return };
    QUEUE.get_or_init(|| queue);
    // The default panic hook can block on standard error. That must not happen, because the daemon carries on
    // after a panic in a job's thread.
    std::panic::set_hook(Box::new(|panic| {
        let backtrace = Some(Backtrace::capture())
            .filter(|backtrace| backtrace.status() == BacktraceStatus::Captured)
            .map(|backtrace| backtrace.to_string());
        let message = panic.to_string().replace(char::is_control, " ");
        let thread = std::thread::current();
        tracing::error!(target: OUTPUT_TARGET, thread = thread.name(), backtrace, "{message}");
    }));
}

fn gap_message(lines: u64) -> String {
    format!("dropped {lines} lines of the log here, because standard error was full or not read")
}

fn gap_as_text(lines: u64) -> String {
    format!("{}  WARN {}", humantime::format_rfc3339_micros(SystemTime::now()), gap_message(lines))
}

fn gap_as_json(lines: u64) -> String {
    let notice = serde_json::json!({
        "timestamp": humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
        "level": "WARN",
        "message": gap_message(lines),
        "dropped_lines": lines,
        "target": module_path!(),
    });
    notice.to_string()
}

/// Builds the filter from `RUST_LOG` if that is valid, and otherwise from `level`. A plain level such as
/// `debug` applies to proofbay and its backend, while other crates log at most warnings and errors.
fn filter(level: &str) -> EnvFilter {
    let asked = std::env::var("RUST_LOG").ok().and_then(|asked| parse_level(&asked).ok());
    let level = asked.as_deref().unwrap_or(level);
    EnvFilter::new(match level.parse::<LevelFilter>() {
        Ok(own) => format!("{},proofbay={own},backend={own}", own.min(LevelFilter::WARN)),
        Err(_) => level.into(),
    })
}
