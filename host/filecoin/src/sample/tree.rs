//! Merkle trees of up to 2³¹ leaves that are sparse or periodic, so that few hashes are needed.

use std::collections::BTreeMap;

use ff::Field;
use proofbay_groth16::{Fr, WitnessWriter};
use rand::RngCore;
use rayon::prelude::*;

use crate::SectorSize;
use crate::gadgets::merkle::Hasher;
use crate::wire::{Level, MerkleProof, Node};

/// The nodes of one level.
enum Row {
    /// Only the nodes that some path needs.
    Sparse(BTreeMap<u64, Fr>),
    /// Regions of `region` nodes, each of which repeats its own pattern of `period` nodes.
    Periodic { patterns: Vec<Fr>, period: u64, region: u64 },
}

impl Row {
    fn get(&self, index: u64) -> Fr {
        match self {
            Self::Sparse(nodes) => nodes[&index],
            Self::Periodic { patterns, period, region } => {
                patterns[(index / region * period + index % period) as usize]
            }
        }
    }

    fn parent(&self, hasher: Hasher, arity: u64, index: u64) -> Fr {
        let children: Vec<_> =
            (index * arity..(index + 1) * arity).map(|child| self.get(child)).collect();
        hasher.hash(&mut WitnessWriter::default(), &children)
    }
}

pub(super) struct Tree {
    /// From the leaves to the root.
    rows: Vec<Row>,
    arities: Vec<usize>,
    /// The number of top levels that upstream's proofs store as separate paths.
    upper_levels: usize,
}

impl Tree {
    /// A tree C or R with the given leaves. Each subtree that has none of those leaves gets a
    /// random root.
    pub(super) fn sparse(
        size: SectorSize,
        mut nodes: BTreeMap<u64, Fr>,
        rng: &mut impl RngCore,
    ) -> Self {
        let mut tree = Self::empty(size, Hasher::Poseidon);
        for arity in tree.arities.iter().map(|&arity| arity as u64) {
            let mut parents: Vec<_> = nodes.keys().map(|index| index / arity).collect();
            parents.dedup();
            for child in parents.iter().flat_map(|parent| parent * arity..(parent + 1) * arity) {
                nodes.entry(child).or_insert_with(|| Fr::random(&mut *rng));
            }
            let row = Row::Sparse(nodes);
            nodes = parents
                .into_par_iter()
                .map(|parent| (parent, row.parent(Hasher::Poseidon, arity, parent)))
                .collect();
            tree.rows.push(row);
        }
        tree.rows.push(Row::Sparse(nodes));
        tree
    }

    /// A complete tree whose leaves are divided into regions of equal size. `patterns` holds
    /// `period` values for each region, which the region repeats.
    pub(super) fn periodic(
        size: SectorSize,
        hasher: Hasher,
        mut patterns: Vec<Fr>,
        mut period: u64,
    ) -> Self {
        let mut tree = Self::empty(size, hasher);
        let mut width = size.nodes();
        let mut region = width / (patterns.len() as u64 / period);
        for arity in tree.arities.iter().map(|&arity| arity as u64) {
            let row = Row::Periodic { patterns, period, region };
            [width, region, period] = [width, region, period].map(|nodes| nodes.div_ceil(arity));
            let distinct = (0..width / region * period).into_par_iter();
            patterns = distinct
                .map(|i| row.parent(hasher, arity, i / period * region + i % period))
                .collect();
            tree.rows.push(row);
        }
        tree.rows.push(Row::Periodic { patterns, period, region });
        tree
    }

    fn empty(size: SectorSize, hasher: Hasher) -> Self {
        let (arities, upper_levels) = match (hasher, size) {
            (Hasher::Sha256, _) => (size.binary_tree(), 0),
            (Hasher::Poseidon, SectorSize::GiB32) => (size.oct_tree(), 1),
            (Hasher::Poseidon, SectorSize::GiB64) => (size.oct_tree(), 2),
            (Hasher::Poseidon, _) => (size.oct_tree(), 0),
        };
        Self { rows: Vec::new(), arities, upper_levels }
    }

    pub(super) fn node(&self, height: usize, index: u64) -> Fr {
        self.rows[height].get(index)
    }

    pub(super) fn root(&self) -> Fr {
        self.node(self.arities.len(), 0)
    }

    pub(super) fn open(&self, position: u64) -> MerkleProof {
        let mut node = position;
        let level = |(row, &arity): (&Row, &usize)| {
            let own = node;
            let first = node - node % arity as u64;
            node /= arity as u64;
            let siblings = (first..first + arity as u64).filter(|&sibling| sibling != own);
            Level {
                hashes: siblings.map(|sibling| Node(row.get(sibling))).collect(),
                index: (own - first) as usize,
            }
        };
        let levels = self.rows.iter().zip(&self.arities).map(level).collect();
        MerkleProof::new(self.node(0, position), levels, self.root(), self.upper_levels)
    }
}

/// comm_r, from the roots of trees C and R.
pub(super) fn comm_r(comm_c: Fr, comm_r_last: Fr) -> Fr {
    Hasher::Poseidon.hash(&mut WitnessWriter::default(), &[comm_c, comm_r_last])
}
