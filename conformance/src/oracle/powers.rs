//! The H query of a plain key, at one addition a point.
//!
//! Its logarithms are τʲ + σʲ, so a quotient h gives h(τ) + h(σ). τ and σ are roots of unity of small
//! orders, so each has few powers. Their sums first repeat after 2³⁰.

use ff::Field;
use proofbay_groth16::Fr;
use proofbay_plugin_api::G1;
use rand::Rng;
use rayon::prelude::*;

use super::Lagrange;
use super::query::{COLUMNS, add_pairs, multiples};

/// Two primes that divide r − 1.
const ORDERS: [usize; 2] = [10_177, 125_527];

/// τ and σ, for a domain of `n`.
pub(super) fn draw(n: usize, rng: &mut impl Rng) -> [Lagrange; 2] {
    ORDERS.map(|order| {
        let exponent = cofactor(order as u64);
        let mut roots = std::iter::repeat_with(|| Fr::random(&mut *rng).pow_vartime(exponent));
        Lagrange::new(n, roots.find(|&root| root != Fr::ONE).expect("they do not end"))
    })
}

pub(super) fn fill(points: &mut [G1], roots: &[Lagrange; 2]) {
    let [first, second] =
        [0, 1].map(|i| multiples::<G1>(&roots[i].powers(0..ORDERS[i].min(points.len()))));
    points.par_chunks_mut(COLUMNS).enumerate().for_each(|(chunk, points)| {
        let pair = |j| [&first[j % ORDERS[0]], &second[j % ORDERS[1]]];
        add_pairs(points, (chunk * COLUMNS..).map(pair));
    });
}

/// (r − 1)/`order`
fn cofactor(order: u64) -> [u64; 4] {
    let mut limbs: [u64; 4] = bytemuck::cast((-Fr::ONE).to_bytes_le());
    let mut remainder = 0;
    for limb in limbs.iter_mut().rev() {
        let dividend = remainder << 64 | u128::from(*limb);
        (*limb, remainder) = ((dividend / u128::from(order)) as u64, dividend % u128::from(order));
    }
    assert_eq!(remainder, 0);
    limbs
}
