//! Operators on one scalar or eight, for formulas that must also run on a single value.

use std::ops::{Add, Mul, Sub};

use blst::blst_fr;
use blstrs::Scalar as Fr;

use crate::{LANES, Lanes, Vectorised};

/// One scalar, or several that are computed on together. `From` puts a scalar into every lane.
pub trait Scalars:
    Copy + From<Fr> + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self>
{
    /// Σ termᵢ·weightᵢ, for at most 15 terms.
    fn dot<'a>(terms: &[Self], weights: impl Iterator<Item = &'a Fr>) -> Self;
}

impl Scalars for Fr {
    #[inline]
    fn dot<'a>(terms: &[Fr], weights: impl Iterator<Item = &'a Fr>) -> Fr {
        let mut sum = Fr::default();
        terms.iter().zip(weights).for_each(|(term, weight)| sum += &(term * weight));
        sum
    }
}

/// Eight scalars, on x86-64. Constructing this type panics on a processor without IFMA, so use it
/// only inside [`with_ifma`](crate::with_ifma).
#[derive(Clone, Copy)]
pub struct Fr8(<[u64; 4] as Vectorised>::Ifma);

impl From<Fr> for Fr8 {
    #[inline(always)]
    fn from(scalar: Fr) -> Self {
        Self(Lanes::splat(&blst_fr::from(scalar).l))
    }
}

impl From<[Fr; LANES]> for Fr8 {
    #[inline(always)]
    fn from(scalars: [Fr; LANES]) -> Self {
        let words = scalars.map(|scalar| blst_fr::from(scalar).l);
        Self(Lanes::load(|lane| &words[lane]))
    }
}

impl From<Fr8> for [Fr; LANES] {
    #[inline(always)]
    fn from(lanes: Fr8) -> Self {
        lanes.0.to_array().map(|l| blst_fr { l }.into())
    }
}

macro_rules! operators {
    ($($Operator:ident::$method:ident = $lanes_method:ident),*) => {$(
        impl $Operator for Fr8 {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$lanes_method(&other.0))
            }
        }
    )*};
}

operators!(Add::add = plus, Sub::sub = minus, Mul::mul = times);

impl Scalars for Fr8 {
    #[inline(always)]
    fn dot<'a>(terms: &[Self], weights: impl Iterator<Item = &'a Fr>) -> Self {
        let weights = weights.map(|&weight| blst_fr::from(weight).l);
        Self(Lanes::dot(terms.iter().map(|term| &term.0).zip(weights)))
    }
}
