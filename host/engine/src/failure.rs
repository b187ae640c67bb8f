//! Why the engine did not do what was asked.

use std::fmt;

use bytesize::ByteSize;
use proofbay_groth16::WitnessError;

use crate::device_name;

/// Any error from the code that the engine's user supplies.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a job, a key or a backend has failed. Its message names the cause and the remedy.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages in `describe` say what the variants mean")]
pub enum Failure {
    QueueFull(usize),
    NoRoomInQueue {
        needed: ByteSize,
        free: ByteSize,
        total: ByteSize,
    },
    RequestNeverFits {
        needed: ByteSize,
        room: ByteSize,
        total: ByteSize,
    },
    NeverFits {
        name: String,
        needed: ByteSize,
        room: ByteSize,
        total: ByteSize,
    },
    NoRoomForKey(String),
    KeyInUse(String),
    Backend(String),
    /// The backend could not start for lack of device memory. It might start once another program has
    /// freed some.
    NoDeviceMemory(String),
    NoDeviceFits {
        name: String,
        reason: String,
    },
    AllRetired(String),
    AllReserved(&'static str),
    Rejected(usize, String),
    Attempts {
        partition: usize,
        attempts: usize,
        ordinal: u32,
        trouble: String,
    },
    Cancelled,
    Stopped,
    Panicked(String),
    Other(String),
}

/// The names under which a program's users know the settings that can fix a [`Failure`].
#[derive(Clone, Copy, Debug)]
pub struct SettingNames {
    /// For [`EngineSettings::max_queue`](crate::Settings::max_queue).
    pub max_queue: &'static str,
    /// For [`EngineSettings::budget`](crate::Settings::budget).
    pub budget: &'static str,
    /// For [`BackendChoice::reserved`](crate::BackendChoice::reserved).
    pub reserved: &'static str,
}

/// The message, with the settings named in plain words.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe(SettingNames {
            max_queue: "that limit",
            budget: "the memory budget",
            reserved: "the reservations",
        }))
    }
}

impl std::error::Error for Failure {}

impl Failure {
    /// The failure's message. Where the remedy mentions a setting, the program's own name for it is used.
    pub fn describe(&self, SettingNames { max_queue, budget, reserved }: SettingNames) -> String {
        match self {
            Self::QueueFull(limit) => format!(
                "the queue holds its limit of {limit} jobs; try again later, or raise {max_queue}"
            ),
            Self::NoRoomInQueue { needed, free, total } => format!(
                "the request needs {needed} of memory, and {free} is left for requests in the budget of {total}; try again later, or raise {budget}"
            ),
            Self::RequestNeverFits { needed, room, total } => format!(
                "the request needs {needed} of memory, which is {} more than the {room} that the budget of {total} has for all requests of its priority; raise {budget}",
                ByteSize(needed.0.saturating_sub(room.0))
            ),
            Self::NeverFits { name, needed, room, total } => format!(
                "{name} needs {needed} of memory, and the budget of {total} leaves it {room}; raise {budget}, prepare the key, or use a larger machine"
            ),
            Self::NoRoomForKey(name) => format!(
                "the memory budget has no room for the {name} key beside those in use; evict one, or raise {budget}"
            ),
            Self::KeyInUse(name) => {
                format!("the {name} key is in use; try again when its jobs have ended")
            }
            Self::Backend(cause) | Self::NoDeviceMemory(cause) => {
                format!("the backend cannot serve: {cause}")
            }
            Self::NoDeviceFits { name, reason } => {
                format!("no device can take the {name} key: {reason}")
            }
            Self::AllRetired(fault) => {
                format!("every device for this job is retired; the last fault was: {fault}")
            }
            Self::AllReserved(kind) => {
                format!("every device is reserved for other kinds than {kind}; change {reserved}")
            }
            Self::Rejected(partition, cause) => format!("partition {partition}: {cause}"),
            Self::Attempts { partition, attempts, ordinal, trouble } => format!(
                "partition {partition} failed {} on device {}: {trouble}",
                how_often(*attempts),
                device_name(*ordinal)
            ),
            Self::Cancelled => "the job was cancelled".into(),
            Self::Stopped => "the engine has stopped".into(),
            Self::Panicked(panic) => format!(
                "proofbay panicked ({panic}), and can prove nothing more; start it again, and please report this with the log"
            ),
            Self::Other(message) => message.clone(),
        }
    }

    /// Whether the same job might succeed under another backend.
    pub fn may_be_backend_fault(&self) -> bool {
        matches!(
            self,
            Self::NeverFits { .. }
                | Self::NoDeviceFits { .. }
                | Self::Backend(_)
                | Self::NoDeviceMemory(_)
                | Self::AllRetired(_)
                | Self::Attempts { .. }
        )
    }
}

fn how_often(attempts: usize) -> String {
    if attempts == 1 { "once,".into() } else { format!("{attempts} times, last") }
}

impl From<BoxError> for Failure {
    fn from(error: BoxError) -> Self {
        Self::Other(error.to_string())
    }
}

impl From<WitnessError> for Failure {
    fn from(error: WitnessError) -> Self {
        Self::Other(error.to_string())
    }
}
