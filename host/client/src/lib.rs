//! The daemon's protocol, a client for it, and what serves other programs through that client.
//!
//! This is the inside of the `proofbay` binary, and no part of the stable interface. It knows the
//! daemon only by the messages of `proto/`.

#![doc(hidden)]

mod address;
mod backoff;
mod client;
pub mod damocles;
pub mod files;
pub mod lotus;
pub mod processor;
pub mod proto;
mod requests;

pub use address::Address;
pub use client::{Client, Credentials};
