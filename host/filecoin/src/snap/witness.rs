//! The witness of upstream's `EmptySectorUpdateCircuit`.

use ff::{Field, PrimeField};
use proofbay_groth16::{Fr, WitnessWriter};
use storage_proofs_update::constants::{h_default, h_select, hs};
use storage_proofs_update::{PublicParams, phi};

use super::Snap;
use super::wire::{ChallengeProof, PartitionProof};
use crate::gadgets::merkle::{Hasher, Paths, allocate_siblings, expect_root, select};
use crate::gadgets::{decompose, poseidon, sha256};

pub(super) fn prefix(
    writer: &mut WitnessWriter,
    snap: &Snap,
    k: usize,
) -> Result<(), &'static str> {
    let PublicParams {
        sector_nodes, challenge_count, challenge_bit_len, partition_bit_len, ..
    } = snap.params;
    let PartitionProof { comm_c, apex_leafs, challenge_proofs } = &snap.partitions[k];
    let public = |writer: &mut WitnessWriter, value| {
        writer.input(value);
        writer.scalar(value);
    };

    let k_and_h = k as u64 | h_select(sector_nodes, h_default(sector_nodes)) << partition_bit_len;
    public(writer, k_and_h.into());
    writer.bits(k_and_h, (partition_bit_len + hs(sector_nodes).len()) as u32);
    writer.scalar((k as u64).into());
    [snap.comm_r_old, snap.comm_d_new, snap.comm_r_new]
        .into_iter()
        .for_each(|commitment| public(writer, commitment));
    poseidon::hash_for_randomness(writer, [snap.comm_d_new, snap.comm_r_old]);

    let first = &challenge_proofs[0];
    let [comm_c, root_r_old, root_r_new] =
        [comm_c.0, first.proof_r_old.root(), first.proof_r_new.root()]
            .map(|root| writer.scalar(root));
    let mut apex: Vec<_> = apex_leafs.iter().map(|leaf| writer.scalar(leaf.0)).collect();
    allocate_siblings(writer, snap.partition_path(first));
    if poseidon::hash(writer, &[comm_c, root_r_old]) != snap.comm_r_old {
        return Err("comm_r_old is not the hash of comm_c and the old replica's root");
    } else if poseidon::hash(writer, &[comm_c, root_r_new]) != snap.comm_r_new {
        return Err("comm_r_new is not the hash of comm_c and the new replica's root");
    }

    while apex.len() > 1 {
        apex = apex.as_chunks().0.iter().map(|&pair| sha256::hash_pair(writer, pair)).collect();
    }
    if Hasher::Sha256.hash_path(writer, apex[0], snap.partition_path(first)) != snap.comm_d_new {
        return Err("the apex leaves do not hash to comm_d_new");
    }

    // The challenges are cut from the bits of these digests.
    let digests =
        challenge_count.div_ceil(Fr::CAPACITY as usize / (challenge_bit_len - partition_bit_len));
    for index in k * digests..(k + 1) * digests {
        let index = writer.scalar((index as u64).into());
        let digest = poseidon::hash_for_randomness(writer, [snap.comm_r_new, index]);
        decompose(writer, digest);
    }
    Ok(())
}

/// The next two of `paths` must be this challenge's paths in the old and the new replica.
pub(super) fn challenge(
    writer: &mut WitnessWriter,
    paths: &mut Paths<'_>,
    snap: &Snap,
    k: usize,
    index: usize,
) -> Result<(), String> {
    let PublicParams {
        sector_nodes, challenge_bit_len, partition_bit_len, apex_leaf_bit_len, ..
    } = snap.params;
    let ChallengeProof { proof_r_old, proof_d_new, proof_r_new } =
        &snap.partitions[k].challenge_proofs[index];
    let node = proof_d_new.position();

    // h is the number of a node's high bits that determine its encoding factor ρ. The circuit packs
    // the high bits for each allowed h, and then selects the value for the h in use.
    let h = h_default(sector_nodes);
    let high_bits = |h: usize| Fr::from(node >> (challenge_bit_len - h));
    for (choice, allowed) in hs(sector_nodes).into_iter().enumerate() {
        let high = writer.scalar(high_bits(allowed));
        writer.scalar(if h_select(sector_nodes, h) >> choice == 1 { high } else { Fr::ZERO });
    }
    let high = writer.scalar(high_bits(h));
    let inputs = snap.inputs(k);
    let rho = poseidon::hash_for_randomness(
        writer,
        [phi(&inputs.comm_d_new, &inputs.comm_r_old).into(), high],
    );

    let [old, data] = [proof_r_old.leaf(), proof_d_new.leaf()].map(|leaf| writer.scalar(leaf));
    let scaled = writer.scalar(data * rho);
    let new = writer.scalar(old + scaled);
    if new != proof_r_new.leaf() {
        return Err("the new replica's leaf is not the old one's, encoded with the data's".into());
    }
    for (name, leaf) in [("proof_r_old", old), ("proof_r_new", new)] {
        paths.hash_next(writer, leaf).map_err(|problem| format!("{name}: {problem}"))?;
    }

    let height = challenge_bit_len - partition_bit_len - apex_leaf_bit_len;
    let apex_leaf = select(writer, &snap.partitions[k].apex_leafs, (node >> height) as usize);
    let levels = proof_d_new.levels().take(height);
    allocate_siblings(writer, levels.clone());
    expect_root(Hasher::Sha256.hash_path(writer, data, levels), apex_leaf)
        .map_err(|problem| format!("proof_d_new: {problem}"))
}
