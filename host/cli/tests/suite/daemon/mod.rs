//! `proofbay serve`, over real sockets.
//!
//! No test measures speed. Where order matters, the faulty backend blocks a call until the test releases it.

mod access;
mod backends;
mod bases;
mod calls;
mod circom;
mod core_dumps;
mod curio;
mod deployment;
mod device_memory;
mod early_start;
mod harness;
mod history;
mod keys;
mod large_libraries;
mod lifecycle;
mod limits;
mod lotus;
mod manifest;
mod monitoring;
mod output;
mod outputs;
mod prepared;
mod processor;
mod readiness;
mod reload;
mod rollback;
mod scheduling;
mod state;
mod storage;
mod swap;
mod timing;
mod upgrade;
mod vendors;
mod winning;
