//! The quotient's coefficients, by the steps that [`Domain`] describes.

use ff::Field;
use proofbay_backend_common::{Domain, Fr, Term, bit_products};
use proofbay_plugin_api::{Call, Result};
use rayon::prelude::*;

/// Blocks up to this size fit a core's cache, and are not split among threads.
const SERIAL: usize = 1 << 12;

/// A domain with its tables.
pub(crate) struct Transforms {
    domain: Domain,
    twiddles: Vec<Fr>,
    /// g⁻ʲ at position p is `coset_high[p / SERIAL]` times `coset_low[p % SERIAL]`.
    coset_low: Vec<Fr>,
    coset_high: Vec<Fr>,
}

impl Transforms {
    pub(crate) fn new(size: usize) -> Self {
        let domain = Domain::new(size);
        let (low, high) = domain.coset_factors.split_at(size.min(SERIAL).ilog2() as usize);
        let [twiddles, coset_low, coset_high] =
            [&domain.twiddle_factors, low, high].map(|factors| bit_products(Fr::ONE, factors));
        Self { domain, twiddles, coset_low, coset_high }
    }

    /// The terms of the H MSM, from the rows of a, b and c.
    pub(crate) fn quotient(
        &self,
        [mut a, mut b, mut c]: [Vec<Fr>; 3],
        call: &Call<'_>,
    ) -> Result<Vec<Term>> {
        for x in [&mut a, &mut b] {
            call.check_cancelled()?;
            self.down(x, 0);
            x[0] *= self.domain.first_coset_factor;
            self.scale_by_coset(x, Fr::ONE);
            self.up(x, 0);
        }
        call.check_cancelled()?;
        a.par_iter_mut().zip(b).for_each(|(a, b)| *a *= b);
        self.down(&mut a, 0);
        self.scale_by_coset(&mut a, self.domain.product_weight);
        c[1..].reverse();
        self.down(&mut c, 0);
        a.par_iter_mut().zip(c).for_each(|(a, c)| *a -= c * self.domain.c_weight);
        // The quotient's degree is below n − 1.
        Ok((0..a.len() - 1)
            .into_par_iter()
            .map(|j| Term::new(a[self.domain.reverse(j)], j))
            .collect())
    }

    fn scale_by_coset(&self, x: &mut [Fr], scale: Fr) {
        x.par_chunks_mut(SERIAL).zip(&self.coset_high).for_each(|(x, high)| {
            let high = scale * high;
            x.iter_mut().zip(&self.coset_low).for_each(|(x, low)| *x *= high * low);
        });
    }

    /// Cooley and Tukey's butterflies on block number `block` of a stage, and on all within it.
    fn down(&self, x: &mut [Fr], block: usize) {
        if x.len() > 1 {
            let w = self.twiddles[block];
            butterflies(x, |x, y| {
                let product = *y * w;
                (*x, *y) = (*x + product, *x - product);
            });
            halves(x, |half, x| self.down(x, 2 * block + half));
        }
    }

    /// The transpose of [`Self::down`]: Gentleman and Sande's butterflies.
    fn up(&self, x: &mut [Fr], block: usize) {
        if x.len() > 1 {
            let w = self.twiddles[block];
            halves(x, |half, x| self.up(x, 2 * block + half));
            butterflies(x, |x, y| (*x, *y) = (*x + *y, (*x - *y) * w));
        }
    }
}

fn butterflies(x: &mut [Fr], butterfly: impl Fn(&mut Fr, &mut Fr) + Sync) {
    let (low, high) = x.split_at_mut(x.len() / 2);
    let run = |(low, high): (&mut [Fr], &mut [Fr])| {
        low.iter_mut().zip(high).for_each(|(x, y)| butterfly(x, y))
    };
    if low.len() < SERIAL {
        run((low, high));
    } else {
        low.par_chunks_mut(SERIAL).zip(high.par_chunks_mut(SERIAL)).for_each(run);
    }
}

fn halves(x: &mut [Fr], work: impl Fn(usize, &mut [Fr]) + Sync) {
    let (low, high) = x.split_at_mut(x.len() / 2);
    if low.len() < SERIAL {
        work(0, low);
        work(1, high);
    } else {
        rayon::join(|| work(0, low), || work(1, high));
    }
}
