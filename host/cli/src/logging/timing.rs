//! The engine's timing events, as values.

use std::fmt::Debug;

use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

/// The fields of an event whose target is [`proofbay_engine::TIMING_TARGET`].
#[derive(Clone, Default, serde::Serialize)]
pub(crate) struct Timing {
    #[serde(skip)]
    pub(crate) line: String,
    /// Empty in the line that sums a job up.
    pub(crate) phase: String,
    pub(crate) start_us: u64,
    pub(crate) us: u64,
    pub(crate) job: Option<String>,
    pub(crate) partition: Option<u64>,
    pub(crate) device: Option<u64>,
}

impl Visit for Timing {
    fn record_u64(&mut self, field: &Field, value: u64) {
        match field.name() {
            "start_us" => self.start_us = value,
            "us" => self.us = value,
            "partition" => self.partition = Some(value),
            "device" => self.device = Some(value),
            _ => {}
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "phase" => self.phase = value.into(),
            "job" => self.job = Some(value.into()),
            _ => {}
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        if field.name() == "message" {
            self.line = format!("{value:?}");
        }
    }
}

/// Hands each event to a function.
pub(super) struct Timings<F>(pub(super) F);

impl<S: Subscriber, F: Fn(&Timing) + 'static> Layer<S> for Timings<F> {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut timing = Timing::default();
        event.record(&mut timing);
        (self.0)(&timing);
    }
}
