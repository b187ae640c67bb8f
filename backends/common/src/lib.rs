//! What proofbay's backends share: the curves, the domain's constants, and a prover for the CPU.

mod batch;
mod chords;
mod curve;
mod domain;
mod evaluate;
mod foreign;
mod kernels;
mod msm;
mod ntt;
mod pages;
mod prover;
mod quotient;

pub use blstrs::Scalar as Fr;

pub use batch::Accumulators;
pub use curve::{Curve, assemble};
pub use domain::{Domain, bit_products};
pub use evaluate::{evaluate, evaluate_from};
#[doc(hidden)]
pub use foreign::{check_point, is_reduced, unwritten};
#[doc(hidden)]
pub use kernels::{CpuKernels, Kernels, Words};
pub use msm::{Term, msm, signed_digit, witness_sum};
#[doc(hidden)]
pub use msm::{bucket_bytes, position_in_l, sum_of_ones, wide_values};
#[doc(hidden)]
pub use ntt::Ntt;
pub use proofbay_lanes::Field;
#[doc(inline)]
pub use proofbay_lanes::convert::{from_abi as fr, to_abi as scalar};
#[doc(hidden)]
pub use prover::Prover;
