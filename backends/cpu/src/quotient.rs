//! The scalars of the H query, by the steps that [`Domain`] describes.

use proofbay_backend_common::{Domain, Field, Fr, Ntt, Term, bit_products, fr, scalar};
use proofbay_lanes::{Lanes, in_lanes};
use proofbay_plugin_api::{Call, Result, Scalar};
use rayon::prelude::*;

/// The scalars of one task.
const SERIAL: usize = 1 << 12;

/// A scalar, in the form that [`Field`] works on.
type Words = [u64; 4];

/// A domain with its tables.
pub(crate) struct NttTables {
    domain: Domain,
    ntt: Ntt,
    /// g⁻ʲ at position p is `coset_high[p / SERIAL]` times `coset_low[p % SERIAL]`.
    coset_low: Vec<Words>,
    coset_high: Vec<Words>,
}

impl NttTables {
    pub(crate) fn new(size: usize) -> Self {
        let domain = Domain::new(size);
        let (low, high) = domain.coset_factors.split_at(size.min(SERIAL).ilog2() as usize);
        let [coset_low, coset_high] = [low, high]
            .map(|factors| bit_products(1.into(), factors).into_iter().map(words).collect());
        Self { ntt: Ntt::new(&domain), domain, coset_low, coset_high }
    }

    /// The terms of the H MSM, from the rows of a, b and c.
    pub(crate) fn quotient(
        &self,
        [mut a, mut b, mut c]: [Vec<Words>; 3],
        call: &Call<'_>,
    ) -> Result<Vec<Term>> {
        for x in [&mut a, &mut b] {
            call.check_cancelled()?;
            self.ntt.dif(x);
            x[0].multiply(&words(self.domain.first_coset_factor));
            self.scale_by_coset(x, 1.into());
            self.ntt.dit(x);
        }
        call.check_cancelled()?;
        a.par_iter_mut().zip(b).for_each(|(a, b)| a.multiply(&b));
        self.ntt.dif(&mut a);
        self.scale_by_coset(&mut a, self.domain.product_weight);
        c[1..].reverse();
        self.ntt.dif(&mut c);
        let c_weight = words(self.domain.c_weight);
        a.par_iter_mut().zip(&mut c).for_each(|(a, c)| {
            c.multiply(&c_weight);
            a.subtract(c);
        });
        // The look-ups miss the cache. In a loop of their own, the misses overlap.
        c.par_iter_mut().enumerate().for_each(|(j, h)| *h = a[self.domain.reverse(j)]);
        drop(a);
        // The quotient's degree is below n − 1.
        c.pop();
        Ok(c.into_par_iter().enumerate().map(|(j, h)| Term::new(fr(Scalar(h)), j)).collect())
    }

    /// The terms of the H MSM under a derived key, from the rows of a and b.
    pub(crate) fn derived_terms(
        &self,
        [a, b]: [Vec<Words>; 2],
        call: &Call<'_>,
    ) -> Result<Vec<Term>> {
        let derivative = |v: &[Words]| {
            call.check_cancelled()?;
            let mut x = v.to_vec();
            x[1..].reverse();
            self.ntt.dif(&mut x);
            x.par_iter_mut().enumerate().for_each(|(position, x)| {
                x.multiply(&[self.domain.reverse(position) as u64, 0, 0, 0])
            });
            self.ntt.dit(&mut x);
            Ok(x)
        };
        let mut sums = derivative(&b)?;
        sums.par_iter_mut().zip(&a).for_each(|(sum, a)| sum.multiply(a));
        (&mut sums, derivative(&a)?, b).into_par_iter().for_each(|(sum, mut product, b)| {
            product.multiply(&b);
            sum.add(&product);
        });
        drop(a);
        let nonzero = sums.into_par_iter().enumerate().filter(|(_, sum)| *sum != [0; 4]);
        let weight = self.domain.derivative_weight();
        Ok(nonzero.map(|(row, sum)| Term::new(fr(Scalar(sum)) * weight, row)).collect())
    }

    fn scale_by_coset(&self, x: &mut [Words], weight: Fr) {
        x.par_chunks_mut(SERIAL).zip(&self.coset_high).for_each(|(x, high)| {
            let high = words(weight * fr(Scalar(*high)));
            in_lanes!(scale::<Words>(x, &self.coset_low, &high));
        });
    }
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
