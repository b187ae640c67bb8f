//! The scheduler's records of calls, devices, failures, backups and a canary.
//!
//! These types hold data and answer questions about that data. The files that decide import them,
//! so nothing in this folder may import the scheduler itself.

mod backups;
mod call;
mod canary;
mod device;
mod failures;

pub(super) use self::backups::Backups;
pub(super) use self::call::{Attempt, Call, Incident};
pub use self::canary::Canary;
pub(super) use self::canary::CanaryRun;
pub(crate) use self::device::{BackendLimits, DeviceState};
pub(super) use self::device::{MAX_STRIKES, MemoryHistory};
pub(super) use self::failures::Failures;
