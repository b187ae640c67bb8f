//! The scalars of the H query, by the steps that [`Domain`] describes.

use proofbay_backend_common::{Domain, Field, Fr, Term, bit_products, fr, scalar};
use proofbay_plugin_api::{Call, Result, Scalar};
use rayon::prelude::*;

/// Blocks up to this size fit a core's cache, and are not split among threads.
const SERIAL: usize = 1 << 12;

/// A scalar, in the form that [`Field`] works on.
type Words = [u64; 4];

/// A domain with its tables.
pub(crate) struct NttTables {
    domain: Domain,
    twiddles: Vec<Words>,
    /// g⁻ʲ at position p is `coset_high[p / SERIAL]` times `coset_low[p % SERIAL]`.
    coset_low: Vec<Words>,
    coset_high: Vec<Words>,
}

impl NttTables {
    pub(crate) fn new(size: usize) -> Self {
        let domain = Domain::new(size);
        let (low, high) = domain.coset_factors.split_at(size.min(SERIAL).ilog2() as usize);
        let [twiddles, coset_low, coset_high] = [&domain.twiddle_factors, low, high]
            .map(|factors| bit_products(1.into(), factors).into_iter().map(words).collect());
        Self { domain, twiddles, coset_low, coset_high }
    }

    /// The terms of the H MSM, from the rows of a, b and c.
    pub(crate) fn quotient(
        &self,
        [mut a, mut b, mut c]: [Vec<Words>; 3],
        call: &Call<'_>,
    ) -> Result<Vec<Term>> {
        for x in [&mut a, &mut b] {
            call.check_cancelled()?;
            self.dif(x, 0);
            x[0].multiply(&words(self.domain.first_coset_factor));
            self.scale_by_coset(x, 1.into());
            self.dit(x, 0);
        }
        call.check_cancelled()?;
        a.par_iter_mut().zip(b).for_each(|(a, b)| a.multiply(&b));
        self.dif(&mut a, 0);
        self.scale_by_coset(&mut a, self.domain.product_weight);
        c[1..].reverse();
        self.dif(&mut c, 0);
        let c_weight = words(self.domain.c_weight);
        a.par_iter_mut().zip(&mut c).for_each(|(a, c)| {
            c.multiply(&c_weight);
            a.subtract(c);
        });
        // The quotient's degree is below n − 1.
        Ok((0..a.len() - 1)
            .into_par_iter()
            .map(|j| Term::new(fr(Scalar(a[self.domain.reverse(j)])), j))
            .collect())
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
            self.dif(&mut x, 0);
            x.par_iter_mut().enumerate().for_each(|(position, x)| {
                x.multiply(&[self.domain.reverse(position) as u64, 0, 0, 0])
            });
            self.dit(&mut x, 0);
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

    fn scale_by_coset(&self, x: &mut [Words], scale: Fr) {
        x.par_chunks_mut(SERIAL).zip(&self.coset_high).for_each(|(x, high)| {
            let high = words(scale * fr(Scalar(*high)));
            for (x, low) in x.iter_mut().zip(&self.coset_low) {
                x.multiply(&high);
                x.multiply(low);
            }
        });
    }

    /// The DIF NTT, from natural to bit-reversed order, recursively from block number
    /// `block` of a stage.
    fn dif(&self, x: &mut [Words], block: usize) {
        if x.len() > 1 {
            let w = &self.twiddles[block];
            butterflies(x, |x, y, product| {
                product.set_product(y, w);
                y.set_difference(x, product);
                x.add(product);
            });
            halves(x, |half, x| self.dif(x, 2 * block + half));
        }
    }

    /// The DIT NTT, from bit-reversed to natural order: the transpose of [`Self::dif`].
    fn dit(&self, x: &mut [Words], block: usize) {
        if x.len() > 1 {
            let w = &self.twiddles[block];
            halves(x, |half, x| self.dit(x, 2 * block + half));
            butterflies(x, |x, y, difference| {
                difference.set_difference(x, y);
                x.add(y);
                y.set_product(difference, w);
            });
        }
    }
}

fn words(value: Fr) -> Words {
    scalar(value).0
}

/// Applies `butterfly` across the halves of `x`. Its third argument is scratch.
fn butterflies(x: &mut [Words], butterfly: impl Fn(&mut Words, &mut Words, &mut Words) + Sync) {
    let (low, high) = x.split_at_mut(x.len() / 2);
    let run = |(low, high): (&mut [Words], &mut [Words])| {
        low.iter_mut().zip(high).for_each(|(x, y)| butterfly(x, y, &mut [0; 4]))
    };
    if low.len() < SERIAL {
        run((low, high));
    } else {
        low.par_chunks_mut(SERIAL).zip(high.par_chunks_mut(SERIAL)).for_each(run);
    }
}

fn halves(x: &mut [Words], work: impl Fn(usize, &mut [Words]) + Sync) {
    let (low, high) = x.split_at_mut(x.len() / 2);
    if low.len() < SERIAL {
        work(0, low);
        work(1, high);
    } else {
        rayon::join(|| work(0, low), || work(1, high));
    }
}
