//! What happens in the engine, as values that subscribers get, and as lines of the log.

use std::fmt::{self, Write};
use std::sync::Arc;
use std::time::Duration;

/// The `tracing` target under which each [`PhaseEvent`] is logged. The message is a whole
/// `CUZK_TIMING` line. The fields are `phase`, `start_us` and `us`, and, where they apply, `job`,
/// `partition` and `device`.
pub const TIMING_TARGET: &str = "timing";

/// Something that has just happened. A job is named by the id that it was accepted under, a key by
/// its circuit's name, and a device by its ordinal.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are described above")]
pub enum Event {
    /// A phase has ended.
    Phase(PhaseEvent),
    /// A partition's proof has verified.
    #[non_exhaustive]
    PartitionProved { job: Arc<str>, partition: usize, partitions: usize },
    /// A device has failed a partition.
    #[non_exhaustive]
    AttemptFailed { job: Arc<str>, partition: usize, device: u32, error: String },
    /// So many more bytes of a key's file have been read, of `total`.
    #[non_exhaustive]
    KeyProgress { name: String, bytes: u64, total: u64 },
    /// A key is in the host's memory.
    #[non_exhaustive]
    KeyRead { name: String, duration: Duration },
    /// An idle key has been evicted to make room for another.
    #[non_exhaustive]
    KeyEvicted { name: String, for_key: String },
    /// A device's worker has crashed, hung or been killed.
    #[non_exhaustive]
    DeviceLost { device: u32, error: String },
    /// A device's new executor could not start.
    #[non_exhaustive]
    DeviceStartFailed { device: u32, error: String },
    /// A device has a new executor, in the process `worker` if it has one of its own.
    #[non_exhaustive]
    DeviceRestarted { device: u32, worker: Option<u32> },
    /// A device has failed too often, and gets no work until its next trial.
    #[non_exhaustive]
    DeviceRetired { device: u32, error: String },
}

/// A phase that has ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PhaseEvent {
    /// Which it is.
    pub phase: Phase,
    /// When it began, on [`proofbay_runtime::clock`].
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
    /// Whose it is. A batch's phases are those of its first job and partition.
    pub job: Option<Arc<str>>,
    /// The job's partition, unless the phase is of the whole job.
    pub partition: Option<usize>,
    /// The device's ordinal, unless the phase ran on the host.
    pub device: Option<u32>,
}

/// A step on the way to a proof.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Decoding a request.
    Decode,
    /// Checking all its partitions, before any is proved.
    Check,
    /// Reading a key from its file.
    KeyRead,
    /// Making a witness.
    Witness,
    /// Getting a key onto a device, for a call that needs it.
    KeyUpload,
    /// A whole call of the backend.
    Call,
    /// A part of a call, under the name that the backend gave it. That can be any text.
    Backend(String),
    /// Re-randomising and verifying a proof.
    Verify,
    /// Making a job's bytes from its proofs.
    Pack,
}

/// Its name in logs and metrics: at most 40 lower-case letters, digits and underscores.
impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self {
            Self::Decode => "decode",
            Self::Check => "check",
            Self::KeyRead => "key_read",
            Self::Witness => "witness",
            Self::KeyUpload => "key_upload",
            Self::Call => "backend",
            Self::Backend(name) => name,
            Self::Verify => "verify",
            Self::Pack => "pack",
        };
        let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
        name.chars().take(40).map(plain).try_for_each(|c| f.write_char(c))
    }
}

/// Its `CUZK_TIMING` line.
impl fmt::Display for PhaseEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CUZK_TIMING: {}_ms={}", self.phase, self.duration.as_millis())?;
        self.job.iter().try_for_each(|job| write!(f, " job={job}"))?;
        self.partition.iter().try_for_each(|partition| write!(f, " partition={partition}"))?;
        self.device.iter().try_for_each(|device| write!(f, " device={device}"))
    }
}

impl PhaseEvent {
    /// A phase of no job and on no device.
    pub(crate) fn ending_at(end: Duration, duration: Duration, phase: Phase) -> Self {
        let start = end.saturating_sub(duration);
        Self { phase, start, duration, job: None, partition: None, device: None }
    }
}

/// The subscriber that every engine has.
pub(crate) fn log(event: &Event) {
    match event {
        Event::Phase(event) => tracing::info!(
            target: TIMING_TARGET,
            phase = event.phase.to_string(),
            start_us = event.start.as_micros() as u64,
            us = event.duration.as_micros() as u64,
            job = event.job.as_deref(),
            partition = event.partition,
            device = event.device,
            "{event}"
        ),
        Event::PartitionProved { .. } | Event::KeyProgress { .. } => {}
        Event::AttemptFailed { job, partition, device, error } => {
            tracing::warn!(job = &**job, partition, device, "an attempt failed: {error}");
        }
        Event::KeyRead { name, duration } => {
            tracing::info!("read the {name} key in {duration:.1?}")
        }
        Event::KeyEvicted { name, for_key } => {
            tracing::info!("evicting the {name} key to make room for {for_key}");
        }
        Event::DeviceLost { device, error } => tracing::error!(device, "{error}; starting another"),
        Event::DeviceStartFailed { device, error } => {
            tracing::error!(device, "the device cannot start: {error}");
        }
        Event::DeviceRestarted { device, worker } => {
            tracing::info!(device, worker, "the device works again");
        }
        Event::DeviceRetired { device, error } => {
            tracing::error!(device, "retiring the device, which keeps failing: {error}");
        }
    }
}
