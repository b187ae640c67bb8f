//! Writes events to the log. Each line about a job has the job's id, the client's id for it, and the
//! attempt.

use tracing::{Value, error, info, warn};

use crate::job::SubmittedJob;
use crate::{Event, STANDBY_DEVICE};

/// Logs an event. `owner` is the job that the event belongs to.
pub(crate) fn event(event: &Event, owner: Option<&SubmittedJob>) {
    let request_id = owner.and_then(|job| job.request_id.get()).map(String::as_str);
    let attempt = owner.map(SubmittedJob::attempt);
    match event {
        Event::AttemptFailed { job, partition, attempt, device, error } => {
            let device = device_field(*device);
            warn!(
                job = &**job,
                request_id, attempt, partition, device, "an attempt failed: {error}"
            );
        }
        Event::BackupStarted { job, reason } => {
            warn!(job = &**job, request_id, attempt, "starting a backup, since {reason}");
        }
        Event::BackupWon { job } => {
            warn!(job = &**job, request_id, attempt, "a backup has given the proof");
        }
        Event::KeyRead { name, duration, form } if !form.is_prepared() => {
            info!("read the {name} key in {duration:.1?}");
        }
        Event::KeyRead { name, duration, .. } => {
            info!("read the {name} key in {duration:.1?}, from its prepared file");
        }
        Event::KeyChanged { name } => {
            warn!("the prepared file of {name} has changed or failed in use, so it is read again");
        }
        Event::KeyEvicted { name, for_key: Some(for_key) } => {
            info!("evicting the {name} key to make room for {for_key}");
        }
        Event::KeyEvicted { name, for_key: None } => {
            info!("evicting the {name} key, which is over the memory budget");
        }
        Event::ProbeFailed { device, error } => {
            error!(device = device_field(*device), "the idle device failed a probe: {error}");
        }
        Event::DeviceLost { device, error } => {
            error!(device = device_field(*device), "{error}; starting another");
        }
        Event::DeviceStartFailed { device, error } => {
            error!(device = device_field(*device), "the device cannot start: {error}");
        }
        Event::DeviceRestarted { device: STANDBY_DEVICE, worker } => {
            info!(worker, "the standby is ready");
        }
        Event::DeviceRestarted { device, worker } => {
            info!(device, worker, "the device works again")
        }
        Event::DeviceRetired { device, error } => {
            let device = device_field(*device);
            error!(device, "retiring the device, which keeps failing: {error}");
        }
        // A key's failure is logged by whoever asked for the key, and a phase by a subscriber.
        Event::Phase(_)
        | Event::AttemptStarted { .. }
        | Event::PartitionProved { .. }
        | Event::KeyProgress { .. }
        | Event::KeyFailed { .. } => {}
    }
}

/// The `device` field of a log line. An ordinal is kept as a number, so that it is a number in a JSON
/// log.
fn device_field(ordinal: u32) -> Box<dyn Value> {
    if ordinal == STANDBY_DEVICE { Box::new("standby") } else { Box::new(ordinal) }
}
