//! Eight lanes against blst.

use std::array::from_fn;

use blst::blst_fr;
use ff::Field;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

/// A random scalar, or one whose Montgomery form is next to 0, to r, or to a power of two.
fn scalar(rng: &mut impl Rng) -> Fr {
    let power = |bit: usize| {
        Fr::from(blst_fr { l: from_fn(|word| u64::from(word == bit / 64) << (bit % 64)) })
    };
    let edge = match rng.gen_range(0..4) {
        0 => return Fr::random(rng),
        1 => Fr::ZERO,
        2 => power(52 * rng.gen_range(1..5)),
        _ => power(rng.gen_range(0..255)),
    };
    let near = edge + [Fr::ZERO, power(0), -power(0)][rng.gen_range(0..3)];
    if rng.r#gen() { near } else { -near }
}

fn compare(test: impl Fn(&mut ChaCha8Rng, u64)) {
    let all = || (0..20_000).for_each(|seed| test(&mut ChaCha8Rng::seed_from_u64(seed), seed));
    if with_ifma(all).is_none() {
        eprintln!("skipped: this processor has no AVX-512 IFMA");
    }
}

#[test]
fn each_operation_equals_blsts_in_every_lane() {
    compare(|rng, seed| {
        let [a, b]: [[Fr; 8]; 2] = from_fn(|_| from_fn(|_| scalar(rng)));
        let [x, y] = [a, b].map(Fr8::from);
        let found = [x + y, x - y, x * y, x * Fr8::from(b[0])].map(<[Fr; 8]>::from);
        for lane in 0..8 {
            let expected =
                [a[lane] + b[lane], a[lane] - b[lane], a[lane] * b[lane], a[lane] * b[0]];
            assert_eq!(found.map(|lanes| lanes[lane]), expected, "seed {seed}");
        }
    });
}

#[test]
fn a_dot_product_of_each_length_equals_blsts() {
    compare(|rng, seed| {
        let count = seed as usize % (ifma::MAX_TERMS + 1);
        // The first seeds have the largest sums.
        let largest = -Fr::from(blst_fr { l: [1, 0, 0, 0] });
        let mut next = || if seed <= ifma::MAX_TERMS as u64 { largest } else { scalar(rng) };
        let terms: Vec<[Fr; 8]> = (0..count).map(|_| from_fn(|_| next())).collect();
        let weights: Vec<_> = (0..count).map(|_| next()).collect();
        let lanes: Vec<_> = terms.iter().copied().map(Fr8::from).collect();
        let expected =
            from_fn(|lane| Fr::dot(&Vec::from_iter(terms.iter().map(|x| x[lane])), weights.iter()));
        assert_eq!(<[Fr; 8]>::from(Fr8::dot(&lanes, weights.iter())), expected, "seed {seed}");
    });
}
