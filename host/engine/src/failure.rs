//! Why the engine did not do what was asked.

use bytesize::ByteSize;
use proofbay_groth16::WitnessError;

use crate::device_name;

/// Any error from the code that the engine's user supplies.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A failure, with a message for an operator.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the variants mean")]
pub enum Failure {
    #[error("the queue holds its limit of {0} jobs; try again later, or raise scheduler.max_queue")]
    QueueFull(usize),
    #[error(
        "the request needs {needed} of memory, and {free} is left for requests in the budget of {total}; try again later, or raise memory.total_budget"
    )]
    NoRoomInQueue { needed: ByteSize, free: ByteSize, total: ByteSize },
    #[error(
        "the request needs {needed} of memory, which is {} more than the {room} that the budget of {total} has for all requests of its priority; raise memory.total_budget",
        ByteSize(needed.0.saturating_sub(room.0))
    )]
    RequestNeverFits { needed: ByteSize, room: ByteSize, total: ByteSize },
    #[error(
        "{name} needs {needed} of memory, and the budget of {total} leaves it {room}; raise memory.total_budget, prepare the key, or use a larger machine"
    )]
    NeverFits { name: String, needed: ByteSize, room: ByteSize, total: ByteSize },
    #[error(
        "the memory budget has no room for the {0} key beside those in use; evict one, or raise memory.total_budget"
    )]
    NoRoomForKey(String),
    #[error("the {0} key is in use; try again when its jobs have ended")]
    KeyInUse(String),
    #[error("the backend cannot serve: {0}")]
    Backend(String),
    /// It might start once another program has freed the devices' memory.
    #[error("the backend cannot serve: {0}")]
    NoDeviceMemory(String),
    #[error("no device can take the {name} key: {reason}")]
    NoDeviceFits { name: String, reason: String },
    #[error("every device for this job is retired; the last fault was: {0}")]
    AllRetired(String),
    #[error("every device is reserved for other kinds than {0}; change gpus.reserve")]
    AllReserved(&'static str),
    #[error("partition {0}: {1}")]
    Rejected(usize, String),
    #[error("partition {partition} failed {} on device {}: {trouble}", how_often(*attempts), device_name(*ordinal))]
    Attempts { partition: usize, attempts: usize, ordinal: u32, trouble: String },
    #[error("the job was cancelled")]
    Cancelled,
    #[error("the engine has stopped")]
    Stopped,
    #[error(
        "proofbay panicked ({0}), and can prove nothing more; start it again, and please report this with the log"
    )]
    Panicked(String),
    #[error("{0}")]
    Other(String),
}

impl Failure {
    /// Whether the same job might succeed under another backend.
    pub fn may_be_the_backends(&self) -> bool {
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
