//! storage-proofs-core's gadgets for Merkle paths.

use proofbay_groth16::{Fr, WitnessWriter};

use super::{poseidon, sha256};
use crate::wire::{Level, MerkleProof, Node};

/// The hash of a tree.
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

    /// `PoRCircuit`, for a leaf that is allocated already: the path is private, and the leaf's
    /// position becomes an input. Fails unless the path leads from `leaf` to the proof's root.
    pub(crate) fn open(
        self,
        writer: &mut WitnessWriter,
        leaf: Fr,
        proof: &MerkleProof,
    ) -> Result<(), &'static str> {
        let root = proof.levels().fold(leaf, |node, level| {
            writer.bits(level.index as u64, (level.hashes.len() + 1).ilog2());
            allocate_siblings(writer, [level]);
            self.hash_path(writer, node, [level])
        });
        writer.input(proof.position().into());
        expect_root(root, proof.root())
    }

    /// `por_no_challenge_input`, for a position and siblings that are allocated already.
    pub(crate) fn hash_path<'a>(
        self,
        writer: &mut WitnessWriter,
        leaf: Fr,
        levels: impl IntoIterator<Item = &'a Level>,
    ) -> Fr {
        levels.into_iter().fold(leaf, |node, Level { hashes, index }| match hashes[..] {
            [sibling] => {
                let children = if *index == 0 { [node, sibling.0] } else { [sibling.0, node] };
                let children = children.map(|child| writer.scalar(child));
                self.hash(writer, &children)
            }
            _ => {
                let children = insert_8(writer, node, *index, std::array::from_fn(|i| hashes[i].0));
                self.hash(writer, &children)
            }
        })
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

/// `insert_8`, which finds each of the eight children by a chain of two or three choices.
fn insert_8(writer: &mut WitnessWriter, node: Fr, index: usize, siblings: [Fr; 7]) -> [Fr; 8] {
    let low_bits = index % 4;
    writer.bit(low_bits == 0);
    writer.bit(low_bits == 3);
    let child = |position: usize, index: usize| match position.cmp(&index) {
        std::cmp::Ordering::Less => siblings[position],
        std::cmp::Ordering::Equal => node,
        std::cmp::Ordering::Greater => siblings[position - 1],
    };
    std::array::from_fn(|position| {
        // Each intermediate choice is the child as if the index's higher bits were `position`'s.
        if matches!(position % 4, 1 | 2) {
            writer.scalar(child(position, position & 6 | low_bits & 1));
        }
        writer.scalar(child(position, position & 4 | low_bits));
        writer.scalar(child(position, index))
    })
}

/// `select`: halves `choices` by each bit of `index`, from the highest down.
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
