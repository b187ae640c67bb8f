//! Generates the H query of a plain key, with one curve addition for each point.
//!
//! The discrete logarithm of point j is τʲ + σʲ, so the MSM with a quotient h has the logarithm
//! h(τ) + h(σ). τ and σ are roots of unity of small orders, so each has few distinct powers, whose points
//! are computed once. The sequence of sums still repeats only after more than 2³⁰ points.

use ff::Field;
use proofbay_groth16::Fr;
use proofbay_plugin_api::G1;
use rand::Rng;
use rayon::prelude::*;

use super::Lagrange;
use super::query::{COLUMNS, add_pairs, multiples};

/// The orders of τ and σ: two primes that divide r − 1.
const ORDERS: [usize; 2] = [10_177, 125_527];

/// Draws τ and σ at random, and returns their evaluators for a domain of size `n`.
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
