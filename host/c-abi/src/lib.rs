//! Makes a library with the C ABI of `plugin-api/include/proofbay.h` into a backend like any other.
//!
//! This crate is the loader's, and no part of the stable interface.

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
