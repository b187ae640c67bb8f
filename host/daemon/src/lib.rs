//! The daemon that Curio calls, a client for it, and what `doctor`, `plan` and `processor` do.
//!
//! This is the inside of the `proofbay` binary, and no part of the stable interface: that is the
//! daemon's flags, config keys, routes and metrics. Programs that prove use `proofbay-prover`.
//!
//! A call comes in through `sockets`, passes `request_limits` and `proving`, becomes a job in
//! `submit`, and is proved by the engine, whose events feed `jobs`, `metrics`, `readiness`,
//! `timeline` and `trace`.

#![doc(hidden)]

mod access;
mod address;
mod backend;
pub mod client;
mod config;
mod control;
mod daemon;
pub mod doctor;
pub mod files;
mod grpc;
mod health;
pub mod history;
mod http;
mod jobs;
mod key_watch;
pub mod logging;
mod metrics;
pub mod plan;
pub mod processor;
mod proving;
mod readiness;
mod request_limits;
pub mod rpc;
mod serve;
mod shutdown;
mod sockets;
mod state;
mod submit;
mod timeline;
mod trace;
mod ulimit;
mod uploads;
mod writer_thread;

pub use address::Address;
pub use config::Flags;
use daemon::Daemon;
pub use serve::Server;
