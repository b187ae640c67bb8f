//! The daemon that Curio calls, a client for it, and the checks of `proofbay doctor`.
//!
//! This is the inside of the `proofbay` binary, and no part of the stable interface: that is the
//! daemon's flags, config keys, routes and metrics. Programs that prove use `proofbay-prover`.
//!
//! A call passes `request_limits` and `proving`, becomes a job in `submit`, and is proved by the
//! engine, whose events feed `metrics`, `timeline` and `trace`.

#![doc(hidden)]

mod address;
mod backend;
pub mod client;
mod config;
mod conformance_report;
mod control;
mod daemon;
pub mod doctor;
pub mod files;
mod grpc;
mod http;
mod jobs;
mod listen;
pub mod logging;
mod metrics;
mod proving;
mod request_limits;
pub mod rpc;
mod serve;
mod state;
mod submit;
mod timeline;
mod trace;

pub use address::Address;
pub use config::Flags;
use daemon::Daemon;
pub use serve::serve;
