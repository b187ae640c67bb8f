//! The NTTs and MSMs of a proof. They are the only part of the CPU's prover that a backend can
//! replace.

use blstrs::{G1Projective, G2Projective};
use proofbay_plugin_api::{Call, G1, G2, Result, Scalar, Witness};
use rayon::prelude::*;

use crate::{Domain, Ntt, Term, fr, msm, witness_sum};

/// A scalar in Montgomery form, as [`Field`](crate::Field) works on it.
pub type Words = [u64; 4];

/// The NTTs and MSMs for one key. Each method that gets a `call` fails if the call is cancelled.
pub trait Kernels: Sync {
    /// Whether [`Self::dif`] leaves its output in bit-reversed order, and not in natural order.
    fn is_bit_reversed(&self) -> bool;

    /// The NTT of values in natural order.
    fn dif(&self, values: &mut [Words], call: &Call<'_>) -> Result<()>;

    /// The same NTT, with its input in the order that [`Self::dif`] produces and its output in
    /// natural order.
    fn dit(&self, values: &mut [Words], call: &Call<'_>) -> Result<()>;

    /// The MSM over the H query, with a scalar for each point.
    fn quotient_sum(&self, scalars: Vec<Words>, call: &Call<'_>) -> Result<G1Projective>;

    /// Σ zᵢ·Pᵢ over the L or the A query. `position` gives the index of a variable's point in
    /// `points`, or `None` if the query has no point for the variable.
    fn witness_sum_g1(
        &self,
        points: &[G1],
        position: impl Fn(usize) -> Option<usize> + Sync,
        witness: &Witness<'_>,
        call: &Call<'_>,
    ) -> Result<G1Projective>;

    /// As [`Self::witness_sum_g1`], over the B query in G2.
    fn witness_sum_g2(
        &self,
        points: &[G2],
        position: impl Fn(usize) -> Option<usize> + Sync,
        witness: &Witness<'_>,
        call: &Call<'_>,
    ) -> Result<G2Projective>;
}

/// This crate's own NTT and MSM.
pub struct CpuKernels<'a> {
    h: &'a [G1],
    ntt: Ntt,
}

impl<'a> CpuKernels<'a> {
    /// The kernels for a key whose H query is `h` and whose domain has `domain_size` points.
    pub fn new(h: &'a [G1], domain_size: usize) -> Self {
        Self { h, ntt: Ntt::new(&Domain::new(domain_size)) }
    }
}

impl Kernels for CpuKernels<'_> {
    fn is_bit_reversed(&self) -> bool {
        true
    }

    fn dif(&self, values: &mut [Words], call: &Call<'_>) -> Result<()> {
        call.check_cancelled().map(|()| self.ntt.dif(values))
    }

    fn dit(&self, values: &mut [Words], call: &Call<'_>) -> Result<()> {
        call.check_cancelled().map(|()| self.ntt.dit(values))
    }

    fn quotient_sum(&self, scalars: Vec<Words>, call: &Call<'_>) -> Result<G1Projective> {
        // Under a derived key many scalars are zero, and are filtered out. If no scalar is zero the
        // filter is skipped, because collecting a filtered iterator costs an extra copy.
        let has_zeros = scalars.par_iter().any(|scalar| *scalar == [0; 4]);
        let scalars = scalars.into_par_iter().enumerate();
        let term = |(point, scalar)| Term::new(fr(Scalar(scalar)), point);
        let terms: Vec<_> = match has_zeros {
            true => scalars.filter(|(_, scalar)| *scalar != [0; 4]).map(term).collect(),
            false => scalars.map(term).collect(),
        };
        msm(self.h, &terms, call)
    }

    fn witness_sum_g1(
        &self,
        points: &[G1],
        position: impl Fn(usize) -> Option<usize> + Sync,
        witness: &Witness<'_>,
        call: &Call<'_>,
    ) -> Result<G1Projective> {
        witness_sum(points, position, witness, call)
    }

    fn witness_sum_g2(
        &self,
        points: &[G2],
        position: impl Fn(usize) -> Option<usize> + Sync,
        witness: &Witness<'_>,
        call: &Call<'_>,
    ) -> Result<G2Projective> {
        witness_sum(points, position, witness, call)
    }
}
