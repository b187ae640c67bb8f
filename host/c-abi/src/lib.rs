//! Adapts a library that implements the C ABI in `plugin-api/include/proofbay.h`, so that the host can call
//! it like any other backend.
//!
//! This crate is internal to the loader in `proofbay-runtime`, and is not part of the stable interface.

#![doc(hidden)]

mod adapter;
mod callbacks;
mod device_msm;
mod kernel_key;
mod kernels;
mod library;
mod prover;
mod raw;
#[cfg(test)]
mod tests;

pub use self::kernels::Kernels;
pub use self::library::{CLibrary, SYMBOL, TableError};
