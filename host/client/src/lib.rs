//! The daemon's protocol, a client for it, and an external processor for damocles that uses the client.
//!
//! This crate is internal to the `proofbay` binary, and is not part of the stable interface. It depends
//! only on the messages in `proto/`, not on the daemon's code.

#![doc(hidden)]

mod address;
mod backoff;
mod circuit_body;
mod client;
pub mod damocles;
pub mod files;
pub mod lotus;
pub mod processor;
pub mod proto;
mod requests;

pub use address::Address;
pub use client::{Client, Credentials};
