//! The host's share of a proof, around a library's kernels.

use std::sync::OnceLock;

use bytemuck::{cast_slice_mut, cast_vec};
use ff::{Field, PrimeField};
use proofbay_backend_common::{
    Curve, Fr, Ntt, assemble, bucket_bytes, evaluate, evaluate_from, fr, position_in_l, scalar,
    sum_of_ones, wide_values,
};
use proofbay_plugin_api::{
    Call, Circuit, Footprint, G2, Key, Loading, Matrix, Proof, Result, Scalar, VariableSet, Witness,
};
use rayon::prelude::*;

use crate::Kernels;
use crate::kernels::Bases;
use crate::raw::Integer;

/// The scalars of one task.
const CHUNK: usize = 1 << 14;

pub(crate) struct KernelKey<'a> {
    kernels: &'a Kernels,
    key: Key<'a>,
    /// Set for a derived key.
    in_l: Option<VariableSet<'a>>,
    h: Bases<'a>,
    twiddles: OnceLock<Ntt>,
}

impl<'a> KernelKey<'a> {
    pub(crate) fn footprint(kernels: &Kernels, circuit: &Circuit<'_>) -> Result<Footprint> {
        let count = circuit.domain_size().max(circuit.variables as usize);
        let mut footprint = kernels.footprint(count)?;
        // At most four columns and the twiddles, or an MSM's scalars with an eighth of its points in
        // G2, as they are collected.
        footprint.host_bytes += (count * (3 * size_of::<Scalar>() + size_of::<G2>() / 4)) as u64;
        if !(kernels.has("msm_g1") && kernels.has("msm_g2")) {
            footprint.host_bytes += bucket_bytes(count, kernels.pool.current_num_threads()) as u64;
        }
        Ok(footprint)
    }

    pub(crate) fn load(
        kernels: &'a Kernels,
        key: Key<'a>,
        in_l: Option<VariableSet<'a>>,
        loading: &Loading<'_>,
    ) -> Result<Self> {
        let h = kernels.keep(key.points.h.as_slice(), loading)?;
        Ok(Self { kernels, key, in_l, h, twiddles: OnceLock::new() })
    }

    pub(crate) fn prove(&self, witness: &Witness<'_>, call: &Call<'_>) -> Result<Proof> {
        let Self { kernels, key: Key { circuit, points, .. }, in_l, .. } = self;
        let product = |matrix| cast_vec(evaluate(circuit, matrix, witness));
        let g1 = |points: &_, scalars: &_| kernels.lend(points).msm(scalars, call);
        let g2 = |points: &_, scalars: &_| kernels.msm_g2(points, scalars, call);
        let in_l = |i| position_in_l(circuit, in_l.as_ref(), i);
        kernels.pool.install(|| {
            let mut scalars = if self.in_l.is_some() {
                let a = || cast_vec(evaluate_from(1, circuit, Matrix::A, witness));
                let rows = call.phase("matrices", || Ok([a(), product(Matrix::B)]))?;
                call.phase("ntt", || self.derived_scalars(rows, call))?
            } else {
                let rows = call.phase("matrices", || Ok(Matrix::ALL.map(product)))?;
                call.phase("ntt", || self.quotient(rows, call))?
            };
            let h = call.phase("msm_h", move || {
                let integers = cast_slice_mut(&mut scalars[..points.h.len()]);
                integers.par_iter_mut().for_each(|x| *x = Kernels::integer(fr(Scalar(*x))));
                self.h.msm(integers, call)
            })?;
            let l = call.phase("msm_l", || witness_sum(&points.l, in_l, witness, call, g1))?;
            let in_a = |i| circuit.in_a.position(i);
            let a = call.phase("msm_a", || witness_sum(&points.a, in_a, witness, call, g1))?;
            let in_b = |i| circuit.in_b.position(i);
            let b = call.phase("msm_b", || witness_sum(&points.b, in_b, witness, call, g2))?;
            Ok(assemble(points, a, b, l + h.to_affine()))
        })
    }

    /// The coefficients of h. With q = a·b mod (Xⁿ − gⁿ), which a coset gives, h = (q − c)/(gⁿ − 1).
    fn quotient(
        &self,
        [mut a, mut b, mut c]: [Vec<Scalar>; 3],
        call: &Call<'_>,
    ) -> Result<Vec<Scalar>> {
        let g = Fr::MULTIPLICATIVE_GENERATOR;
        for x in [&mut a, &mut b] {
            self.interpolate(x, Fr::ONE, g, call)?;
            self.kernels.ntt(x, &self.twiddles, call)?;
        }
        combine(&mut a, b, |a, b| a * b);
        let weight = inverse(g.pow_vartime([a.len() as u64]) - Fr::ONE);
        self.interpolate(&mut a, weight, inverse(g), call)?;
        self.interpolate(&mut c, weight, Fr::ONE, call)?;
        combine(&mut a, c, |q, c| q - c);
        Ok(a)
    }

    /// a∘D(b) + b∘D(a), as [`DerivedKey`](proofbay_plugin_api::DerivedKey) defines them.
    fn derived_scalars(&self, [a, b]: [Vec<Scalar>; 2], call: &Call<'_>) -> Result<Vec<Scalar>> {
        let derivative = |x: &[Scalar]| {
            // One thread would take seconds to fault a large copy's pages in.
            let mut x: Vec<_> = x.par_iter().copied().collect();
            self.interpolate(&mut x, Fr::ONE, Fr::ONE, call)?;
            x.par_iter_mut()
                .enumerate()
                .for_each(|(j, x)| *x = scalar(fr(*x) * Fr::from(j as u64)));
            self.kernels.ntt(&mut x, &self.twiddles, call).map(|()| x)
        };
        let (mut first, mut second) = (derivative(&b)?, derivative(&a)?);
        combine(&mut first, a, |derivative, a| derivative * a);
        combine(&mut second, b, |derivative, b| derivative * b);
        combine(&mut first, second, |first, second| first + second);
        Ok(first)
    }

    /// The inverse NTT, which is the NTT with its index negated, over n. Coefficient j is then
    /// multiplied by `weight`·`ratio`ʲ.
    fn interpolate(&self, x: &mut [Scalar], weight: Fr, ratio: Fr, call: &Call<'_>) -> Result<()> {
        self.kernels.ntt(x, &self.twiddles, call)?;
        let middle = x.len().div_ceil(2);
        let (low, high) = x.split_at_mut(middle);
        let pairs = low[1..].par_iter_mut().zip(high.par_iter_mut().rev());
        pairs.for_each(|(low, high)| std::mem::swap(low, high));
        let weight = weight * inverse(Fr::from(x.len() as u64));
        x.par_chunks_mut(CHUNK).enumerate().for_each(|(chunk, x)| {
            let mut factor = weight * ratio.pow_vartime([(chunk * CHUNK) as u64]);
            for x in x {
                *x = scalar(fr(*x) * factor);
                factor *= ratio;
            }
        });
        Ok(())
    }
}

/// The packed ones are added here. The wide values go to `msm`: with their points gathered if they are
/// few, and else among zeros.
fn witness_sum<P: Curve>(
    points: &[P],
    position: impl Fn(usize) -> Option<usize> + Sync,
    witness: &Witness<'_>,
    call: &Call<'_>,
    msm: impl FnOnce(&[P], &[Integer]) -> Result<P>,
) -> Result<P::Group> {
    let ones = sum_of_ones(points, &position, witness, call)?;
    let terms = || {
        wide_values(&position, witness).map(|(point, value)| (point, Kernels::integer(fr(value))))
    };
    let wide = if wide_values(&position, witness).count() <= points.len() / 8 {
        let (points, scalars): (Vec<_>, Vec<_>) =
            terms().map(|(point, value)| (points[point], value)).unzip();
        msm(&points, &scalars)?
    } else {
        let mut scalars = vec![[0; 4]; points.len()];
        let terms = terms().collect_vec_list();
        terms.into_iter().flatten().for_each(|(point, value)| scalars[point] = value);
        msm(points, &scalars)?
    };
    Ok(ones + wide.to_affine())
}

fn combine(x: &mut [Scalar], y: Vec<Scalar>, operation: impl Fn(Fr, Fr) -> Fr + Sync) {
    x.par_iter_mut().zip(y).for_each(|(x, y)| *x = scalar(operation(fr(*x), fr(y))));
}

fn inverse(x: Fr) -> Fr {
    x.invert().expect("no constant of a domain is zero")
}
