//! What proofbay's backends share: the curves, the domain's constants, and CPU arithmetic.
//!
//! This crate is internal to proofbay: its items can change in any release.

mod batch;
mod curve;
mod domain;
mod evaluate;
mod msm;

pub use blstrs::Scalar as Fr;

pub use batch::Accumulators;
pub use curve::{Curve, Field, assemble, fr, scalar};
pub use domain::{Domain, bit_products};
pub use evaluate::evaluate;
pub use msm::{Term, msm, signed_digit, witness_sum};
