//! Arithmetic on eight scalars at once, with AVX-512 IFMA.
//!
//! An algorithm is written once, over [`Lanes`]. It runs on [`Fr8`] where the processor has IFMA,
//! and else on blst's single scalars. This crate is no part of the stable interface.

#![doc(hidden)]

#[cfg_attr(not(target_arch = "x86_64"), path = "absent.rs")]
mod fr8;
#[cfg(target_arch = "x86_64")]
mod ifma;
#[cfg(all(test, target_arch = "x86_64"))]
mod tests;

use std::ops::{Add, Mul, Sub};

use blstrs::Scalar as Fr;

pub use self::fr8::{Fr8, with_ifma};

/// One scalar, or several that are computed on together. `From` puts a scalar into every lane.
pub trait Lanes:
    Copy + From<Fr> + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self>
{
    /// Σ termᵢ·weightᵢ, for at most 15 terms.
    fn dot<'a>(terms: &[Self], weights: impl Iterator<Item = &'a Fr>) -> Self;
}

impl Lanes for Fr {
    #[inline]
    fn dot<'a>(terms: &[Fr], weights: impl Iterator<Item = &'a Fr>) -> Fr {
        let mut sum = Fr::default();
        terms.iter().zip(weights).for_each(|(term, weight)| sum += &(term * weight));
        sum
    }
}
