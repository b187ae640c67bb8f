//! Where the log goes. Every line is written at once, with no buffer to die with the process.

use std::io::{IsTerminal, stderr};

use anyhow::Result;
use proofbay_engine::TIMING_TARGET;
use proofbay_runtime::OUTPUT_TARGET;
use tracing_subscriber::filter::{FilterExt, LevelFilter, filter_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt, reload};

/// Changes the daemon's log level.
pub(crate) type SetLevel = Box<dyn Fn(&str) + Send + Sync>;

/// For other commands than `serve`: writes warnings to standard error, or what `RUST_LOG` asks for.
pub fn to_terminal() {
    let format = fmt().with_env_filter(filter("warn")).without_time().with_target(false);
    format.with_writer(stderr).with_ansi(stderr().is_terminal()).init();
}

/// Writes the daemon's log to standard error. Timing lines, and what a backend prints, are written
/// at any level.
pub(crate) fn for_daemon(level: &str, json: bool) -> Result<SetLevel> {
    let layer = || fmt::layer().with_writer(stderr).log_internal_errors(false);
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

/// A plain level is for proofbay and its backend. Other crates log only warnings and errors.
fn filter(level: &str) -> EnvFilter {
    let asked = std::env::var("RUST_LOG").ok().and_then(|asked| parse_level(&asked).ok());
    let level = asked.as_deref().unwrap_or(level);
    EnvFilter::new(match level.parse::<LevelFilter>() {
        Ok(own) => format!("{},proofbay={own},backend={own}", own.min(LevelFilter::WARN)),
        Err(_) => level.into(),
    })
}

/// A level, or a list of `RUST_LOG`'s directives. A bare word that is no level would silence the log.
pub fn parse_level(text: &str) -> std::result::Result<String, String> {
    let text = text.trim().to_lowercase().replace("warning", "warn");
    let valid =
        |part: &str| part.contains('=') || !part.is_empty() && part.parse::<LevelFilter>().is_ok();
    match text.split(',').all(valid) && EnvFilter::try_new(&text).is_ok() {
        true => Ok(text),
        false => Err("error, warn, info, debug or trace".into()),
    }
}
