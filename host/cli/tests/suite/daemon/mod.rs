//! `proofbay serve`, over real sockets.
//!
//! No test measures speed. Where order matters, the faulty backend holds a call until it is told.

mod access;
mod backends;
mod calls;
mod fleet;
mod harness;
mod keys;
mod lifecycle;
mod scheduling;
mod swap;
mod timing;
mod watching;
