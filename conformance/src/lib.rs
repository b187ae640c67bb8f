//! The cases that a backend must pass, and the circuits and keys that they are made of.

pub mod cases;
mod reference;
mod synthetic;

pub use reference::{Fixture, KeyPoints};
pub use synthetic::{Shape, Spec, Synthetic, Values};
