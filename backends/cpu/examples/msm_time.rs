//! Times proofbay's MSM in G1 and blst's Pippenger MSM, and checks that their results agree.
//!
//! Usage: msm_time [LARGEST_LOG_SIZE]

use std::sync::atomic::AtomicBool;
use std::time::Instant;

use blstrs::G1Projective;
use ff::{Field, PrimeField};
use group::Group;
use proofbay_backend_common::{Accumulators, Curve, Fr, Term, msm};
use proofbay_lanes::Arithmetic;
use proofbay_plugin_api::{Call, G1, Priority};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

fn main() {
    let largest = std::env::args().nth(1).map_or(22, |bits| bits.parse().expect("give a number"));
    let rng = &mut ChaCha8Rng::seed_from_u64(0);
    let mut points = vec![G1::from_group(G1Projective::random(&mut *rng))];
    for bits in 1..=largest {
        let shift = G1::from_group(G1Projective::random(&mut *rng));
        let mut shifted = Accumulators::new(points.len());
        for (i, point) in points.iter().enumerate() {
            [point, &shift].into_iter().for_each(|point| shifted.add(i, point, false));
        }
        points.extend(shifted.finish());
        if bits >= 16 && bits % 2 == 0 {
            let scalars = Vec::from_iter(points.iter().map(|_| Fr::random(&mut *rng)));
            println!("2^{bits}: {}", compare(&points, &scalars));
        }
    }
}

fn compare(points: &[G1], scalars: &[Fr]) -> String {
    let theirs = Vec::from_iter(points.iter().map(|point| *point.to_affine().as_ref()));
    let bytes = Vec::from_iter(scalars.iter().flat_map(Fr::to_repr));
    let mut expected = G1Projective::identity();
    let start = Instant::now();
    *expected.as_mut() = blst::MultiPoint::mult(&theirs[..], &bytes, 255);
    let mut line = format!("blst on 1 thread {:.3} s", start.elapsed().as_secs_f64());

    let terms = Vec::from_iter(scalars.iter().zip(0..).map(|(&scalar, i)| Term::new(scalar, i)));
    let never = AtomicBool::new(false);
    for arithmetic in
        [Arithmetic::Portable, Arithmetic::Ifma].into_iter().filter(|it| it.is_available())
    {
        for threads in [1, rayon::current_num_threads()] {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads);
            let pool = pool.start_handler(move |_| arithmetic.use_on_this_thread()).build();
            let start = Instant::now();
            let work = || msm(points, &terms, &Call::new(Priority::NORMAL, &never, &|_| ()));
            assert_eq!(pool.expect("threads start").install(work), Ok(expected));
            line +=
                &format!(", {arithmetic:?} on {threads} {:.3} s", start.elapsed().as_secs_f64());
        }
    }
    line
}
