//! The terms of an MSM whose sum is known, and a search for the smallest size at which a kernel is wrong.

use std::ops::RangeInclusive;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, bail};
use bytemuck::cast_slice;
use ff::Field;
use proofbay_backend_common::scalar;
use proofbay_c_abi::Kernels;
use proofbay_groth16::Fr;
use proofbay_plugin_api::abi::{MsmKernel, MsmRun};
use proofbay_plugin_api::{Call, ErrorClass, G1, Priority};
use proofbay_runtime::OpenDevice;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::difference::difference;
use crate::oracle::{Generated, Query, multiple};
use crate::{KeyPoints, Values, inputs};

pub(crate) struct Terms<P> {
    pub(crate) points: Vec<P>,
    scalars: Vec<Fr>,
    /// The same scalars as plain integers, the form that a kernel accepts.
    pub(crate) integers: Vec<[u64; 4]>,
    query: Query,
}

/// Which sizes [`check_each_size`] tries: 1 to 20, and then 2ᵖ − 1, 2ᵖ and 2ᵖ + 1 for each p in `powers`.
pub(crate) struct Sizes {
    pub(crate) powers: RangeInclusive<u32>,
    /// At sizes above 2 to this power, only distinct points and random scalars are tried.
    pub(crate) thorough_power: u32,
}

pub(crate) fn sample(values: Values, count: usize, seed: u64) -> Vec<Fr> {
    let mut samples = vec![Fr::ZERO; count];
    samples.par_chunks_mut(1 << 12).enumerate().for_each(|(chunk, samples)| {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed.wrapping_add(chunk as u64));
        samples.fill_with(|| values.sample(rng));
    });
    samples
}

impl<P: Generated> Terms<P> {
    pub(crate) fn new(sort: KeyPoints, scalars: Vec<Fr>, seed: u64) -> Self {
        let query = Query::new(scalars.len(), sort, &mut ChaCha8Rng::seed_from_u64(seed));
        let mut points = vec![P::zeroed(); scalars.len()];
        query.fill(&mut points);
        let integers = scalars.par_iter().copied().map(Kernels::integer).collect();
        Self { points, scalars, integers, query }
    }

    /// Overwrites the points with different ones, at the same addresses.
    pub(crate) fn replace_points(&mut self, seed: u64) {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        self.query = Query::new(self.points.len(), KeyPoints::Distinct, rng);
        self.query.fill(&mut self.points);
    }

    /// Fails unless each result of `sums` is the sum of the first `size` terms.
    pub(crate) fn check(&self, size: usize, sums: impl FnOnce() -> Result<Vec<P>>) -> Result<()> {
        inputs::save([
            ("bases", cast_slice(&self.points[..size])),
            ("scalars", cast_slice(&self.integers[..size])),
        ])?;
        let terms = self.scalars[..size].par_iter().enumerate();
        let expected = multiple(terms.map(|(i, scalar)| self.query.logarithm(i) * scalar).sum());
        match sums()?.iter().find_map(|sum| difference("sum", &expected, sum)) {
            Some(values) => bail!("the sum is wrong{values}"),
            None => Ok(()),
        }
    }
}

impl Terms<G1> {
    /// Runs a base's own MSM, or a library's replacement for it, `repeats` times on the first `size`
    /// terms. The list of runs is empty if the replacement declines.
    pub(crate) fn run_on_card(
        &self,
        device: &OpenDevice,
        kernel: MsmKernel,
        size: usize,
        repeats: usize,
        call: &Call<'_>,
    ) -> Result<Vec<MsmRun>> {
        let scalars: Vec<_> = self.scalars[..size].par_iter().copied().map(scalar).collect();
        match device.run_msm(kernel, (&self.points[..size], &scalars), repeats, call) {
            Err(error) if error.class == ErrorClass::UNSUPPORTED => Ok(Vec::new()),
            runs => Ok(runs?),
        }
    }
}

/// Checks a kernel at each size, with several kinds of points and scalars. `sums(terms, size)` runs the
/// kernel any number of times on the first `size` terms, and returns every result.
pub(crate) fn check_each_size<P: Generated>(
    Sizes { powers, thorough_power }: Sizes,
    seed: u64,
    sums: impl Fn(&Terms<P>, usize) -> Result<Vec<P>>,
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
        let last = if number == 0 { *powers.end() } else { thorough_power.min(*powers.end()) };
        let terms = Terms::new(sort, sample(values, (1 << last) + 1, seed), seed);
        let around = |power: u32| [(1usize << power) - 1, 1 << power, (1 << power) + 1];
        let sizes = (1..=20).chain((*powers.start()..=last).flat_map(around));
        if let Some((size, error)) =
            first_failure(sizes, |size| terms.check(size, || sums(&terms, size)))
        {
            bail!(
                "the smallest failing size is {size}, with {sort:?} points and {values:?} scalars: {error:#}"
            );
        }
    }
    Ok(())
}

/// Tries rising `sizes` until one fails, and then bisects for a failing size just above one that passes.
pub(crate) fn first_failure(
    sizes: impl IntoIterator<Item = usize>,
    check: impl Fn(usize) -> Result<()>,
) -> Option<(usize, anyhow::Error)> {
    let mut good = 0;
    let (mut bad, mut error) = sizes.into_iter().find_map(|size| match check(size) {
        Ok(()) => {
            good = size;
            None
        }
        Err(error) => Some((size, error)),
    })?;
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        match check(middle) {
            Ok(()) => good = middle,
            Err(failure) => (bad, error) = (middle, failure),
        }
    }
    // The failing size runs last, so that its inputs are the ones that are saved.
    Some((bad, check(bad).err().unwrap_or(error)))
}

/// Random terms on which to time a base's MSM and its replacement.
pub struct MsmBenchmark(Terms<G1>);

impl MsmBenchmark {
    /// Makes terms for MSMs of any size up to `count`.
    pub fn new(count: usize) -> Self {
        Self(Terms::new(KeyPoints::Distinct, sample(Values::Dense, count, 0), 0))
    }

    /// Runs a kernel `repeats` times, and checks each sum. The list of runs is empty if a replacement
    /// declines.
    pub fn run(
        &self,
        device: &OpenDevice,
        kernel: MsmKernel,
        size: usize,
        repeats: usize,
    ) -> Result<Vec<MsmRun>> {
        let never = AtomicBool::new(false);
        let call = Call::new(Priority::NORMAL, &never, &|_| ());
        let checked = self.0.run_on_card(device, kernel, size, repeats, &call).and_then(|runs| {
            self.0.check(size, || Ok(runs.iter().map(|run| run.sum).collect())).map(|()| runs)
        });
        checked.with_context(|| format!("at {size} terms"))
    }
}
