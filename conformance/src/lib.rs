//! The cases that a backend must pass, and the circuits and keys that they are made of.

pub mod cases;
mod difference;
pub mod inputs;
mod oracle;
pub mod outputs;
mod reference;
mod synthetic;
mod terms;
mod tiled;

pub use reference::{Fixture, KeyPoints};
pub use synthetic::{Shape, Spec, Synthetic, Values};
pub use terms::MsmBenchmark;
