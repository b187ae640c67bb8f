//! The daemon that Curio calls, and what `doctor` and `plan` do.
//!
//! This crate is internal to the `proofbay` binary, and its Rust API is not stable. The daemon's stable
//! interface is its flags, config keys, routes and metrics. A program that wants to prove should use
//! `proofbay-prover`.
//!
//! Each folder imports only those below it in this table. `serve`, `doctor` and `plan` stand above all.
//!
//! | Folder | Holds |
//! |---|---|
//! | `api` | gRPC and HTTP, with their guards and limits |
//! | `jobs` | A call's way from its request to its result |
//! | `lifecycle` | Which backend serves, what is ready, and how the daemon starts and stops |
//! | `net` | Sockets and connections, and how they pass to the next daemon |
//! | `observe` | The log, metrics, the history, the timeline and the trace |
//! | `config` | The config file |

#![doc(hidden)]

mod api;
mod config;
pub mod doctor;
mod files;
mod jobs;
mod lifecycle;
mod net;
mod observe;
pub mod plan;
mod serve;
mod signals;

pub use config::{Flags, parse_level};
pub use jobs::{from_message, to_message};
pub use observe::{history, logging};
pub use serve::Server;
