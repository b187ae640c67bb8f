//! Proofs of an empty sector's update (Snap): decoding a request, and the calls to upstream's
//! circuit and verifier.

pub(crate) mod wire;
mod witness;

use filecoin_proofs::SectorShapeBase;
use filecoin_proofs_api::RegisteredUpdateProof;
use proofbay_groth16::{CircuitBuilder, CompileError, Fr, WitnessWriter};
use rayon::prelude::*;
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_core::parameter_cache::CacheableParameters;
use storage_proofs_update::constants::h_default;
use storage_proofs_update::{
    Challenges, EmptySectorUpdateCompound as Compound, PublicInputs, PublicParams,
};

use self::wire::PartitionProof;
use crate::gadgets::merkle::Paths;
use crate::generator::WitnessGenerator;
use crate::size::with_tree;
use crate::wire::{Node, expect_count, from_bincode, to_upstream};
use crate::{CircuitId, CircuitVisitor, Kind, Request, RequestError, SectorSize};

/// How many challenges make one block of the witness. A challenge has two Poseidon paths, and a block's
/// paths are hashed together. This is the largest useful divisor of every size's challenges: 10 or 86.
const CHALLENGES_IN_BLOCK: usize = 2;

pub(crate) fn params(size: SectorSize) -> PublicParams {
    PublicParams::from_sector_size(size.bytes())
}

/// The circuit's identifier, which is part of the names of its key files. It does not come from
/// filecoin-proofs-api's `RegisteredUpdateProof`, because that type returns PoRep's identifier.
pub(crate) fn identifier(size: SectorSize) -> String {
    with_tree!(size, Tree => Compound::<Tree>::cache_identifier(&params(size)))
}

/// Records the whole circuit. Unlike for the other kinds, it is not possible to record one
/// challenge and repeat its block: upstream cannot build the circuit with fewer challenges, and
/// each challenge imports different bits of the prefix.
pub(crate) fn record(size: SectorSize) -> Result<CircuitBuilder, CompileError> {
    with_tree!(size, Tree => CircuitBuilder::record(Compound::<Tree>::blank_circuit(&params(size)), |name| name.starts_with("get_challenge_high_bits")))
}

pub(crate) struct Snap {
    size: SectorSize,
    params: PublicParams,
    comm_r_old: Fr,
    comm_d_new: Fr,
    comm_r_new: Fr,
    partitions: Vec<PartitionProof>,
}

impl Snap {
    pub(crate) fn decode(request: &Request) -> Result<Self, RequestError> {
        let (_, size) = request.registered(0..1)?;
        let mut snap = Self {
            size,
            params: params(size),
            comm_r_old: Node::from_field("comm_r_old", &request.comm_r_old)?.0,
            comm_d_new: Node::from_field("comm_d_new", &request.comm_d_new)?.0,
            comm_r_new: Node::from_field("comm_r_new", &request.comm_r_new)?.0,
            partitions: Vec::new(),
        };
        let count =
            expect_count(request.vanilla_proofs.len(), snap.params.partition_count, "partitions");
        count.map_err(|problem| RequestError::field("vanilla_proofs", problem))?;
        let decode = |(k, bytes): (usize, &Vec<u8>)| {
            let partition =
                from_bincode(bytes).and_then(|partition| snap.check_openings(k, partition));
            partition.map_err(|problem| {
                RequestError::field(format_args!("vanilla_proofs[{k}]"), problem)
            })
        };
        // Collecting the results first makes the error that of the earliest damaged partition.
        let decoded: Vec<_> = request.vanilla_proofs.par_iter().enumerate().map(decode).collect();
        snap.partitions = decoded.into_iter().collect::<Result<_, _>>()?;
        Ok(snap)
    }

    fn check_openings(
        &self,
        k: usize,
        partition: PartitionProof,
    ) -> Result<PartitionProof, String> {
        let PartitionProof { apex_leafs, challenge_proofs, .. } = &partition;
        expect_count(apex_leafs.len(), self.params.apex_leaf_count, "apex leaves")?;
        expect_count(challenge_proofs.len(), self.params.challenge_count, "challenges")?;
        let first = &challenge_proofs[0];
        let oct_tree = self.size.oct_tree();
        let binary_tree = self.size.binary_tree();
        let nodes = Challenges::new(self.params.sector_nodes, self.comm_r_new.into(), k);
        for (index, (challenge, node)) in challenge_proofs.iter().zip(nodes).enumerate() {
            for (name, proof, arities, root) in [
                ("proof_r_old", &challenge.proof_r_old, &oct_tree, first.proof_r_old.root()),
                (
                    "proof_d_new (of comm_d_new)",
                    &challenge.proof_d_new,
                    &binary_tree,
                    self.comm_d_new,
                ),
                ("proof_r_new", &challenge.proof_r_new, &oct_tree, first.proof_r_new.root()),
            ] {
                proof.check(arities, node.into(), root).map_err(|problem| {
                    format!("challenge {index} of comm_r_new: {name}: {problem}")
                })?;
            }
            if !self
                .partition_path(challenge)
                .map(|level| &level.hashes)
                .eq(self.partition_path(first).map(|level| &level.hashes))
            {
                return Err(format!(
                    "challenge {index}: proof_d_new: its path ends differently from the first challenge's"
                ));
            }
        }
        Ok(partition)
    }

    /// The last levels of a data path, which lead from the partition's subtree to comm_d_new.
    fn partition_path<'a>(
        &self,
        challenge: &'a wire::ChallengeProof,
    ) -> impl Iterator<Item = &'a crate::wire::Level> + Clone + use<'a> {
        challenge
            .proof_d_new
            .levels()
            .skip(self.params.challenge_bit_len - self.params.partition_bit_len)
    }

    fn inputs(&self, k: usize) -> PublicInputs {
        let h = h_default(self.params.sector_nodes);
        PublicInputs {
            k,
            comm_r_old: self.comm_r_old.into(),
            comm_d_new: self.comm_d_new.into(),
            comm_r_new: self.comm_r_new.into(),
            h,
        }
    }

    pub(crate) fn visit_circuit<V: CircuitVisitor>(&self, k: usize, visitor: V) -> V::Output {
        with_tree!(self.size, Tree => {
            let circuit = Compound::<Tree>::circuit(&self.inputs(k), (), &to_upstream(&self.partitions[k]), &self.params, Some(k));
            visitor.visit(circuit.expect("this only gathers its arguments"))
        })
    }

    pub(crate) fn upstream_verifies(&self, proof: &[u8]) -> anyhow::Result<bool> {
        let registered: RegisteredUpdateProof = to_upstream(&(self.size as u32));
        let [r_old, r_new, d_new] = [self.comm_r_old, self.comm_r_new, self.comm_d_new]
            .map(|commitment| Node(commitment).into());
        filecoin_proofs_api::update::verify_empty_sector_update_proof(
            registered, proof, r_old, r_new, d_new,
        )
    }
}

impl WitnessGenerator for Snap {
    fn circuit(&self) -> CircuitId {
        CircuitId { kind: Kind::Snap, size: self.size }
    }

    fn partitions(&self) -> usize {
        self.params.partition_count
    }

    fn blocks(&self) -> usize {
        self.params.challenge_count / CHALLENGES_IN_BLOCK
    }

    /// The public inputs do not depend on the shape of the trees, so the base shape is used at
    /// every sector size.
    fn public_inputs(&self, k: usize) -> Vec<Fr> {
        Compound::<SectorShapeBase>::generate_public_inputs(&self.inputs(k), &self.params, Some(k))
            .expect("this only gathers its arguments")
    }

    fn prefix(&self, k: usize, writer: &mut WitnessWriter) -> Result<(), String> {
        witness::prefix(writer, self, k).map_err(|problem| format!("partition {k}: {problem}"))
    }

    fn block(&self, k: usize, block: usize, writer: &mut WitnessWriter) -> Result<(), String> {
        let mut indices = CHALLENGES_IN_BLOCK * block..CHALLENGES_IN_BLOCK * (block + 1);
        let challenges = &self.partitions[k].challenge_proofs[indices.clone()];
        let mut paths =
            Paths::new(challenges.iter().flat_map(|it| [&it.proof_r_old, &it.proof_r_new]));
        indices.try_for_each(|index| {
            witness::challenge(writer, &mut paths, self, k, index)
                .map_err(|problem| format!("partition {k}, challenge {index}: {problem}"))
        })
    }
}
