//! What proofbay's backends share: the curves, the domain's constants, and CPU arithmetic.

mod batch;
mod curve;
mod domain;
mod evaluate;
mod field;
mod msm;

pub use blstrs::Scalar as Fr;

pub use batch::Accumulators;
pub use curve::{Curve, assemble, fr, scalar};
pub use domain::{Domain, bit_products};
pub use evaluate::{evaluate, evaluate_from};
pub use field::Field;
pub use msm::{Term, msm, signed_digit, witness_sum};
