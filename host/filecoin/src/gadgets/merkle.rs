//! storage-proofs-core's gadgets for Merkle paths.

use std::array::from_fn;
use std::cmp::Ordering;

use proofbay_groth16::{Fr, WitnessWriter};

use super::poseidon::{self, Trace};
use super::sha256;
use crate::wire::{Level, MerkleProof, Node};

/// The hash function of a Merkle tree.
#[derive(Clone, Copy)]
pub(crate) enum Hasher {
    /// For the data tree, which is binary.
    Sha256,
    /// For trees C (columns of labels) and R (the replica).
    Poseidon,
}

impl Hasher {
    pub(crate) fn hash(self, writer: &mut WitnessWriter, children: &[Fr]) -> Fr {
        match self {
            Self::Sha256 => sha256::hash_pair(writer, [children[0], children[1]]),
            Self::Poseidon => poseidon::hash(writer, children),
        }
    }

    /// Writes the variables of upstream's `PoRCircuit`, for a leaf that is allocated already. The
    /// path is private, and the leaf's position becomes an input. Fails unless the path leads from
    /// `leaf` to the proof's root.
    pub(crate) fn open(
        self,
        writer: &mut WitnessWriter,
        leaf: Fr,
        proof: &MerkleProof,
    ) -> Result<(), &'static str> {
        open_with(writer, leaf, proof, |writer, _, children| self.hash(writer, children))
    }

    /// Writes the variables of upstream's `por_no_challenge_input`, for a position and siblings
    /// that are allocated already. Returns the root that the path leads to.
    pub(crate) fn hash_path<'a>(
        self,
        writer: &mut WitnessWriter,
        leaf: Fr,
        levels: impl IntoIterator<Item = &'a Level>,
    ) -> Fr {
        hash_path_with(writer, leaf, levels, |writer, _, children| self.hash(writer, children))
    }
}

/// A list of Merkle proofs whose variables are written one proof after another. The proofs must be
/// for Poseidon trees of one shape, and must have passed [`MerkleProof::check`]. With AVX-512 IFMA,
/// eight paths are hashed at a time.
pub(crate) struct Paths<'a> {
    proofs: Vec<&'a MerkleProof>,
    opened: usize,
    /// The hashes, one `Trace` for each height, of the eight paths that include the next proof.
    /// `None` if the paths are hashed one at a time.
    traces: Option<Vec<Trace>>,
}

impl<'a> Paths<'a> {
    pub(crate) fn new(proofs: impl IntoIterator<Item = &'a MerkleProof>) -> Self {
        Self { proofs: Vec::from_iter(proofs), opened: 0, traces: None }
    }

    /// Writes the next proof's path as [`Hasher::open`] does.
    pub(crate) fn open_next(
        &mut self,
        writer: &mut WitnessWriter,
        leaf: Fr,
    ) -> Result<(), &'static str> {
        let (proof, hash) = self.take_next(leaf);
        open_with(writer, leaf, proof, hash)
    }

    /// Allocates the next proof's siblings, and then writes its path as [`Hasher::hash_path`] does. Fails
    /// unless the path leads from `leaf` to the proof's root.
    pub(crate) fn hash_next(
        &mut self,
        writer: &mut WitnessWriter,
        leaf: Fr,
    ) -> Result<(), &'static str> {
        let (proof, hash) = self.take_next(leaf);
        allocate_siblings(writer, proof.levels());
        expect_root(hash_path_with(writer, leaf, proof.levels(), hash), proof.root())
    }

    /// The next proof, and the function that hashes the children at each height of its path from `leaf`.
    fn take_next(
        &mut self,
        leaf: Fr,
    ) -> (&'a MerkleProof, impl Fn(&mut WitnessWriter, usize, &[Fr]) -> Fr) {
        let (rest, lane) = (&self.proofs[self.opened..], self.opened % 8);
        self.opened += 1;
        if lane == 0 {
            // Hashing a single path in vector lanes is no faster than hashing it the plain way.
            self.traces = if rest.len() > 1 { trace_paths(rest) } else { None };
        }
        // The traces begin at the leaves that the proofs name, which the circuit need not use.
        let traces = self.traces.as_ref().filter(|_| leaf == rest[0].leaf());
        let hash = move |writer: &mut WitnessWriter, height: usize, children: &[Fr]| match traces {
            Some(traces) => traces[height].replay(writer, lane),
            None => poseidon::hash(writer, children),
        };
        (rest[0], hash)
    }
}

/// Hashes the first eight paths together, from the leaves up. With fewer than eight, the spare
/// lanes repeat paths. Returns `None` without AVX-512 IFMA.
fn trace_paths(proofs: &[&MerkleProof]) -> Option<Vec<Trace>> {
    let proofs: [_; 8] = from_fn(|lane| proofs[lane % proofs.len()]);
    let paths = proofs.map(|proof| Vec::from_iter(proof.levels()));
    let mut nodes = proofs.map(MerkleProof::leaf);
    let trace = |height: usize| {
        let levels = paths.each_ref().map(|path| path[height]);
        let children = (0..=levels[0].hashes.len()).map(|position| {
            from_fn(|lane| child(&levels[lane].hashes, nodes[lane], levels[lane].index, position))
        });
        Trace::of(&Vec::from_iter(children)).inspect(|trace| nodes = trace.hashes())
    };
    (0..paths[0].len()).map(trace).collect()
}

/// As [`Hasher::open`], but calls `hash` to hash the children at each height.
fn open_with(
    writer: &mut WitnessWriter,
    leaf: Fr,
    proof: &MerkleProof,
    hash: impl Fn(&mut WitnessWriter, usize, &[Fr]) -> Fr,
) -> Result<(), &'static str> {
    let root = proof.levels().enumerate().fold(leaf, |node, (height, level)| {
        writer.bits(level.index as u64, (level.hashes.len() + 1).ilog2());
        allocate_siblings(writer, [level]);
        parent(writer, node, level, |writer, children| hash(writer, height, children))
    });
    writer.input(proof.position().into());
    expect_root(root, proof.root())
}

/// As [`Hasher::hash_path`], but calls `hash` to hash the children at each height.
fn hash_path_with<'a>(
    writer: &mut WitnessWriter,
    leaf: Fr,
    levels: impl IntoIterator<Item = &'a Level>,
    hash: impl Fn(&mut WitnessWriter, usize, &[Fr]) -> Fr,
) -> Fr {
    levels.into_iter().enumerate().fold(leaf, |node, (height, level)| {
        parent(writer, node, level, |writer, children| hash(writer, height, children))
    })
}

/// Inserts `node` among its siblings, and hashes all the children to get their parent.
fn parent(
    writer: &mut WitnessWriter,
    node: Fr,
    Level { hashes, index }: &Level,
    hash: impl FnOnce(&mut WitnessWriter, &[Fr]) -> Fr,
) -> Fr {
    if hashes.len() == 1 {
        let children = [0, 1].map(|position| writer.scalar(child(hashes, node, *index, position)));
        hash(writer, &children)
    } else {
        let children = insert_8(writer, node, *index, hashes);
        hash(writer, &children)
    }
}

/// The child at `position`, when `node` is put among its siblings at `index`.
fn child(siblings: &[Node], node: Fr, index: usize, position: usize) -> Fr {
    match position.cmp(&index) {
        Ordering::Less => siblings[position].0,
        Ordering::Equal => node,
        Ordering::Greater => siblings[position - 1].0,
    }
}

pub(crate) fn allocate_siblings<'a>(
    writer: &mut WitnessWriter,
    levels: impl IntoIterator<Item = &'a Level>,
) {
    for sibling in levels.into_iter().flat_map(|level| &level.hashes) {
        writer.scalar(sibling.0);
    }
}

pub(crate) fn expect_root(found: Fr, root: Fr) -> Result<(), &'static str> {
    if found == root { Ok(()) } else { Err("its leaf and path do not hash to the root") }
}

/// Writes the variables of upstream's `insert_8`, which selects each of the eight children by a
/// chain of two or three conditional choices. Returns the children.
fn insert_8(writer: &mut WitnessWriter, node: Fr, index: usize, siblings: &[Node]) -> [Fr; 8] {
    let low_bits = index % 4;
    writer.bit(low_bits == 0);
    writer.bit(low_bits == 3);
    let child = |position, index| child(siblings, node, index, position);
    from_fn(|position| {
        // An intermediate choice has looked only at the low bits of `index`. Its value is the child
        // that `position` would hold if the higher bits of `index` equalled those of `position`.
        if matches!(position % 4, 1 | 2) {
            writer.scalar(child(position, position & 6 | low_bits & 1));
        }
        writer.scalar(child(position, position & 4 | low_bits));
        writer.scalar(child(position, index))
    })
}

/// Writes the variables of upstream's `select`, and returns the selected choice. Each bit of
/// `index`, from the highest down, keeps one half of the remaining choices.
pub(crate) fn select(writer: &mut WitnessWriter, choices: &[Node], index: usize) -> Fr {
    let mut rest = choices;
    while rest.len() > 1 {
        let half = rest.len() / 2;
        rest = &rest[index & half..][..half];
        for choice in rest {
            writer.scalar(choice.0);
        }
    }
    rest[0].0
}

#[cfg(test)]
mod tests {
    use ff::Field;
    use proofbay_groth16::PackedWitness;
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// A path through random siblings, and the root that it leads to.
    fn random_proof(arities: &[usize], rng: &mut impl Rng) -> MerkleProof {
        let level = |&arity: &usize| Level {
            hashes: (1..arity).map(|_| Node(Fr::random(&mut *rng))).collect(),
            index: rng.gen_range(0..arity),
        };
        let levels: Vec<_> = arities.iter().map(level).collect();
        let leaf = Fr::random(rng);
        let root = Hasher::Poseidon.hash_path(&mut WitnessWriter::default(), leaf, &levels);
        MerkleProof::new(leaf, levels, root, 0)
    }

    #[test]
    fn paths_opened_together_equal_paths_opened_one_by_one() {
        for count in 1..20 {
            let rng = &mut ChaCha8Rng::seed_from_u64(count as u64);
            let mut proofs: Vec<_> = (0..count).map(|_| random_proof(&[8, 8, 2], rng)).collect();
            let [mut together, mut singly] = from_fn(|_| WitnessWriter::default());
            let mut leaves = Vec::from_iter(proofs.iter().map(MerkleProof::leaf));
            let first_failure =
                |writer: &mut WitnessWriter, proofs: &[MerkleProof], leaves: &[Fr]| {
                    let mut paths = Paths::new(proofs);
                    leaves.iter().position(|&leaf| paths.open_next(writer, leaf).is_err())
                };
            assert_eq!(first_failure(&mut together, &proofs, &leaves), None);
            for proof in &proofs {
                Hasher::Poseidon.open(&mut singly, proof.leaf(), proof).unwrap();
            }
            let mut paths = Paths::new(&proofs);
            for proof in &proofs {
                paths.hash_next(&mut together, proof.leaf()).unwrap();
                allocate_siblings(&mut singly, proof.levels());
                Hasher::Poseidon.hash_path(&mut singly, proof.leaf(), proof.levels());
            }
            let pack =
                |writer| PackedWitness::from_writers(writer, 0, |_, _| Ok(()), None).unwrap();
            assert_eq!(pack(&together).first_difference(&pack(&singly)), None, "{count} paths");

            let damaged = rng.gen_range(0..count);
            let levels = proofs[damaged].levels().cloned().collect();
            proofs[damaged] = MerkleProof::new(Fr::ONE, levels, proofs[damaged].root(), 0);
            assert_eq!(first_failure(&mut together, &proofs, &leaves), None);
            leaves[damaged] = Fr::ONE;
            assert_eq!(first_failure(&mut together, &proofs, &leaves), Some(damaged));
        }
    }
}
