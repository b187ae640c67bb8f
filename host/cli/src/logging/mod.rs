//! Where tracing's events go. Every line is written at once, with no buffer to die with the process.

mod timing;
mod trace;

use std::io::{IsTerminal, Write};

use anyhow::Result;
use proofbay_engine::{OUTPUT_TARGET, TIMING_TARGET};
use tracing_subscriber::filter::{FilterExt, LevelFilter, filter_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt, reload};

pub(crate) use self::timing::Timing;
use self::timing::Timings;
pub(crate) use self::trace::Trace;

/// Changes the daemon's log level.
pub(crate) type SetLevel = Box<dyn Fn(&str) + Send + Sync>;

/// Writes warnings to standard error, or what `RUST_LOG` asks for.
pub(crate) fn to_terminal() {
    let format = fmt().with_env_filter(filter("warn")).without_time().with_target(false);
    format.with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal()).init();
}

/// Writes the daemon's log to standard error, and tells `listener` of every phase. Timing lines, and
/// what a backend prints, are written at any level.
pub(crate) fn for_daemon(
    level: &str,
    json: bool,
    listener: impl Fn(&Timing) + Send + Sync + 'static,
) -> Result<SetLevel> {
    let (level, handle) = reload::Layer::new(filter(level));
    let format = fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let format = match json {
        true => format.json().flatten_event(true).boxed(),
        false => format.with_target(false).with_ansi(std::io::stderr().is_terminal()).boxed(),
    };
    let always = filter_fn(|event| [TIMING_TARGET, OUTPUT_TARGET].contains(&event.target()));
    // In text a timing line has no prefix, as cuzk's have none.
    let formatted = filter_fn(move |event| json || event.target() != TIMING_TARGET);
    let timings = Timings(move |timing: &Timing| {
        if !json {
            let _ = std::io::stderr().write_all(format!("{}\n", timing.line).as_bytes());
        }
        listener(timing);
    });
    tracing_subscriber::registry()
        .with(format.with_filter(level.or(always).and(formatted)))
        .with(timings.with_filter(filter_fn(|event| event.target() == TIMING_TARGET)))
        .try_init()?;
    Ok(Box::new(move |level| drop(handle.reload(filter(level)))))
}

/// A plain level is for proofbay and its backend. Other crates are heard from warnings up.
fn filter(level: &str) -> EnvFilter {
    let asked = std::env::var("RUST_LOG").ok().and_then(|asked| parse_level(&asked).ok());
    let level = asked.as_deref().unwrap_or(level);
    EnvFilter::new(match level.parse::<LevelFilter>() {
        Ok(own) => format!("{},proofbay={own},backend={own}", own.min(LevelFilter::WARN)),
        Err(_) => level.into(),
    })
}

/// A level, or a list of `RUST_LOG`'s directives. A bare word that is no level would silence the log.
pub(crate) fn parse_level(text: &str) -> std::result::Result<String, String> {
    let text = text.trim().to_lowercase().replace("warning", "warn");
    let valid =
        |part: &str| part.contains('=') || !part.is_empty() && part.parse::<LevelFilter>().is_ok();
    match text.split(',').all(valid) && EnvFilter::try_new(&text).is_ok() {
        true => Ok(text),
        false => Err("error, warn, info, debug or trace".into()),
    }
}
