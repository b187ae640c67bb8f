//! circom circuits on BLS12-381.

mod generator;

pub use generator::{Generator, GeneratorError, Limits};
