//! The powers of a scalar.

use ff::{Field, PrimeField};

use crate::Fr;

/// `first`, `first`·`ratio`, `first`·`ratio`², …
pub fn powers(first: Fr, ratio: Fr) -> impl Iterator<Item = Fr> {
    std::iter::successors(Some(first), move |power| Some(power * ratio))
}

/// The primitive `n`-th root of unity ω that generates the domain of `n` points, a power of two.
pub fn root_of_unity(n: usize) -> Fr {
    Fr::ROOT_OF_UNITY.pow_vartime([1 << (Fr::S - n.ilog2())])
}

/// 1/`n`, for a domain of `n` points.
pub fn one_over(n: usize) -> Fr {
    Fr::TWO_INV.pow_vartime([n.ilog2().into()])
}

/// Gives any of the first `count` powers of a scalar with one multiplication, from two tables of
/// about √`count` entries each.
pub struct PowerTable {
    low: Vec<Fr>,
    high: Vec<Fr>,
}

impl PowerTable {
    pub fn new(base: Fr, count: usize) -> Self {
        let side = count.isqrt() + 1;
        let table = |ratio| powers(Fr::ONE, ratio).take(side).collect();
        Self { low: table(base), high: table(base.pow_vartime([side as u64])) }
    }

    pub fn get(&self, exponent: usize) -> Fr {
        self.high[exponent / self.low.len()] * self.low[exponent % self.low.len()]
    }
}
