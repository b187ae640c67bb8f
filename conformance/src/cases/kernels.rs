//! Cases for the kernels of a C library that has only those, each by itself.

use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, bail};
use ff::Field;
use proofbay_backend_common::{fr, scalar};
use proofbay_c_abi::Kernels;
use proofbay_groth16::Fr;
use proofbay_plugin_api::{Call, G1, G2, Loading, Priority, Scalar};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::{Case, Subject, Unclaimed};
use crate::oracle::{Generated, Lagrange, Query, multiple};
use crate::{KeyPoints, Values};

/// Above 2 to this power, only distinct points and random values are tried.
const THOROUGH_BITS: u32 = 13;

/// Sizes go up to 2 to the power of `bits` in G1, and to an eighth of that in G2.
pub(super) fn cases(bits: u32) -> Vec<Case> {
    let case = |name: &'static str, check: fn(&Kernels, &Call<'_>, u32, u64) -> Result<()>| {
        Case::new(format!("kernel::{name}"), move |subject: &Subject| {
            let device = subject.open()?;
            let kernels = device.kernels().filter(|kernels| kernels.has(name)).ok_or(Unclaimed)?;
            let never = AtomicBool::new(false);
            check(kernels, &Call::new(Priority::NORMAL, &never, &|_| ()), bits, subject.seed)
                .context(name)
        })
    };
    vec![
        case("msm_g1", |kernels, call, bits, seed| {
            msm::<G1>(bits, seed, |points, scalars| {
                Ok(vec![kernels.lend(points).msm(scalars, call)?])
            })
        }),
        case("msm_g2", |kernels, call, bits, seed| {
            msm::<G2>(bits - 3, seed, |points, scalars| {
                Ok(vec![kernels.msm_g2(points, scalars, call)?])
            })
        }),
        case("keep_g1", |kernels, call, bits, seed| {
            msm::<G1>(bits, seed, |points, scalars| {
                let mut loading = Loading::default();
                let [first, last] = [points[0].x, points[points.len() - 1].x];
                let all = points.iter().fold(0, |all: u64, point| all.rotate_left(1) ^ point.y[0]);
                loading.digest = bytemuck::cast([first[0], last[0], all, points.len() as u64]);
                let kept = kernels.keep(points, &loading)?;
                Ok(vec![kept.msm(scalars, call)?, kept.msm(scalars, call)?])
            })
        }),
        case("ntt", ntt),
    ]
}

fn sample(values: Values, count: usize, seed: u64) -> Vec<Fr> {
    let mut samples = vec![Fr::ZERO; count];
    samples.par_chunks_mut(1 << 12).enumerate().for_each(|(chunk, samples)| {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed.wrapping_add(chunk as u64));
        samples.fill_with(|| values.sample(rng));
    });
    samples
}

/// `sums` gives the results of one or more MSMs.
fn msm<P: Generated>(
    bits: u32,
    seed: u64,
    sums: impl Fn(&[P], &[[u64; 4]]) -> Result<Vec<P>>,
) -> Result<()> {
    let inputs = [
        (KeyPoints::Distinct, Values::Dense),
        (KeyPoints::Distinct, Values::Edges),
        (KeyPoints::Distinct, Values::Zeros),
        (KeyPoints::Distinct, Values::Mixed),
        (KeyPoints::Repeated, Values::Dense),
        (KeyPoints::Opposite, Values::Equal),
    ];
    for (number, (sort, values)) in inputs.into_iter().enumerate() {
        let bits = if number == 0 { bits } else { bits.min(THOROUGH_BITS) };
        let largest = (1 << bits) + 1;
        let query = Query::new(largest, sort, &mut ChaCha8Rng::seed_from_u64(seed));
        let mut points = vec![P::zeroed(); largest];
        query.fill(&mut points);
        let scalars = sample(values, largest, seed);
        let integers: Vec<_> = scalars.par_iter().copied().map(Kernels::integer).collect();
        let check = |size: usize| {
            let logarithm = scalars[..size]
                .par_iter()
                .enumerate()
                .map(|(i, scalar)| query.logarithm(i) * scalar)
                .sum();
            let is_right = sums(&points[..size], &integers[..size])?
                .iter()
                .all(|sum| *sum == multiple(logarithm));
            is_right.then_some(()).context("the sum is wrong")
        };
        let around_powers =
            (5..=bits).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]);
        let mut good = 0;
        for size in (1..=20).chain(around_powers) {
            if let Err(error) = check(size) {
                let (size, error) = bisect(good, size, error, check);
                bail!(
                    "the smallest failing size is {size}, with {sort:?} points and {values:?} scalars: {error:#}"
                );
            }
            good = size;
        }
    }
    Ok(())
}

/// A size that fails just after one that works.
fn bisect(
    mut good: usize,
    mut bad: usize,
    mut error: anyhow::Error,
    check: impl Fn(usize) -> Result<()>,
) -> (usize, anyhow::Error) {
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        match check(middle) {
            Ok(()) => good = middle,
            Err(failure) => (bad, error) = (middle, failure),
        }
    }
    (bad, error)
}

/// The input is a polynomial's coefficients, and the output its values. The two must agree at a random point.
fn ntt(kernels: &Kernels, call: &Call<'_>, bits: u32, seed: u64) -> Result<()> {
    // Its Montgomery form is r − 1, which makes the most carries.
    let largest = -fr(Scalar([1, 0, 0, 0]));
    for bits in 1..=bits {
        let at_point = Lagrange::new(1 << bits, Fr::random(ChaCha8Rng::seed_from_u64(!seed)));
        let mut inputs = vec![sample(Values::Dense, 1 << bits, seed)];
        if bits <= THOROUGH_BITS {
            inputs.extend([sample(Values::Bits, 1 << bits, seed), vec![largest; 1 << bits]]);
        }
        for input in inputs {
            let mut output: Vec<_> = input.par_iter().copied().map(scalar).collect();
            let failing = || format!("the smallest failing size is 2^{bits}");
            kernels.ntt(&mut output, call).with_context(failing)?;
            if at_point.of_values(|j| fr(output[j])) != at_point.of_coefficients(|k| input[k]) {
                bail!("{}: the transform is wrong", failing());
            }
        }
    }
    Ok(())
}
