//! The witness of neptune's gadget `circuit::poseidon_hash`, computed with neptune's own constants.

use ff::Field;
use filecoin_hashers::{POSEIDON_CONSTANTS_2, POSEIDON_CONSTANTS_8, POSEIDON_CONSTANTS_11};
use neptune::Arity;
use neptune::poseidon::PoseidonConstants;
use proofbay_groth16::{Fr, WitnessWriter};
use proofbay_lanes::{Fr8, Scalars, with_ifma};
use storage_proofs_update::constants::POSEIDON_CONSTANTS_GEN_RANDOMNESS;

/// The widest state: a column of 11 labels and the tag.
const MAX_WIDTH: usize = 12;

/// Hashes the 2 or 8 children of a tree's node, or the 2 or 11 labels of a column, and writes the
/// gadget's variables.
pub(crate) fn hash(writer: &mut WitnessWriter, preimage: &[Fr]) -> Fr {
    match preimage.len() {
        2 => permute(writer, &POSEIDON_CONSTANTS_2, preimage),
        8 => permute(writer, &POSEIDON_CONSTANTS_8, preimage),
        11 => permute(writer, &POSEIDON_CONSTANTS_11, preimage),
        arity => unreachable!("requests are checked for shape, and no shape has arity {arity}"),
    }
}

/// The variables of eight hashes that were computed together, one in each lane.
pub(crate) struct Trace(Vec<[Fr; 8]>);

impl Trace {
    /// Computes eight hashes at once. `children` has 2 or 8 entries, and entry i holds child i of
    /// each of the eight hashes. Returns `None` unless this thread uses AVX-512 IFMA.
    pub(crate) fn of(children: &[[Fr; 8]]) -> Option<Self> {
        with_ifma(
            #[inline(always)]
            || {
                let children: Vec<_> = children.iter().copied().map(Fr8::from).collect();
                let mut variables = Vec::with_capacity(512);
                match children.len() {
                    2 => permute(&mut variables, &POSEIDON_CONSTANTS_2, &children),
                    8 => permute(&mut variables, &POSEIDON_CONSTANTS_8, &children),
                    arity => {
                        unreachable!("requests are checked for shape; no tree has arity {arity}")
                    }
                };
                Self(variables)
            },
        )
    }

    pub(crate) fn hashes(&self) -> [Fr; 8] {
        *self.0.last().expect("a hash is its gadget's last variable")
    }

    /// Writes the variables of the hash in `lane` and returns its result, just as [`hash`] would.
    pub(crate) fn replay(&self, writer: &mut WitnessWriter, lane: usize) -> Fr {
        writer.scalars(self.0.iter().map(|variable| variable[lane]));
        self.hashes()[lane]
    }
}

/// Computes Poseidon's round constants now. Otherwise a process's first request waits for them.
pub fn warm_up() {
    for arity in [2, 8] {
        hash(&mut WitnessWriter::default(), &vec![Fr::ZERO; arity]);
    }
}

/// The hash from which Snap draws its randomness. Its domain tag differs from that of [`hash`].
pub(crate) fn hash_for_randomness(writer: &mut WitnessWriter, preimage: [Fr; 2]) -> Fr {
    permute(writer, &POSEIDON_CONSTANTS_GEN_RANDOMNESS, &preimage)
}

/// Stores the gadget's variables, in the order in which the gadget allocates them.
trait Variables<L> {
    /// Returns `value`.
    fn allocate(&mut self, value: L) -> L;
}

impl Variables<Fr> for WitnessWriter {
    #[inline(always)]
    fn allocate(&mut self, value: Fr) -> Fr {
        self.scalar(value)
    }
}

impl Variables<Fr8> for Vec<[Fr; 8]> {
    #[inline(always)]
    fn allocate(&mut self, value: Fr8) -> Fr8 {
        self.push(value.into());
        value
    }
}

/// Runs Poseidon's permutation on `preimage`, and returns the hash. This function and its helpers are
/// always inlined, so that they are compiled with AVX-512 enabled when `L` is a vector type. They use
/// loops instead of closures, because a closure might not be inlined.
#[inline(always)]
fn permute<L: Scalars, A: Arity<Fr>>(
    variables: &mut impl Variables<L>,
    constants: &PoseidonConstants<Fr, A>,
    preimage: &[L],
) -> L {
    let mut keys = constants.compressed_round_constants.iter();
    let mut key = || keys.next().copied().unwrap_or(Fr::ZERO);
    let mut state = [constants.domain_tag.into(); MAX_WIDTH];
    let state = &mut state[..=preimage.len()];
    state[1..].copy_from_slice(preimage);

    // The first round's inputs are variables already, and its tag is a constant, whose S-box
    // allocates nothing.
    let tag = constants.domain_tag + key();
    for x in &mut state[1..] {
        *x = *x + key().into();
    }
    state[0] = (tag.square().square() * tag + key()).into();
    for x in &mut state[1..] {
        *x = s_box(variables, *x, key());
    }
    for _ in 1..constants.half_full_rounds {
        mix(state, &constants.mds_matrices.m);
        for x in &mut *state {
            *x = allocated_s_box(variables, *x, key());
        }
    }
    mix(state, &constants.pre_sparse_matrix);

    for sparse in &constants.sparse_matrixes {
        state[0] = allocated_s_box(variables, state[0], key());
        let first = state[0];
        state[0] = L::dot(state, sparse.w_hat.iter());
        for (x, &v) in state[1..].iter_mut().zip(&sparse.v_rest) {
            *x = *x + first * v.into();
        }
    }

    // The last round adds no round keys: they have run out by then, and `key` gives zero.
    for round in 0..constants.half_full_rounds {
        if round > 0 {
            mix(state, &constants.mds_matrices.m);
        }
        for x in &mut *state {
            *x = allocated_s_box(variables, *x, key());
        }
    }
    variables.allocate(L::dot(state, constants.mds_matrices.m.iter().map(|row| &row[1])))
}

/// Allocates x², x⁴ and x⁵ + `key`.
#[inline(always)]
fn s_box<L: Scalars>(variables: &mut impl Variables<L>, x: L, key: Fr) -> L {
    let square = variables.allocate(x * x);
    let fourth = variables.allocate(square * square);
    variables.allocate(fourth * x + key.into())
}

/// An S-box whose input is a linear combination, which is allocated first.
#[inline(always)]
fn allocated_s_box<L: Scalars>(variables: &mut impl Variables<L>, x: L, key: Fr) -> L {
    variables.allocate(x);
    s_box(variables, x, key)
}

#[inline(always)]
fn mix<L: Scalars>(state: &mut [L], matrix: &[Vec<Fr>]) {
    let mut mixed = [state[0]; MAX_WIDTH];
    for (column, x) in mixed[..state.len()].iter_mut().enumerate() {
        *x = L::dot(state, matrix.iter().map(|row| &row[column]));
    }
    state.copy_from_slice(&mixed[..state.len()]);
}
