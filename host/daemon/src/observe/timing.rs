//! The `CUZK_TIMING` line of each phase, which cuzk's tools read from the log.

use std::fmt::Write;

use proofbay_engine::{Event, STANDBY_DEVICE, device_name};
use tracing::Value;

/// The `tracing` target of timing lines. The message is the whole line. A phase's fields are `phase`,
/// `start_us` and `us`, and, where they apply, `job`, `request_id`, `attempt`, `partition` and `device`.
pub(crate) const TIMING_TARGET: &str = "timing";

/// A subscriber to the engine's events. It logs each phase when the phase ends, and runs on the engine's own
/// thread.
pub(crate) fn log_phase(event: &Event) {
    let Event::Phase(event) = event else { return };
    let mut line = format!("CUZK_TIMING: {}_ms={}", event.phase, event.duration.as_millis());
    // Writing to a `String` cannot fail.
    if let Some(job) = &event.job {
        let _ = write!(line, " job={job}");
    }
    if let Some(partition) = event.partition {
        let _ = write!(line, " partition={partition}");
    }
    if let Some(device) = event.device {
        let _ = write!(line, " device={}", device_name(device));
    }
    if let Some((request_id, attempt)) = event.request_id.as_ref().zip(event.attempt) {
        let _ = write!(line, " attempt={attempt} request_id={request_id:?}");
    }
    tracing::info!(
        target: TIMING_TARGET,
        phase = event.phase.to_string(),
        start_us = event.start.as_micros() as u64,
        us = event.duration.as_micros() as u64,
        job = event.job.as_deref(),
        request_id = event.request_id.as_deref(),
        attempt = event.attempt,
        partition = event.partition,
        device = event.device.map(device_field),
        "{line}"
    );
}

/// The value of the `device` field: `standby`, or an ordinal that stays a number in a JSON log.
fn device_field(ordinal: u32) -> Box<dyn Value> {
    if ordinal == STANDBY_DEVICE { Box::new("standby") } else { Box::new(ordinal) }
}
