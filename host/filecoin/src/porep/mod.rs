//! Proofs of replication: decoding a request, and the calls to upstream's circuit and verifier.

mod commit_input;
pub(crate) mod wire;
mod witness;

use filecoin_hashers::poseidon::PoseidonHasher;
use filecoin_hashers::sha256::Sha256Hasher;
use filecoin_proofs::SectorShapeBase;
use filecoin_proofs_api::{ApiFeature, RegisteredSealProof};
use proofbay_groth16::{CircuitBuilder, CompileError, Fr, WitnessWriter};
use sha2::{Digest, Sha256};
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_core::drgraph::{BASE_DEGREE, Graph};
use storage_proofs_core::merkle::MerkleTreeTrait;
use storage_proofs_porep::stacked::{
    Challenges, EXP_DEGREE, PublicInputs, PublicParams, StackedCompound, Tau, generate_replica_id,
};

pub(crate) use self::commit_input::to_commit_input;
use self::wire::{Challenge, Phase1Output};
pub(crate) use self::witness::label;
use crate::generator::WitnessGenerator;
use crate::size::with_tree;
use crate::wire::{Node, expect_count, to_upstream};
use crate::{CircuitId, CircuitVisitor, Kind, Request, RequestError, SectorSize};

/// The number of a node's parents: its DRG parents in its own layer, and then its expander parents
/// in the previous layer.
pub(crate) const DEGREE: usize = BASE_DEGREE + EXP_DEGREE;

type Compound<Tree> = StackedCompound<Tree, Sha256Hasher>;
type Inputs = PublicInputs<filecoin_proofs::DefaultTreeDomain, filecoin_proofs::DefaultPieceDomain>;

/// The registered proof type for `size` in `group`. Groups 0 to 3 are V1, V1_1, synthetic and
/// non-interactive.
pub(crate) fn seal_proof(group: u64, size: SectorSize) -> RegisteredSealProof {
    to_upstream(&(5 * group as u32 + size as u32))
}

/// The layers, graph and challenges of a registered proof type. The graph does not depend on the
/// shape of the Merkle trees, so `params` uses the base shape at every sector size.
pub(crate) struct Scheme {
    params: PublicParams<SectorShapeBase>,
    pub(crate) size: SectorSize,
    pub(crate) partitions: usize,
}

impl Scheme {
    pub(crate) fn new(proof: RegisteredSealProof) -> Self {
        let params = filecoin_proofs::parameters::public_params(&proof.as_v1_config())
            .expect("upstream knows its own types");
        Self {
            params,
            size: SectorSize::of_registered(proof as u64).1,
            partitions: proof.partitions().into(),
        }
    }

    pub(crate) fn layers(&self) -> usize {
        self.params.num_layers
    }

    pub(crate) fn challenges(&self, inputs: &Inputs, partition: usize) -> Vec<usize> {
        inputs.challenges(&self.params.challenges, self.size.nodes() as usize, Some(partition))
    }

    pub(crate) fn parents(&self, node: usize) -> [u32; DEGREE] {
        let mut parents = [0; DEGREE];
        self.params.graph.parents(node, &mut parents).expect("every node has parents");
        parents
    }

    fn params<Tree: MerkleTreeTrait<Hasher = PoseidonHasher>>(
        &self,
        challenges: Challenges,
    ) -> PublicParams<Tree> {
        PublicParams::new(self.params.graph.clone(), challenges, self.layers())
    }
}

/// Upstream's `PublicInputs` for a sector.
pub(crate) fn inputs(replica_id: Fr, comm_d: Fr, comm_r: Fr, seed: [u8; 32]) -> Inputs {
    PublicInputs {
        replica_id: replica_id.into(),
        seed: Some(seed),
        tau: Some(Tau { comm_d: comm_d.into(), comm_r: comm_r.into() }),
        k: None,
    }
}

pub(crate) fn replica_id(
    request: &Request,
    proof: RegisteredSealProof,
    ticket: &[u8; 32],
    comm_d: Fr,
) -> Fr {
    let comm_d = <[u8; 32]>::from(Node(comm_d));
    let porep_id = proof.as_v1_config().porep_id;
    generate_replica_id::<PoseidonHasher, _>(
        &request.prover_id(),
        request.sector_number,
        ticket,
        comm_d,
        &porep_id,
    )
    .into()
}

/// Records the circuit with one challenge, and repeats that challenge's block.
pub(crate) fn record(size: SectorSize) -> Result<CircuitBuilder, CompileError> {
    let scheme = Scheme::new(seal_proof(0, size));
    let builder = with_tree!(size, Tree => {
        let circuit = Compound::<Tree>::blank_circuit(&scheme.params(Challenges::new_interactive(1)));
        CircuitBuilder::record(circuit, |name| name.starts_with("challenge_"))
    });
    Ok(builder?.repeat_last(scheme.params.challenges.num_challenges_per_partition()))
}

pub(crate) struct PoRep {
    scheme: Scheme,
    output: Phase1Output,
    sector: u64,
}

impl PoRep {
    pub(crate) fn decode(request: &Request) -> Result<Self, RequestError> {
        let output = commit_input::from_commit_input(&request.vanilla_proof)?;
        // The chain derives the replica id from the miner and the sector, so a proof with another
        // id would be rejected there. The check is skipped for miner 0, since lotus-bench's commit
        // input names no miner.
        if request.miner_id != 0
            && output.replica_id.0
                != replica_id(request, output.registered_proof, &output.ticket, output.comm_d.0)
        {
            let sector = request.sector_number;
            let miner = request.miner_id;
            let problem = format!(
                "the vanilla proof is not for sector {sector} of miner {miner}, or its ticket, comm_d or replica_id is damaged"
            );
            return Err(RequestError::field("sector_number, miner_id", problem));
        }
        let porep = Self {
            scheme: Scheme::new(output.registered_proof),
            output,
            sector: request.sector_number,
        };
        porep.check_openings().map_err(|problem| RequestError::field("vanilla_proof", problem))?;
        Ok(porep)
    }

    fn check_openings(&self) -> Result<(), String> {
        let partitions = self.output.vanilla_proofs.get();
        expect_count(partitions.len(), self.scheme.partitions, "partitions")?;
        for (k, challenges) in partitions.iter().enumerate() {
            let nodes = self.scheme.challenges(&self.inputs(), k);
            expect_count(challenges.len(), nodes.len(), &format!("challenges in partition {k}"))?;
            for (index, (challenge, node)) in challenges.iter().zip(nodes).enumerate() {
                self.check_challenge(challenge, node, self.roots(k))
                    .map_err(|problem| self.locate(k, index, problem))?;
            }
        }
        Ok(())
    }

    fn check_challenge(
        &self,
        challenge: &Challenge,
        node: usize,
        [comm_c, comm_r_last]: [Fr; 2],
    ) -> Result<(), String> {
        let size = self.scheme.size;
        let columns = &challenge.replica_column_proofs;
        let oct_tree = size.oct_tree();
        let named = |name: &'static str| move |problem| format!("{name}: {problem}");
        challenge
            .comm_d_proofs
            .check(&size.binary_tree(), node as u64, self.output.comm_d.0)
            .map_err(named("comm_d_proofs"))?;
        challenge
            .comm_r_last_proof
            .check(&oct_tree, node as u64, comm_r_last)
            .map_err(named("comm_r_last_proof"))?;
        columns.c_x.inclusion_proof.check(&oct_tree, node as u64, comm_c).map_err(named("c_x"))?;
        expect_count(columns.drg_parents.len(), BASE_DEGREE, "drg_parents")?;
        expect_count(columns.exp_parents.len(), EXP_DEGREE, "exp_parents")?;
        for (index, (proof, parent)) in columns.parents().zip(self.scheme.parents(node)).enumerate()
        {
            let labels = expect_count(proof.column.rows.len(), self.scheme.layers(), "labels");
            labels
                .and(proof.inclusion_proof.check(&oct_tree, parent.into(), comm_c))
                .map_err(|problem| format!("parent {index}: {problem}"))?;
        }
        match challenge.labeling_proofs.first() {
            Some(labeling) if labeling.node == node as u64 => Ok(()),
            _ => Err(format!("labeling_proofs: they are not for node {node}")),
        }
    }

    /// The roots comm_c and comm_r_last, taken from the Merkle proofs of a partition's first
    /// challenge.
    fn roots(&self, partition: usize) -> [Fr; 2] {
        let first = &self.output.vanilla_proofs.get()[partition][0];
        [first.replica_column_proofs.c_x.inclusion_proof.root(), first.comm_r_last_proof.root()]
    }

    /// Prefixes `problem` with its location in the request.
    fn locate(&self, partition: usize, challenge: usize, problem: String) -> String {
        format!("sector {}, partition {partition}, challenge {challenge}: {problem}", self.sector)
    }

    fn inputs(&self) -> Inputs {
        let Phase1Output { replica_id, comm_d, comm_r, seed, .. } = self.output;
        inputs(replica_id.0, comm_d.0, comm_r.0, seed)
    }

    /// The transcript of a non-interactive PoRep's aggregate. The other types have no aggregate.
    pub(crate) fn aggregate_transcript(&self) -> Option<[u8; 32]> {
        let aggregated =
            self.output.registered_proof.feature_enabled(ApiFeature::NonInteractivePoRep);
        aggregated.then(|| Sha256::digest(<[u8; 32]>::from(self.output.comm_r)).into())
    }

    pub(crate) fn visit_circuit<V: CircuitVisitor>(
        &self,
        partition: usize,
        visitor: V,
    ) -> V::Output {
        with_tree!(self.scheme.size, Tree => {
            let proofs = to_upstream(&self.output.vanilla_proofs.get()[partition]);
            let params = self.scheme.params(self.scheme.params.challenges.clone());
            let circuit = Compound::<Tree>::circuit(&self.inputs(), (), &proofs, &params, Some(partition));
            visitor.visit(circuit.expect("the challenges were checked to name the same roots"))
        })
    }

    pub(crate) fn upstream_verifies(
        &self,
        request: &Request,
        proof: &[u8],
    ) -> anyhow::Result<bool> {
        let Phase1Output { registered_proof, comm_r, comm_d, ticket, seed, .. } = self.output;
        filecoin_proofs_api::seal::verify_seal(
            registered_proof,
            comm_r.into(),
            comm_d.into(),
            request.prover_id(),
            self.sector.into(),
            ticket,
            seed,
            proof,
        )
    }
}

impl WitnessGenerator for PoRep {
    fn circuit(&self) -> CircuitId {
        CircuitId { kind: Kind::PoRep, size: self.scheme.size }
    }

    fn partitions(&self) -> usize {
        self.scheme.partitions
    }

    fn blocks(&self) -> usize {
        self.scheme.params.challenges.num_challenges_per_partition()
    }

    fn public_inputs(&self, partition: usize) -> Vec<Fr> {
        let inputs =
            Compound::generate_public_inputs(&self.inputs(), &self.scheme.params, Some(partition));
        inputs.expect("the inputs have a seed and both commitments")
    }

    fn prefix(&self, partition: usize, writer: &mut WitnessWriter) -> Result<(), String> {
        witness::prefix(writer, &self.output, self.roots(partition))
            .map_err(|problem| format!("sector {}: {problem}", self.sector))
    }

    fn block(
        &self,
        partition: usize,
        block: usize,
        writer: &mut WitnessWriter,
    ) -> Result<(), String> {
        let challenge = &self.output.vanilla_proofs.get()[partition][block];
        witness::challenge(writer, self.output.replica_id.0, challenge)
            .map_err(|problem| self.locate(partition, block, problem))
    }
}
