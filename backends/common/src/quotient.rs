//! The scalars of the H query, by the steps that [`Domain`] describes.

use proofbay_lanes::{Lanes, in_lanes};
use proofbay_plugin_api::{Call, Result, Scalar};
use rayon::prelude::*;

use crate::kernels::{Kernels, Words};
use crate::{Domain, Field, Fr, bit_products, fr, scalar};

/// The number of scalars that one parallel task handles.
const SERIAL: usize = 1 << 12;

/// A domain, with tables of powers in the order in which the [`Kernels`] leave coefficients:
/// bit-reversed or natural.
pub(crate) struct Quotient {
    domain: Domain,
    is_bit_reversed: bool,
    /// The powers g⁻ʲ.
    coset: Powers,
    /// The powers γʲ, for a coset key.
    odd: Powers,
}

/// A factor for each coefficient, stored as two short tables. The factor at position p is
/// `high[p / SERIAL]` times `low[p % SERIAL]`.
struct Powers {
    low: Vec<Words>,
    high: Vec<Words>,
}

impl Powers {
    /// The [`bit_products`] of `factors` must be the powers in bit-reversed order. Reversing
    /// `factors` gives the powers in natural order.
    fn new(factors: &[Fr], is_bit_reversed: bool) -> Self {
        let mut factors = factors.to_vec();
        if !is_bit_reversed {
            factors.reverse();
        }
        let (low, high) = factors.split_at(factors.len().min(SERIAL.ilog2() as usize));
        let table = |factors| bit_products(1.into(), factors).into_iter().map(words).collect();
        Self { low: table(low), high: table(high) }
    }

    /// Multiplies each element of `x` by its factor, and by `weight`.
    fn scale(&self, x: &mut [Words], weight: Fr) {
        x.par_chunks_mut(SERIAL).zip(&self.high).for_each(|(x, high)| {
            let high = words(weight * fr(Scalar(*high)));
            in_lanes!(scale::<Words>(x, &self.low, &high));
        });
    }
}

impl Quotient {
    pub(crate) fn new(size: usize, is_bit_reversed: bool) -> Self {
        let domain = Domain::new(size);
        let coset = Powers::new(&domain.coset_factors, is_bit_reversed);
        let odd = Powers::new(&domain.odd_factors, is_bit_reversed);
        Self { domain, is_bit_reversed, coset, odd }
    }

    /// The quotient's coefficients in natural order, from the rows of a, b and c.
    pub(crate) fn coefficients(
        &self,
        kernels: &impl Kernels,
        [mut a, mut b, mut c]: [Vec<Words>; 3],
        call: &Call<'_>,
    ) -> Result<Vec<Words>> {
        for x in [&mut a, &mut b] {
            kernels.dif(x, call)?;
            x[0].multiply(&words(self.domain.first_coset_factor));
            self.coset.scale(x, 1.into());
            kernels.dit(x, call)?;
        }
        a.par_iter_mut().zip(b).for_each(|(a, b)| a.multiply(&b));
        kernels.dif(&mut a, call)?;
        self.coset.scale(&mut a, self.domain.product_weight);
        negate_indices(&mut c);
        kernels.dif(&mut c, call)?;
        let c_weight = words(self.domain.c_weight);
        a.par_iter_mut().zip(&mut c).for_each(|(a, c)| {
            c.multiply(&c_weight);
            a.subtract(c);
        });
        if !self.is_bit_reversed {
            return Ok(a);
        }
        // Undo the bit reversal. These reads miss the cache, so they get a loop of their own, in
        // which the processor can overlap the misses.
        c.par_iter_mut().enumerate().for_each(|(j, h)| *h = a[self.domain.reverse(j)]);
        Ok(c)
    }

    /// The scalars under a derived key, a∘D(b) + b∘D(a), from the rows of a and b.
    pub(crate) fn derived_scalars(
        &self,
        kernels: &impl Kernels,
        [a, b]: [Vec<Words>; 2],
        call: &Call<'_>,
    ) -> Result<Vec<Words>> {
        let derivative = |rows: &[Words]| {
            // Copy the rows to negated indices. The copy is parallel because one thread would take
            // seconds to fault in the new vector's pages.
            let n = rows.len();
            let mut x: Vec<_> = (0..n).into_par_iter().map(|k| rows[(n - k) & (n - 1)]).collect();
            kernels.dif(&mut x, call)?;
            x.par_iter_mut().enumerate().for_each(|(position, x)| {
                let j = if self.is_bit_reversed { self.domain.reverse(position) } else { position };
                x.multiply(&[j as u64, 0, 0, 0]);
            });
            kernels.dit(&mut x, call).map(|()| x)
        };
        let mut sums = derivative(&b)?;
        sums.par_iter_mut().zip(&a).for_each(|(sum, a)| sum.multiply(a));
        let weight = words(self.domain.derivative_weight());
        (&mut sums, derivative(&a)?, b).into_par_iter().for_each(|(sum, mut product, b)| {
            product.multiply(&b);
            sum.add(&product);
            if *sum != [0; 4] {
                sum.multiply(&weight);
            }
        });
        Ok(sums)
    }

    /// The scalars under a coset key, a·b − c on the coset, from the rows of a and b.
    pub(crate) fn coset_scalars(
        &self,
        kernels: &impl Kernels,
        [mut a, mut b]: [Vec<Words>; 2],
        call: &Call<'_>,
    ) -> Result<Vec<Words>> {
        let mut c = Vec::new();
        let product = |(mut a, b): (Words, &Words)| {
            a.multiply(b);
            a
        };
        a.par_iter().copied().zip(&b).map(product).collect_into_vec(&mut c);
        for x in [&mut a, &mut b, &mut c] {
            kernels.dif(x, call)?;
            x[0].subtract_from(&[0; 4]);
            self.odd.scale(x, self.domain.odd_weight);
            kernels.dit(x, call)?;
        }
        a.par_iter_mut().zip(b).for_each(|(a, b)| a.multiply(&b));
        a.par_iter_mut().zip(&c).for_each(|(a, c)| a.subtract(c));
        a.par_iter().rev().copied().collect_into_vec(&mut c);
        Ok(c)
    }
}

/// Swaps the elements at k and at −k.
fn negate_indices(x: &mut [Words]) {
    let (low, high) = x.split_at_mut(x.len().div_ceil(2));
    let pairs = low[1..].par_iter_mut().zip(high.par_iter_mut().rev());
    pairs.for_each(|(low, high)| std::mem::swap(low, high));
}

fn words(value: Fr) -> Words {
    scalar(value).0
}

/// Multiplies each element of `x` by its factor, and by `common`.
#[inline(always)]
fn scale<L: Lanes<Element = Words>>(x: &mut [Words], factors: &[Words], common: &Words) {
    let common = L::splat(common);
    for (x, factors) in x.chunks_mut(L::WIDTH).zip(factors.chunks(L::WIDTH)) {
        // In a tiny domain, spare lanes repeat the last element.
        let last = x.len() - 1;
        let product = L::load(|i| &x[i.min(last)]).times(&L::load(|i| &factors[i.min(last)]));
        product.times(&common).store(x, |x, i| &mut x[i.min(last)]);
    }
}
