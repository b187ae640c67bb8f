//! The phases of a proof, each as launches of its kernels.

pub(crate) mod matrices;
pub(crate) mod msm;
pub(crate) mod ntt;
mod pointwise;
pub(crate) mod quotient;
pub(crate) mod tables;
pub(crate) mod witness;
