//! Figures from the trace of a daemon, which may still be writing it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

/// The phases since a mark, in the order in which the daemon recorded them.
pub(super) struct Trace(Vec<Span>);

#[derive(Deserialize)]
#[serde(tag = "ph")]
enum Event {
    #[serde(rename = "X")]
    Span(Span),
    #[serde(other)]
    Other,
}

/// One run of a phase.
#[derive(Deserialize)]
pub(super) struct Span {
    name: String,
    #[serde(rename = "ts")]
    start_us: u64,
    #[serde(rename = "dur")]
    duration_us: u64,
}

impl Span {
    fn end_us(&self) -> u64 {
        self.start_us + self.duration_us
    }
}

/// The number of events in a trace.
pub(super) fn mark(path: &Path) -> Result<usize> {
    Ok(event_lines(&read_text(path)?).count())
}

fn read_text(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read the trace {path:?}"))
}

/// The lines that hold events. After its opening bracket, a trace has one event on each line. A line that
/// is only partly written is left out.
fn event_lines(text: &str) -> impl Iterator<Item = &str> {
    let is_whole = |line: &&str| line.starts_with('{') && line.ends_with('\n');
    text.split_inclusive('\n').skip(1).take_while(is_whole)
}

impl Trace {
    pub(super) fn read(path: &Path, mark: usize) -> Result<Self> {
        Self::parse(&read_text(path)?, mark).with_context(|| format!("{path:?} is not a trace"))
    }

    fn parse(text: &str, mark: usize) -> Result<Self> {
        let mut spans = Vec::new();
        for line in event_lines(text).skip(mark) {
            // This stops before the comma that follows the event.
            let event = Event::deserialize(&mut serde_json::Deserializer::from_str(line))?;
            if let Event::Span(span) = event {
                spans.push(span);
            }
        }
        Ok(Self(spans))
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = &Span> {
        self.named("backend")
    }

    fn named(&self, name: &str) -> impl Iterator<Item = &Span> {
        self.0.iter().filter(move |span| span.name == name)
    }

    pub(super) fn profile(&self) -> Result<String> {
        let partitions = self.named("verify").count();
        ensure!(partitions > 0, "no proof was verified since the mark");
        let mut names = Vec::new();
        for span in &self.0 {
            if !names.contains(&span.name.as_str()) {
                names.push(span.name.as_str());
            }
        }
        let cell = |name| {
            let total_us: u64 = self.named(name).map(|span| span.duration_us).sum();
            format!("{name} {:.1}", total_us as f64 / 1e3 / partitions as f64)
        };
        Ok(Vec::from_iter(names.into_iter().map(cell)).join("  "))
    }

    pub(super) fn throughput(&self, proofs: u32) -> Result<String> {
        let start_us = self.calls().map(|call| call.start_us).min();
        let end_us = self.calls().map(Span::end_us).max();
        let (start_us, end_us) =
            start_us.zip(end_us).context("the backend had no call since the mark")?;
        let whole_us = (end_us - start_us) as f64;
        let busy_us: u64 = self.calls().map(|call| call.duration_us).sum();
        Ok(format!(
            "{:.2} s a proof; the backend had a call {:.1}% of the time",
            whole_us / 1e6 / f64::from(proofs),
            100.0 * busy_us as f64 / whole_us
        ))
    }

    pub(super) fn longest_pause(&self) -> Result<String> {
        let pauses = self.calls().zip(self.calls().skip(1));
        let pauses = pauses.map(|(call, next)| next.start_us.saturating_sub(call.end_us()));
        let longest_us = pauses.max().context("the backend had no two calls since the mark")?;
        Ok(format!("{:.1} s", longest_us as f64 / 1e6))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACE: &str = r#"[
{"ph":"M","name":"process_name"},
{"ph":"X","name":"backend","ts":0,"dur":9000000},
{"ph":"X","name":"verify","ts":9000000,"dur":1000},
{"ph":"M","name":"thread_name"},
{"ph":"X","name":"backend","ts":10000000,"dur":2000000,"args":{"job":"a"}},
{"ph":"X","name":"verify","ts":11000000,"dur":2000},
{"ph":"X","name":"backend","ts":12500000,"dur":1500000}
]
"#;

    #[test]
    fn figures_count_only_what_follows_the_mark() {
        let trace = Trace::parse(TRACE, 2).unwrap();
        assert_eq!(trace.calls().count(), 2);
        assert_eq!(trace.profile().unwrap(), "verify 1.5  backend 1750.0");
        assert_eq!(trace.longest_pause().unwrap(), "0.5 s");
        assert_eq!(
            trace.throughput(2).unwrap(),
            "2.00 s a proof; the backend had a call 87.5% of the time"
        );
    }

    #[test]
    fn a_trace_without_phases_gives_no_figure() {
        let trace = Trace::parse(TRACE, event_lines(TRACE).count()).unwrap();
        assert!(trace.profile().is_err() && trace.throughput(1).is_err());
        assert!(trace.longest_pause().is_err());
    }

    #[test]
    fn a_trace_can_be_read_wherever_its_writer_has_got_to() {
        let calls = |end| Trace::parse(&TRACE[..end], 0).unwrap().calls().count();
        let counts = Vec::from_iter((0..=TRACE.len()).map(calls));
        assert!(counts.is_sorted() && counts.last() == Some(&3));
    }
}
