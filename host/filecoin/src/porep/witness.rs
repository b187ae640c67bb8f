//! The witness of upstream's `StackedCircuit`.

use ff::{Field, PrimeField};
use proofbay_groth16::{Fr, WitnessWriter};
use storage_proofs_core::drgraph::BASE_DEGREE;
use storage_proofs_porep::stacked::TOTAL_PARENTS;

use super::DEGREE;
use super::wire::{Challenge, Phase1Output};
use crate::gadgets::merkle::{Hasher, Paths};
use crate::gadgets::sha256::{self, Word};
use crate::gadgets::{decompose, poseidon};

const MAX_LAYERS: usize = 11;

pub(super) fn prefix(
    writer: &mut WitnessWriter,
    output: &Phase1Output,
    [comm_c, comm_r_last]: [Fr; 2],
) -> Result<(), &'static str> {
    for public in [output.replica_id, output.comm_d, output.comm_r] {
        writer.input(public.0);
    }
    writer.scalar(output.replica_id.0);
    decompose(writer, output.replica_id.0);
    for commitment in [output.comm_d.0, output.comm_r.0, comm_r_last, comm_c] {
        writer.scalar(commitment);
    }
    match poseidon::hash(writer, &[comm_c, comm_r_last]) == output.comm_r.0 {
        true => Ok(()),
        false => Err("comm_r is not the hash of the roots of trees C and R"),
    }
}

pub(super) fn challenge(
    writer: &mut WitnessWriter,
    replica_id: Fr,
    challenge: &Challenge,
) -> Result<(), String> {
    let Challenge { comm_d_proofs, comm_r_last_proof, replica_column_proofs: columns, .. } =
        challenge;
    let data = writer.scalar(comm_d_proofs.leaf());
    Hasher::Sha256
        .open(writer, data, comm_d_proofs)
        .map_err(|problem| format!("comm_d_proofs: {problem}"))?;

    let of_parents = columns.parents().map(|parent| &parent.inclusion_proof);
    let mut paths = Paths::new(of_parents.chain([comm_r_last_proof, &columns.c_x.inclusion_proof]));
    let layers = columns.drg_parents[0].column.rows.len();
    let mut parents = [[Fr::ZERO; MAX_LAYERS]; DEGREE];
    for (index, (proof, labels)) in columns.parents().zip(&mut parents).enumerate() {
        labels
            .iter_mut()
            .zip(&proof.column.rows)
            .for_each(|(label, row)| *label = writer.scalar(row.0));
        let column = poseidon::hash(writer, &labels[..layers]);
        paths.open_next(writer, column).map_err(|problem| format!("parent {index}: {problem}"))?;
    }

    let node = comm_d_proofs.position();
    writer.bits(node, 64);
    writer.input(node.into());
    let mut labels = [Fr::ZERO; MAX_LAYERS];
    for (layer, own) in labels[..layers].iter_mut().enumerate() {
        *own = label(writer, replica_id, layer, node, |parent, layer| parents[parent][layer]);
    }

    let encoded = writer.scalar(labels[layers - 1] + data);
    paths.open_next(writer, encoded).map_err(|problem| format!("comm_r_last_proof: {problem}"))?;
    let column = poseidon::hash(writer, &labels[..layers]);
    paths.open_next(writer, column).map_err(|problem| format!("c_x: {problem}"))
}

/// Computes a node's label in `layer`, counted from 0, and writes the gadget's variables.
/// `parent_label(i, layer)` must give the label of the node's parent number i in that layer.
pub(crate) fn label(
    writer: &mut WitnessWriter,
    replica_id: Fr,
    layer: usize,
    node: u64,
    mut parent_label: impl FnMut(usize, usize) -> Fr,
) -> Fr {
    // The first layer has no layer before it, and so no expander parents.
    let distinct = if layer == 0 { BASE_DEGREE } else { DEGREE };
    let mut parents = [[Word::constant(0); 8]; DEGREE];
    for (parent, words) in parents[..distinct].iter_mut().enumerate() {
        let label = parent_label(parent, layer - usize::from(parent >= BASE_DEGREE));
        *words = sha256::words(decompose(writer, label));
    }
    let mut header = [Word::constant(0); 8];
    header[..3].copy_from_slice(&[
        Word::constant(layer as u32 + 1),
        Word::variable((node >> 32) as u32),
        Word::variable(node as u32),
    ]);
    let part = |index: usize| match index {
        0 => sha256::words(replica_id.to_repr()),
        1 => header,
        _ => parents[(index - 2) % distinct],
    };
    sha256::hash(writer, (0..2 + TOTAL_PARENTS).map(part))
}
