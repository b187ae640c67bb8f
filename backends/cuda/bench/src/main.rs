//! Times the CUDA backend's MSM and NTT against sppark's, on random data that is already on the card.
//!
//! Usage: `proofbay-kernel-bench [BITS]... [KEY=VALUE]... [alone]`. BITS is the base-2 logarithm of a size,
//! by default each from 16 to 27. KEY=VALUE sets an option of the backend, and `alone` leaves sppark out.
//! Every result is checked on the CPU. The first repeat is a warm-up, and its time is not counted.

use std::error::Error;
use std::time::Duration;

use blstrs::G1Projective;
use ff::{Field, PrimeField};
use group::Group;
use proofbay_backend_common::{Domain, Fr, fr, scalar};
use proofbay_cuda::bench::Card;
use proofbay_plugin_api::{G1, Scalar};
use rayon::prelude::*;
use sppark as _;

const REPEATS: usize = 4;

unsafe extern "C" {
    fn peer_msm(
        sum: &mut G1Projective,
        points: *const G1,
        scalars: *const Scalar,
        count: usize,
        ms: *mut f64,
        repeats: usize,
    ) -> bool;
    fn peer_ntt(values: *mut Scalar, bits: u32, ms: *mut f64, repeats: usize) -> bool;
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let options: Vec<_> =
        arguments.iter().filter_map(|argument| argument.split_once('=')).collect();
    let mut sizes: Vec<u32> =
        arguments.iter().filter_map(|argument| argument.parse().ok()).collect();
    if sizes.is_empty() {
        sizes.extend(16..=27);
    }
    let card = Card::open(&options)?;
    let with_peer = !arguments.iter().any(|argument| argument == "alone");

    // The points' logarithms are known only so that the sums can be checked.
    let largest = 1 << sizes.iter().max().unwrap_or(&0);
    let random = || {
        (0..largest)
            .into_par_iter()
            .map_init(rand::thread_rng, |rng, _| scalar(Fr::random(rng)))
            .collect::<Vec<_>>()
    };
    let logarithms = random();
    let scalars = random();
    let mut points = vec![G1::default(); largest];
    card.multiply(&logarithms, &mut points)?;

    println!("size  {:>10}{:>10}{:>10}{:>10}   (median ms)", "MSM", "sppark", "NTT", "sppark");
    for bits in sizes {
        let domain = Domain::new(1 << bits);
        let count = 1 << bits;
        let points = &points[..count];
        let scalars = &scalars[..count];
        let terms = (0..count).into_par_iter().map(|i| fr(logarithms[i]) * fr(scalars[i]));
        let expected = G1Projective::generator() * terms.sum::<Fr>();
        let (sums, msm): (Vec<_>, Vec<_>) = card.msm(points, scalars, REPEATS)?.into_iter().unzip();
        check(sums.iter().all(|found| *found == expected), "our MSM")?;

        let place = rand::random::<usize>() % count;
        let mut values = scalars.to_vec();
        let value = evaluate(
            scalars,
            Fr::ROOT_OF_UNITY.pow_vartime([(domain.reverse(place) as u64) << (Fr::S - bits)]),
        );
        let ntt = card.ntt(&mut values, REPEATS)?;
        check(fr(values[place]) == value, "our NTT")?;

        let [mut peer_msm_ms, mut peer_ntt_ms] = [[f64::NAN; REPEATS]; 2];
        if with_peer {
            let mut sum = G1Projective::identity();
            let mut theirs = scalars.to_vec();
            // SAFETY: the slices have `count` = 2^`bits` elements, each array of times has `REPEATS`, and
            // sppark lays out points and scalars as blst does.
            let worked = unsafe {
                peer_msm(
                    &mut sum,
                    points.as_ptr(),
                    scalars.as_ptr(),
                    count,
                    peer_msm_ms.as_mut_ptr(),
                    REPEATS,
                ) && peer_ntt(theirs.as_mut_ptr(), bits, peer_ntt_ms.as_mut_ptr(), REPEATS)
            };
            check(worked && sum == expected && theirs == values, "sppark's result")?;
        }
        let milliseconds =
            |times: Vec<Duration>| times.iter().map(|time| time.as_secs_f64() * 1e3).collect();
        let columns =
            [milliseconds(msm), peer_msm_ms.to_vec(), milliseconds(ntt), peer_ntt_ms.to_vec()].map(
                |mut times: Vec<f64>| {
                    times[1..].sort_by(f64::total_cmp);
                    format!("{:>10.2}", times[REPEATS / 2])
                },
            );
        println!("2^{bits:<4}{}", columns.concat());
    }
    Ok(())
}

fn check(holds: bool, what: &str) -> Result<(), String> {
    holds.then_some(()).ok_or(format!("{what} is wrong"))
}

/// The polynomial with these coefficients, at `x`.
fn evaluate(coefficients: &[Scalar], x: Fr) -> Fr {
    const PART: usize = 1 << 16;
    let part = |(index, part): (usize, &[Scalar])| {
        part.iter().rfold(Fr::ZERO, |sum, &coefficient| sum * x + fr(coefficient))
            * x.pow_vartime([(index * PART) as u64])
    };
    coefficients.par_chunks(PART).enumerate().map(part).sum()
}
