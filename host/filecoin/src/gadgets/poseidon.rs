//! neptune's `circuit::poseidon_hash`, on neptune's own constants.

use ff::Field;
use filecoin_hashers::{POSEIDON_CONSTANTS_2, POSEIDON_CONSTANTS_8, POSEIDON_CONSTANTS_11};
use neptune::Arity;
use neptune::poseidon::PoseidonConstants;
use proofbay_groth16::{Fr, WitnessWriter};
use storage_proofs_update::constants::POSEIDON_CONSTANTS_GEN_RANDOMNESS;

/// The widest state: a column of 11 labels and the tag.
const MAX_WIDTH: usize = 12;

/// The hash of a tree's node or of a column: 2, 8 or 11 numbers.
pub(crate) fn hash(writer: &mut WitnessWriter, preimage: &[Fr]) -> Fr {
    match preimage.len() {
        2 => permute(writer, &POSEIDON_CONSTANTS_2, preimage),
        8 => permute(writer, &POSEIDON_CONSTANTS_8, preimage),
        11 => permute(writer, &POSEIDON_CONSTANTS_11, preimage),
        arity => unreachable!("requests are checked for shape, and no shape has arity {arity}"),
    }
}

/// Computes Poseidon's round constants now. Otherwise a process's first request waits for them.
pub fn warm_up() {
    for arity in [2, 8] {
        hash(&mut WitnessWriter::default(), &vec![Fr::ZERO; arity]);
    }
}

/// The hash from which Snap draws its randomness. It has another domain tag.
pub(crate) fn hash_for_randomness(writer: &mut WitnessWriter, preimage: [Fr; 2]) -> Fr {
    permute(writer, &POSEIDON_CONSTANTS_GEN_RANDOMNESS, &preimage)
}

fn permute<A: Arity<Fr>>(
    writer: &mut WitnessWriter,
    constants: &PoseidonConstants<Fr, A>,
    preimage: &[Fr],
) -> Fr {
    let mut keys = constants.compressed_round_constants.iter();
    let mut key = || keys.next().copied().unwrap_or(Fr::ZERO);
    let mut state = [constants.domain_tag; MAX_WIDTH];
    let state = &mut state[..=preimage.len()];
    state[1..].copy_from_slice(preimage);

    // The first round's inputs are variables already, and its tag is a constant.
    state.iter_mut().for_each(|x| *x += key());
    state[0] = state[0].square().square() * state[0] + key();
    state[1..].iter_mut().for_each(|x| *x = s_box(writer, *x, key()));
    for _ in 1..constants.half_full_rounds {
        mix(state, &constants.mds_matrices.m);
        state.iter_mut().for_each(|x| *x = allocated_s_box(writer, *x, key()));
    }
    mix(state, &constants.pre_sparse_matrix);

    for sparse in &constants.sparse_matrixes {
        state[0] = allocated_s_box(writer, state[0], key());
        let first = state[0];
        state[0] = dot(state, sparse.w_hat.iter());
        state[1..].iter_mut().zip(&sparse.v_rest).for_each(|(x, v)| *x += first * v);
    }

    // The last round adds no round keys: they have run out by then, and `key` gives zero.
    for round in 0..constants.half_full_rounds {
        if round > 0 {
            mix(state, &constants.mds_matrices.m);
        }
        state.iter_mut().for_each(|x| *x = allocated_s_box(writer, *x, key()));
    }
    writer.scalar(dot(state, constants.mds_matrices.m.iter().map(|row| &row[1])))
}

/// Allocates x², x⁴ and x⁵ + `key`.
#[inline]
fn s_box(writer: &mut WitnessWriter, x: Fr, key: Fr) -> Fr {
    let square = writer.scalar(x.square());
    let fourth = writer.scalar(square.square());
    writer.scalar(fourth * x + key)
}

/// An S-box whose input is a linear combination, which is allocated first.
#[inline]
fn allocated_s_box(writer: &mut WitnessWriter, x: Fr, key: Fr) -> Fr {
    writer.scalar(x);
    s_box(writer, x, key)
}

fn mix(state: &mut [Fr], matrix: &[Vec<Fr>]) {
    let mut mixed = [Fr::ZERO; MAX_WIDTH];
    for (column, x) in mixed[..state.len()].iter_mut().enumerate() {
        *x = dot(state, matrix.iter().map(|row| &row[column]));
    }
    state.copy_from_slice(&mixed[..state.len()]);
}

#[inline]
fn dot<'a>(state: &[Fr], weights: impl Iterator<Item = &'a Fr>) -> Fr {
    let mut sum = Fr::ZERO;
    state.iter().zip(weights).for_each(|(x, weight)| sum += &(x * weight));
    sum
}
