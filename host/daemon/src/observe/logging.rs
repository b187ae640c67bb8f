//! Where the log goes: to standard error, a line at a time, with no buffer to die with the process.
//!
//! A program that serves others must never wait for its log, so its lines go through a [`LineQueue`].
//! Other commands write directly. An error in writing stops neither.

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

/// Set in a program that serves others.
static QUEUE: OnceLock<Arc<LineQueue>> = OnceLock::new();

use crate::config::parse_level;

/// Changes the daemon's log level.
pub(crate) type SetLevel = Box<dyn Fn(&str) + Send + Sync>;

/// For other commands than `serve`: writes warnings to standard error, or what `RUST_LOG` asks for.
pub fn to_terminal() {
    let format = fmt().with_env_filter(filter("warn")).without_time().with_target(false);
    format.with_writer(|| Log).with_ansi(stderr().is_terminal()).init();
}

/// As [`to_terminal`], for a command that serves another program, and so must not wait for its log.
pub fn for_service() {
    start_queue(gap_as_text);
    to_terminal();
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

    // In text a timing line is its message alone, as cuzk's are.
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

/// Gives the lines that still wait a moment to be written. Call it before the program exits.
pub fn flush() {
    if let Some(queue) = QUEUE.get() {
        queue.flush(FLUSH_TIMEOUT);
    }
}

/// How many lines standard error has refused, or was too slow for.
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
    // A process that cannot start a thread cannot serve either. It says why by writing directly.
    let Ok(queue) = LineQueue::start(stderr(), describe_gap) else { return };
    QUEUE.get_or_init(|| queue);
    // The usual hook would wait for standard error, and a job's thread can panic and go on.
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

/// A plain level is for proofbay and its backend. Other crates log only warnings and errors.
fn filter(level: &str) -> EnvFilter {
    let asked = std::env::var("RUST_LOG").ok().and_then(|asked| parse_level(&asked).ok());
    let level = asked.as_deref().unwrap_or(level);
    EnvFilter::new(match level.parse::<LevelFilter>() {
        Ok(own) => format!("{},proofbay={own},backend={own}", own.min(LevelFilter::WARN)),
        Err(_) => level.into(),
    })
}
