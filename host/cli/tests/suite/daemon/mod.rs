//! `proofbay serve`, over real sockets.
//!
//! No test measures speed. Where order matters, the faulty backend holds a call until it is told.

mod access;
mod backends;
mod calls;
mod deployment;
mod harness;
mod keys;
mod lifecycle;
mod monitoring;
mod scheduling;
mod swap;
mod timing;
