//! Simulates the request of a large Snap. Its challenges depend on the new commitment, so its trees
//! must be complete before the challenges are known. To make that cheap, each part of the sector
//! repeats a short random pattern of its own. All nodes of one part are encoded with the same
//! factor ρ, so the new replica is periodic too.

use ff::Field;
use proofbay_groth16::Fr;
use rand::Rng;
use storage_proofs_update::constants::{TreeDDomain, h_default};
use storage_proofs_update::{Challenges, phi, rho};

use super::tree::{Tree, comm_r};
use crate::gadgets::merkle::Hasher;
use crate::snap::params;
use crate::snap::wire::{ChallengeProof, PartitionProof};
use crate::wire::{Node, to_bincode};
use crate::{Request, SectorSize};

const PERIOD: usize = 64;

pub(super) fn fill(size: SectorSize, request: &mut Request, rng: &mut impl Rng) {
    let params = params(size);
    let subtree_bits = params.partition_bit_len + params.apex_leaf_bit_len;
    // Each part with its own pattern lies within one apex subtree, and within one region of
    // constant ρ.
    let pattern_bits = subtree_bits.max(h_default(params.sector_nodes));
    let period = PERIOD.min(params.sector_nodes >> pattern_bits);
    let [old, data] = [(); 2]
        .map(|()| (0..period << pattern_bits).map(|_| Fr::random(&mut *rng)).collect::<Vec<_>>());
    let tree =
        |hasher, patterns: &[Fr]| Tree::periodic(size, hasher, patterns.to_vec(), period as u64);
    let tree_r_old = tree(Hasher::Poseidon, &old);
    let tree_d = tree(Hasher::Sha256, &data);
    let comm_c = Fr::random(rng);
    let comm_r_old = comm_r(comm_c, tree_r_old.root());

    let phi = phi(&TreeDDomain::from(tree_d.root()), &comm_r_old.into());
    let per_region = (period << pattern_bits) >> h_default(params.sector_nodes);
    let rhos = (0..).flat_map(|region| std::iter::repeat_n(rho(&phi, region), per_region));
    let new: Vec<_> =
        old.iter().zip(&data).zip(rhos).map(|((old, data), rho)| old + data * rho).collect();
    let tree_r_new = tree(Hasher::Poseidon, &new);
    let comm_r_new = comm_r(comm_c, tree_r_new.root());

    let partition = |k: usize| {
        let apex = k * params.apex_leaf_count..(k + 1) * params.apex_leaf_count;
        let open = |node| ChallengeProof {
            proof_r_old: tree_r_old.open(node),
            proof_d_new: tree_d.open(node),
            proof_r_new: tree_r_new.open(node),
        };
        to_bincode(&PartitionProof {
            comm_c: Node(comm_c),
            apex_leafs: apex
                .map(|index| {
                    Node(tree_d.node(params.challenge_bit_len - subtree_bits, index as u64))
                })
                .collect(),
            challenge_proofs: Challenges::new(params.sector_nodes, comm_r_new.into(), k)
                .map(u64::from)
                .map(open)
                .collect(),
        })
    };
    request.vanilla_proofs = (0..params.partition_count).map(partition).collect();
    [request.comm_r_old, request.comm_d_new, request.comm_r_new] =
        [comm_r_old, tree_d.root(), comm_r_new].map(|root| root.to_bytes_le().into());
}
