//! The events that the engine publishes to its subscribers.

use std::fmt::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use proofbay_keys::KeyForm;

use crate::Failure;

/// The device ordinal that events use for the standby. The standby runs the built-in backend, and proves
/// only [backups](crate::Settings::backups).
pub const STANDBY_DEVICE: u32 = u32::MAX;

/// A device's name in logs and metrics: its ordinal, or `standby`.
pub fn device_name(ordinal: u32) -> String {
    if ordinal == STANDBY_DEVICE { "standby".into() } else { ordinal.to_string() }
}

/// Something that has just happened. A job is identified by the id that it was accepted under, a key by
/// its circuit's name, and a device by its ordinal. An attempt is one try at proving a partition on a
/// device; attempts are counted from 1.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are described above")]
pub enum Event {
    /// A phase has ended.
    Phase(PhaseEvent),
    /// A partition has been sent to a device. `backend` is the SHA-256 of the backend's library, or else
    /// the backend's name.
    #[non_exhaustive]
    AttemptStarted {
        job: Arc<str>,
        partition: usize,
        attempt: usize,
        device: u32,
        backend: Arc<str>,
    },
    /// A partition's proof has verified. `duration` is the partition's share of the backend's call.
    #[non_exhaustive]
    PartitionProved {
        job: Arc<str>,
        partition: usize,
        partitions: usize,
        attempt: usize,
        key: String,
        duration: Duration,
    },
    /// An attempt to prove a partition on a device has failed.
    #[non_exhaustive]
    AttemptFailed { job: Arc<str>, partition: usize, attempt: usize, device: u32, error: String },
    /// An urgent job is being started a second time, on another device or on the standby.
    #[non_exhaustive]
    BackupStarted { job: Arc<str>, reason: &'static str },
    /// A backup has produced the job's proof before the original did.
    #[non_exhaustive]
    BackupWon { job: Arc<str> },
    /// Another `bytes` bytes of a key's file have been read, out of `total`.
    #[non_exhaustive]
    KeyProgress { name: String, bytes: u64, total: u64 },
    /// A key has been read into the host's memory.
    #[non_exhaustive]
    KeyRead { name: String, duration: Duration, form: KeyForm },
    /// A key's mapped file has been truncated or overwritten, or cannot be read. The key is read again,
    /// and the jobs that use it start over.
    #[non_exhaustive]
    KeyChanged { name: String },
    /// A key cannot be read, can never fit, or has never given a proof that verifies.
    #[non_exhaustive]
    KeyFailed { name: String, failure: Failure },
    /// An idle key has been evicted, to make room for another or to meet a lower budget.
    #[non_exhaustive]
    KeyEvicted { name: String, for_key: Option<String> },
    /// An idle worker has failed the known-answer test, and is being replaced.
    #[non_exhaustive]
    ProbeFailed { device: u32, error: String },
    /// A device's worker has crashed, hung or been killed.
    #[non_exhaustive]
    DeviceLost { device: u32, error: String },
    /// A device's new executor could not start.
    #[non_exhaustive]
    DeviceStartFailed { device: u32, error: String },
    /// A device has a new executor. `worker` is the executor's process id, if it runs in a process of its
    /// own.
    #[non_exhaustive]
    DeviceRestarted { device: u32, worker: Option<u32> },
    /// A device has failed too often, and gets no work until its next trial.
    #[non_exhaustive]
    DeviceRetired { device: u32, error: String },
}

impl Event {
    /// The id of the job that this event belongs to, if any.
    pub fn job(&self) -> Option<&str> {
        match self {
            Self::Phase(phase) => phase.job.as_deref(),
            Self::AttemptStarted { job, .. }
            | Self::PartitionProved { job, .. }
            | Self::AttemptFailed { job, .. }
            | Self::BackupStarted { job, .. }
            | Self::BackupWon { job } => Some(job),
            _ => None,
        }
    }
}

/// A phase that has ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PhaseEvent {
    /// Which phase has ended.
    pub phase: Phase,
    /// When the phase began, on [`proofbay_runtime::clock`].
    pub start: Duration,
    /// How long the phase took.
    pub duration: Duration,
    /// The job that the phase belongs to. A batch's phases are attributed to its first job and partition.
    pub job: Option<Arc<str>>,
    /// The partition, unless the phase covers the whole job.
    pub partition: Option<usize>,
    /// The client's own id for the job, if it has [given one](crate::JobHandle::set_request_id).
    pub request_id: Option<String>,
    /// The partition's attempt or, for a phase of the whole job, the job's highest so far.
    pub attempt: Option<usize>,
    /// The device's ordinal, unless the phase ran on the host.
    pub device: Option<u32>,
}

/// A step on the way to a proof.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Decoding a request.
    Decode,
    /// Checking all of a request's partitions, before any is proved.
    Check,
    /// Reading a key from its file.
    KeyRead,
    /// Making a witness.
    Witness,
    /// Getting a key onto a device, for a call that needs it.
    KeyUpload,
    /// A whole call of the backend.
    Call,
    /// A part of a call, under the name that the backend gave it. The name can be any text.
    Backend(String),
    /// Re-randomising and verifying a proof.
    Verify,
    /// Making a job's result from the proofs of its partitions.
    Pack,
}

/// The phase's name in logs and metrics: at most 40 lower-case letters, digits and underscores.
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

/// A line for people to read, such as `msm_h took 572.0ms, job 12, partition 3, device 0`.
impl fmt::Display for PhaseEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} took {:.1?}", self.phase, self.duration)?;
        self.job.iter().try_for_each(|job| write!(f, ", job {job}"))?;
        self.partition.iter().try_for_each(|partition| write!(f, ", partition {partition}"))?;
        self.device.iter().try_for_each(|&device| write!(f, ", device {}", device_name(device)))
    }
}

impl PhaseEvent {
    /// A phase that is not yet attributed to a job or a device.
    pub(crate) fn ending_at(end: Duration, duration: Duration, phase: Phase) -> Self {
        let start = end.saturating_sub(duration);
        Self {
            phase,
            start,
            duration,
            job: None,
            request_id: None,
            partition: None,
            attempt: None,
            device: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phase_shows_only_the_owners_that_it_has() {
        let time = Duration::from_millis(572);
        let bare = PhaseEvent::ending_at(time, time, Phase::Backend("MSM H".into()));
        assert_eq!(bare.to_string(), "msm_h took 572.0ms");
        let full =
            PhaseEvent { job: Some("12".into()), partition: Some(3), device: Some(0), ..bare };
        assert_eq!(full.to_string(), "msm_h took 572.0ms, job 12, partition 3, device 0");
    }
}
