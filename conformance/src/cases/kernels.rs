//! Cases for the kernels of a C library that works on host pointers, each kernel by itself.

use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, bail};
use bytemuck::{cast_slice, cast_slice_mut};
use ff::Field;
use proofbay_backend_common::{Domain, Ntt, fr, is_reduced, scalar};
use proofbay_c_abi::Kernels;
use proofbay_groth16::Fr;
use proofbay_plugin_api::{Call, G1, G2, Loading, Priority, Scalar};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::{Case, Subject, Unclaimed};
use crate::difference::difference;
use crate::oracle::{Generated, Lagrange};
use crate::terms::{Sizes, Terms, check_each_size, first_failure, sample};
use crate::{KeyPoints, Values, inputs};

/// At sizes above 2 to this power, only distinct points and random values are tried.
const THOROUGH_BITS: u32 = 13;
/// The numbers of terms in the long MSMs, in G1 and in G2. Both are primes, so a kernel that works in
/// chunks of any smaller size is left with a partial last chunk.
const LONG_G1: usize = (1 << 22) + 15;
const LONG_G2: usize = (1 << 21) + 17;

/// A case named `kernel::NAME`, for a library that has one of these `functions`.
fn case(
    name: &'static str,
    functions: &'static [&str],
    check: impl Fn(&Kernels, &Call<'_>, u64) -> Result<()> + Send + Sync + 'static,
) -> Case {
    Case::new(format!("kernel::{name}"), move |subject: &Subject| {
        let device = subject.open()?;
        let has_one = |kernels: &&Kernels| functions.iter().any(|function| kernels.has(function));
        let kernels = device.kernels().filter(has_one).ok_or(Unclaimed)?;
        let never = AtomicBool::new(false);
        check(kernels, &Call::new(Priority::NORMAL, &never, &|_| ()), subject.seed).context(name)
    })
}

/// The kernel cases, with sizes up to 2 to the power of `bits`. MSMs in G2 go up to an eighth of that
/// size.
pub(super) fn cases(bits: u32) -> Vec<Case> {
    let up_to = |bits| Sizes { powers: 5..=bits, thorough_power: THOROUGH_BITS };
    vec![
        case("msm_g1", &["msm_g1"], move |kernels, call, seed| {
            check_each_size(up_to(bits), seed, |terms, size| lent_g1(kernels, call, terms, size))
        }),
        case("msm_g2", &["msm_g2"], move |kernels, call, seed| {
            check_each_size(up_to(bits - 3), seed, |terms, size| {
                lent_g2(kernels, call, terms, size)
            })
        }),
        case("keep_g1", &["keep_g1"], move |kernels, call, seed| {
            check_each_size(up_to(bits), seed, |terms, size| kept_g1(kernels, call, terms, size))
        }),
        case("ntt", &["ntt"], move |kernels, call, seed| ntt(kernels, call, bits, seed)),
    ]
}

pub(super) fn cases_of_list_4() -> Vec<Case> {
    vec![
        case("long_msm_g1", &["msm_g1"], |kernels, call, seed| {
            let terms = long_terms(LONG_G1, seed);
            check_long(&terms, |size| lent_g1(kernels, call, &terms, size))?;
            let kept = || check_long(&terms, |size| kept_g1(kernels, call, &terms, size));
            if kernels.has("keep_g1") { kept().context("with kept bases") } else { Ok(()) }
        }),
        case("long_msm_g2", &["msm_g2"], |kernels, call, seed| {
            let terms = long_terms(LONG_G2, seed);
            check_long(&terms, |size| lent_g2(kernels, call, &terms, size))
        }),
        case("reused_addresses", &["msm_g1", "msm_g2"], |kernels, call, seed| {
            reused_address(seed, |terms, size| kept_g1(kernels, call, terms, size))
                .context("after drop_g1, and keep_g1 of other bases at the same address")?;
            reused_address(seed, |terms, size| lent_g1(kernels, call, terms, size))
                .context("in msm_g1, with other bases at the same address")?;
            reused_address(seed, |terms, size| lent_g2(kernels, call, terms, size))
                .context("in msm_g2, with other bases at the same address")
        }),
        case("reduced_ntt", &["ntt"], reduced_ntt),
    ]
}

fn lent_g1(kernels: &Kernels, call: &Call<'_>, terms: &Terms<G1>, size: usize) -> Result<Vec<G1>> {
    Ok(vec![kernels.lend(&terms.points[..size]).msm(&terms.integers[..size], call)?])
}

fn lent_g2(kernels: &Kernels, call: &Call<'_>, terms: &Terms<G2>, size: usize) -> Result<Vec<G2>> {
    Ok(vec![kernels.msm_g2(&terms.points[..size], &terms.integers[..size], call)?])
}

/// Offers the bases to the library's `keep_g1`, runs two MSMs over them, and then has the library drop
/// them.
fn kept_g1(kernels: &Kernels, call: &Call<'_>, terms: &Terms<G1>, size: usize) -> Result<Vec<G1>> {
    let points = &terms.points[..size];
    let mut loading = Loading::default();
    let all = points.iter().fold(0, |all: u64, point| all.rotate_left(1) ^ point.y[0]);
    loading.digest = bytemuck::cast([points[0].x[0], points[size - 1].x[0], all, size as u64]);
    let kept = kernels.keep(points, &loading)?;
    (0..2).map(|_| Ok(kept.msm(&terms.integers[..size], call)?)).collect()
}

/// Makes the terms of a long MSM. Most scalars are zero, so that a slow kernel finishes in time. The
/// non-zero scalars are the first and last 64, those on both sides of each multiple of 1,024 (where a
/// chunk is likely to end), and every 61st in between.
fn long_terms<P: Generated>(count: usize, seed: u64) -> Terms<P> {
    let mut scalars = sample(Values::Dense, count, seed);
    let is_kept =
        |i: usize| i.is_multiple_of(61) || (i + 1) % 1024 < 2 || !(64..count - 64).contains(&i);
    scalars
        .iter_mut()
        .enumerate()
        .filter(|(i, _)| !is_kept(*i))
        .for_each(|(_, scalar)| *scalar = Fr::ZERO);
    Terms::new(KeyPoints::Distinct, scalars, seed)
}

fn check_long<P: Generated>(
    terms: &Terms<P>,
    sums: impl Fn(usize) -> Result<Vec<P>>,
) -> Result<()> {
    match first_failure([terms.points.len()], |size| terms.check(size, || sums(size))) {
        Some((size, error)) => bail!("it fails at the size {size}, and not at one less: {error:#}"),
        None => Ok(()),
    }
}

fn reused_address<P: Generated>(
    seed: u64,
    sums: impl Fn(&Terms<P>, usize) -> Result<Vec<P>>,
) -> Result<()> {
    [100, 5000].into_iter().try_for_each(|size| {
        let mut terms = Terms::new(KeyPoints::Distinct, sample(Values::Dense, size, seed), seed);
        terms.check(size, || sums(&terms, size))?;
        terms.replace_points(!seed);
        terms.check(size, || sums(&terms, size))
    })
}

/// The scalar whose Montgomery form is r − 1, which causes the most carries.
fn largest_scalar() -> Fr {
    -fr(Scalar([1, 0, 0, 0]))
}

fn transform(kernels: &Kernels, call: &Call<'_>, input: &[Fr]) -> Result<Vec<Scalar>> {
    let mut values: Vec<_> = input.par_iter().copied().map(scalar).collect();
    inputs::save([("values", cast_slice(&values))])?;
    kernels.ntt(&mut values, call)?;
    Ok(values)
}

/// Checks the NTT at each size. Its input is a polynomial's coefficients, and its output is that
/// polynomial's values on the domain. So both must give the same value at a random point.
fn ntt(kernels: &Kernels, call: &Call<'_>, bits: u32, seed: u64) -> Result<()> {
    for bits in 1..=bits {
        let at_point = Lagrange::new(1 << bits, Fr::random(ChaCha8Rng::seed_from_u64(!seed)));
        let mut inputs = vec![sample(Values::Dense, 1 << bits, seed)];
        if bits <= THOROUGH_BITS {
            inputs
                .extend([sample(Values::Bits, 1 << bits, seed), vec![largest_scalar(); 1 << bits]]);
        }
        for input in inputs {
            let failing = || format!("the smallest failing size is 2^{bits}");
            let output = transform(kernels, call, &input).with_context(failing)?;
            if at_point.of_values(|j| fr(output[j])) != at_point.of_coefficients(|k| input[k]) {
                bail!(
                    "{}: the transform is wrong{}",
                    failing(),
                    first_wrong_value(&input, &output)
                );
            }
        }
    }
    Ok(())
}

/// Describes the first value of `output` that differs from the host's own NTT. This runs only to explain
/// a failure.
fn first_wrong_value(input: &[Fr], output: &[Scalar]) -> String {
    let domain = Domain::new(input.len());
    let mut expected: Vec<_> = input.par_iter().copied().map(scalar).collect();
    Ntt::new(&domain).dif(cast_slice_mut(&mut expected));
    let at =
        |j: usize| difference(&format!("values[{j}]"), &expected[domain.reverse(j)], &output[j]);
    (0..output.len()).find_map(at).unwrap_or_default()
}

/// Every output of the NTT must be fully reduced. Equal inputs test this well: all outputs but the first
/// are then zero, and a lazy reduction leaves r in place of a zero.
fn reduced_ntt(kernels: &Kernels, call: &Call<'_>, seed: u64) -> Result<()> {
    for bits in 1..=16 {
        let random = sample(Values::Dense, 1 << bits, seed);
        for input in [vec![random[0]; 1 << bits], vec![largest_scalar(); 1 << bits], random] {
            let output = transform(kernels, call, &input)?;
            if let Some(j) = output.iter().position(|value| !is_reduced(&value.0)) {
                let values = first_wrong_value(&input, &output);
                bail!(
                    "at the size 2^{bits}, values[{j}] is not fully reduced; each must be below r{values}"
                );
            }
        }
    }
    Ok(())
}
