//! Turns requests into verified proofs. Many jobs run at once on a backend's devices, within a memory
//! budget. The engine does not interpret a request; the request's [`DecodedRequest`] implementation does.
//!
//! Every proof that proofbay makes goes through an [`Engine`]. The engine's scheduler is a state machine
//! that only makes decisions. The engine carries those decisions out, on its own threads and on one
//! executor for each device, and publishes what happens as [`Event`]s.
//!
//! Most programs want `proofbay-prover`, which wraps this in a blocking interface.

mod class;
mod devices;
mod engine;
mod events;
mod failure;
mod job;
mod keys;
mod log;
#[doc(hidden)]
pub mod memory;
mod memory_limit;
mod panics;
mod scheduler;
mod settings;
mod status;
#[cfg(test)]
mod tests;
mod threads;
mod timings;

pub use class::{JobClass, Kind};
pub use devices::{BackendChoice, BackendStatus};
pub use engine::Engine;
pub use events::{Event, Phase, PhaseEvent, STANDBY_DEVICE, device_name};
pub use failure::{BoxError, Failure, SettingNames};
pub use job::{DecodedRequest, JobHandle, Rejection, Reservation};
pub use keys::{KeyNeeds, KeySource};
pub use memory_limit::memory_limit;
pub use scheduler::{Canary, JobTimes, WaitReason};
pub use settings::EngineSettings;
pub use status::{Condition, DeviceStatus, KeyStatus, Status};
pub use threads::run_detached;
pub use timings::Timings;
