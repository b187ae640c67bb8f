//! Simulates the request of a large interactive PoRep. Its challenges depend only on the replica id
//! and the seed, so only the challenged nodes' labels are computed, and all other labels are
//! random.
//!
//! The replica id depends on the root of the data tree (tree D), so that tree must be complete
//! before the challenges are known. To make that cheap, the data is divided into regions, each of
//! which repeats a short random pattern of its own.

use std::collections::BTreeMap;

use ff::Field;
use proofbay_groth16::{Fr, WitnessWriter};
use rand::Rng;
use rayon::prelude::*;
use storage_proofs_core::drgraph::BASE_DEGREE;
use storage_proofs_porep::stacked::TOTAL_PARENTS;

use super::tree::{Tree, comm_r};
use crate::gadgets::merkle::Hasher;
use crate::porep::wire::{
    Challenge, Column, ColumnProof, Columns, Labeling, Partitions, Phase1Output,
};
use crate::porep::{Scheme, inputs, label, replica_id, seal_proof, to_commit_input};
use crate::wire::Node;
use crate::{Request, SectorSize};

/// The number of regions in the data. With this many, the Merkle paths of a sector's challenges
/// share hardly any node of tree D below its top levels.
const REGIONS: usize = 4096;
const PERIOD: usize = 16;

pub(super) fn fill(request: &mut Request, has_data: bool, rng: &mut impl Rng) {
    let (group, size) = SectorSize::of_registered(request.registered_proof);
    let registered_proof = seal_proof(group, size);
    let scheme = Scheme::new(registered_proof);
    let tree_d = if has_data {
        // A node of data has 254 bits.
        let node = |_| {
            let mut bytes: [u8; 32] = rng.r#gen();
            bytes[31] &= 0x3f;
            Fr::from_bytes_le(&bytes).expect("it is below the modulus")
        };
        Tree::periodic(
            size,
            Hasher::Sha256,
            (0..REGIONS * PERIOD).map(node).collect(),
            PERIOD as u64,
        )
    } else {
        Tree::periodic(size, Hasher::Sha256, vec![Fr::ZERO], 1)
    };
    let (ticket, seed) = rng.r#gen();
    let replica_id = replica_id(request, registered_proof, &ticket, tree_d.root());
    let inputs = inputs(replica_id, tree_d.root(), Fr::ZERO, seed);
    let partitions: Vec<_> =
        (0..scheme.partitions).map(|k| scheme.challenges(&inputs, k)).collect();

    let parents: BTreeMap<_, _> = partitions
        .iter()
        .flatten()
        .map(|&node| (node as u64, scheme.parents(node).map(u64::from)))
        .collect();
    let opened = parents.iter().flat_map(|(node, parents)| parents.iter().chain([node]));
    let mut columns: BTreeMap<_, Vec<_>> = opened
        .map(|&node| (node, (0..scheme.layers()).map(|_| Fr::random(&mut *rng)).collect()))
        .collect();
    // Compute the labels in the order of sealing, by layer and then by node, because one challenged
    // node can be another's parent.
    let mut labelings = BTreeMap::<_, Vec<_>>::new();
    for (layer, (&node, parents)) in
        (0..scheme.layers()).flat_map(|layer| parents.iter().map(move |entry| (layer, entry)))
    {
        let mut used = Vec::new();
        let own = label(&mut WitnessWriter::default(), replica_id, layer, node, |parent, layer| {
            used.push_mut(Node(columns[&parents[parent]][layer])).0
        });
        columns.entry(node).and_modify(|column| column[layer] = own);
        let parents = used.into_iter().cycle().take(TOTAL_PARENTS).collect();
        labelings.entry(node).or_default().push(Labeling {
            parents,
            layer_index: layer as u32 + 1,
            node,
        });
    }

    let column_hashes = columns.par_iter().map(|(&node, labels)| {
        (node, Hasher::Poseidon.hash(&mut WitnessWriter::default(), labels))
    });
    let tree_c = Tree::sparse(size, column_hashes.collect(), rng);
    let encoded = |&node: &u64| (node, columns[&node][scheme.layers() - 1] + tree_d.node(0, node));
    let tree_r = Tree::sparse(size, parents.keys().map(encoded).collect(), rng);
    let column = |&node: &u64| ColumnProof {
        column: Column {
            index: node as u32,
            rows: columns[&node].iter().copied().map(Node).collect(),
            _h: (),
        },
        inclusion_proof: tree_c.open(node),
    };
    let challenge = |node: u64| {
        let (drg, exp) = parents[&node].split_at(BASE_DEGREE);
        Challenge {
            comm_d_proofs: tree_d.open(node),
            comm_r_last_proof: tree_r.open(node),
            replica_column_proofs: Columns {
                c_x: column(&node),
                drg_parents: drg.iter().map(column).collect(),
                exp_parents: exp.iter().map(column).collect(),
            },
            labeling_proofs: labelings[&node].clone(),
            encoding_proof: labelings[&node][scheme.layers() - 1].clone(),
        }
    };
    let output = Phase1Output {
        registered_proof,
        vanilla_proofs: Partitions::new(
            size,
            partitions
                .iter()
                .map(|nodes| nodes.iter().map(|&node| challenge(node as u64)).collect())
                .collect(),
        ),
        comm_r: Node(comm_r(tree_c.root(), tree_r.root())),
        comm_d: Node(tree_d.root()),
        replica_id: Node(replica_id),
        seed,
        ticket,
    };
    let json = serde_json::to_vec(&output).expect("a proof holds nothing that JSON refuses");
    request.vanilla_proof = to_commit_input(request.sector_number, size.bytes(), &json);
}
