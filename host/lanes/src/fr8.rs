//! The safe face of [`ifma`].

use std::ops::{Add, Mul, Sub};

use blstrs::Scalar as Fr;

use crate::Lanes;
use crate::ifma::{self, Limbs};

/// Eight scalars. Making one panics on a processor without IFMA, so do that only inside
/// [`with_ifma`]. The unsafe calls below rest on that check.
#[derive(Clone, Copy)]
pub struct Fr8(Limbs);

/// Runs `work` if the processor has IFMA. What is inlined into it is compiled for AVX-512.
#[inline]
pub fn with_ifma<T>(work: impl FnOnce() -> T) -> Option<T> {
    #[target_feature(enable = "avx512ifma")]
    fn run<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    // SAFETY: the processor has IFMA.
    has_ifma().then(|| unsafe { run(work) })
}

#[inline(always)]
fn has_ifma() -> bool {
    is_x86_feature_detected!("avx512ifma")
}

impl From<Fr> for Fr8 {
    #[inline(always)]
    fn from(scalar: Fr) -> Self {
        assert!(has_ifma());
        // SAFETY: the processor has IFMA.
        Self(unsafe { ifma::broadcast(&scalar) })
    }
}

impl From<[Fr; 8]> for Fr8 {
    #[inline(always)]
    fn from(scalars: [Fr; 8]) -> Self {
        assert!(has_ifma());
        // SAFETY: the processor has IFMA.
        Self(unsafe { ifma::load(&scalars) })
    }
}

impl From<Fr8> for [Fr; 8] {
    #[inline(always)]
    fn from(lanes: Fr8) -> Self {
        // SAFETY: an `Fr8` exists only on a processor with IFMA.
        unsafe { ifma::store(&lanes.0) }
    }
}

macro_rules! operators {
    ($($Operator:ident::$method:ident),*) => {$(
        impl $Operator for Fr8 {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: an `Fr8` exists only on a processor with IFMA.
                Self(unsafe { ifma::$method(&self.0, &other.0) })
            }
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul);

impl Lanes for Fr8 {
    #[inline(always)]
    fn dot<'a>(terms: &[Self], weights: impl Iterator<Item = &'a Fr>) -> Self {
        assert!(has_ifma() && terms.len() <= ifma::MAX_TERMS);
        // SAFETY: the processor has IFMA.
        Self(unsafe { ifma::dot(terms.iter().map(|term| &term.0).zip(weights)) })
    }
}
