//! Simulates the request of a large PoSt: a full partition of distinct sectors. Only the nodes on
//! each sector's challenged paths are hashed, and their leaves and siblings are random.

use ff::Field;
use proofbay_groth16::Fr;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::tree::{Tree, comm_r};
use crate::post::Scheme;
use crate::post::wire::{Openings, SectorProof};
use crate::wire::{Node, to_bincode};
use crate::{CircuitId, Request};

pub(super) fn fill(circuit: CircuitId, request: &mut Request, rng: &mut impl Rng) {
    let scheme = Scheme::new(circuit.kind, request).expect("the sample's fields are valid");
    let seeds: Vec<_> = (0..scheme.max_sectors()).map(|_| rng.r#gen()).collect();
    let sector = |(sector_index, seed)| {
        let rng = &mut ChaCha8Rng::from_seed(seed);
        let sector_id = request.sector_number + sector_index as u64;
        let nodes: Vec<_> = scheme.challenges(sector_index, sector_id).collect();
        let leaves = nodes.iter().map(|&node| (node, Fr::random(&mut *rng))).collect();
        let tree = Tree::sparse(circuit.size, leaves, rng);
        let comm_c = Fr::random(rng);
        let inclusion_proofs = nodes.iter().map(|&node| tree.open(node)).collect();
        let openings = vec![Openings {
            inclusion_proofs,
            comm_c: Node(comm_c),
            comm_r_last: Node(tree.root()),
        }];
        to_bincode(&SectorProof { sector_id, comm_r: Node(comm_r(comm_c, tree.root())), openings })
    };
    request.vanilla_proofs = seeds.into_par_iter().enumerate().map(sector).collect();
}
