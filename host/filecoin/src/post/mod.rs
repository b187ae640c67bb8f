//! Proofs of spacetime. Both kinds use the same upstream circuit, which repeats one instance of a
//! template for each of its sectors.
//!
//! A WindowPoSt has an instance for each sector, with ten challenges, and repeats the last sector
//! to fill the partition. A WinningPoSt has 66 instances of the same sector, with one challenge
//! each.

pub(crate) mod wire;

use std::collections::BTreeMap;
use std::ops::Range;

use filecoin_proofs::DefaultTreeDomain;
use filecoin_proofs::parameters::{window_post_setup_params, winning_post_setup_params};
use filecoin_proofs_api::{PublicReplicaInfo, RegisteredPoStProof};
use proofbay_groth16::{CircuitBuilder, CompileError, Fr, WitnessWriter};
use rayon::prelude::*;
use storage_proofs_core::merkle::{MerkleProofTrait, MerkleTreeTrait};
use storage_proofs_post::fallback::{
    FallbackPoStCircuit, PublicParams, Sector, SetupParams, generate_leaf_challenge,
    get_challenge_index,
};

use self::wire::{Openings, SectorProof};
use crate::gadgets::merkle::Paths;
use crate::gadgets::poseidon;
use crate::generator::WitnessGenerator;
use crate::size::with_tree;
use crate::wire::{MerkleProof, Node, expect_count, from_bincode, to_upstream};
use crate::{CircuitId, CircuitVisitor, Kind, Request, RequestError, SectorSize};

// The groups of registered proof types. A type's number is 5 times its group, plus the index of its
// sector size.
pub(crate) const WINNING: u64 = 0;
pub(crate) const WINDOW_V1: u64 = 1;
pub(crate) const WINDOW_V1_2: u64 = 2;

pub(crate) fn post_proof(group: u64, size: SectorSize) -> RegisteredPoStProof {
    to_upstream(&(5 * group as u32 + size as u32))
}

/// The circuit's shape, and which nodes a request is asked to open.
pub(crate) struct Scheme {
    circuit: CircuitId,
    registered: RegisteredPoStProof,
    params: PublicParams,
    randomness: DefaultTreeDomain,
    partition: usize,
}

impl Scheme {
    pub(crate) fn new(kind: Kind, request: &Request) -> Result<Self, RequestError> {
        let winning = kind == Kind::WinningPoSt;
        let (group, size) = request.registered(if winning {
            WINNING..WINDOW_V1
        } else {
            WINDOW_V1..WINDOW_V1_2 + 1
        })?;
        let randomness = Node::from_field("randomness", &request.randomness).map_err(|error| {
            match request.randomness.len() {
                32 => RequestError::field(
                    "randomness",
                    "is not a field element; clear the top two bits of its last byte",
                ),
                _ => error,
            }
        })?;
        let partition = if winning { 0 } else { request.partition_index as usize };
        let circuit = CircuitId { kind, size };
        Ok(Self {
            circuit,
            registered: post_proof(group, size),
            params: params(group, size),
            randomness: randomness.0.into(),
            partition,
        })
    }

    /// The largest number of sectors in a request.
    pub(crate) fn max_sectors(&self) -> usize {
        self.registered.sector_count()
    }

    /// The nodes that the sector at `sector_index` in the request must open.
    pub(crate) fn challenges(
        &self,
        sector_index: usize,
        sector_id: u64,
    ) -> impl ExactSizeIterator<Item = u64> {
        let count = self.params.sector_count * self.params.challenge_count / self.max_sectors();
        (0..count).map(move |n| {
            let index = get_challenge_index(
                self.params.api_version,
                self.partition * self.max_sectors() + sector_index,
                count,
                n,
            );
            generate_leaf_challenge(&self.params, self.randomness, sector_id, index)
        })
    }
}

fn params(group: u64, size: SectorSize) -> PublicParams {
    let config = post_proof(group, size).as_v1_config();
    let SetupParams { sector_size, challenge_count, sector_count, api_version } = match group {
        WINNING => winning_post_setup_params(&config).expect("upstream knows its own types"),
        _ => window_post_setup_params(&config),
    };
    PublicParams { sector_size, challenge_count, sector_count, api_version }
}

/// Records the circuit with one sector, and repeats that sector's block.
pub(crate) fn record(circuit: CircuitId) -> Result<CircuitBuilder, CompileError> {
    let params =
        params(if circuit.kind == Kind::WinningPoSt { WINNING } else { WINDOW_V1 }, circuit.size);
    let builder = with_tree!(circuit.size, Tree => {
        CircuitBuilder::record(FallbackPoStCircuit::<Tree> { prover_id: None, sectors: vec![Sector::blank_circuit(&params)] }, |_| false)
    });
    Ok(builder?.repeat_last(params.sector_count))
}

pub(crate) struct PoSt {
    scheme: Scheme,
    sectors: Vec<SectorProof>,
}

impl PoSt {
    pub(crate) fn decode(kind: Kind, request: &Request) -> Result<Self, RequestError> {
        let scheme = Scheme::new(kind, request)?;
        let count = request.vanilla_proofs.len();
        let most = scheme.max_sectors();
        if !(1..=most).contains(&count) {
            let problem = format!(
                "has {count} sectors; {} takes at least 1 and at most {most}",
                scheme.circuit
            );
            return Err(RequestError::field("vanilla_proofs", problem));
        }
        let field = |sector_index: usize| match request.vanilla_proofs[sector_index].first_chunk() {
            Some(&id) => {
                format!("vanilla_proofs[{sector_index}], sector {}", u64::from_le_bytes(id))
            }
            None => format!("vanilla_proofs[{sector_index}]"),
        };
        let decode = |(sector_index, bytes): (usize, &Vec<u8>)| {
            from_bincode(bytes).and_then(|sector| check_openings(&scheme, sector_index, sector))
        };
        let sectors: Vec<_> = request.vanilla_proofs.par_iter().enumerate().map(decode).collect();
        if sectors.iter().any(Result::is_err) {
            // The hashes of the rest are checked too, so that one answer names all the damage.
            let damage =
                sectors.into_par_iter().enumerate().filter_map(|(sector_index, sector)| {
                    let problem = sector.and_then(|sector| check_hashes(&sector)).err()?;
                    Some((field(sector_index), problem))
                });
            let damage: Vec<_> = damage.collect();
            let (first, problem) = &damage[0];
            return Err(RequestError::field(first, problem.clone() + &list_more(&damage[1..])));
        }
        let sectors: Vec<_> = sectors.into_iter().flatten().collect();
        // The chain verifies against the sectors in ascending order.
        if let Some(before) =
            sectors.windows(2).position(|pair| pair[0].sector_id >= pair[1].sector_id)
        {
            let problem = format!(
                "comes after sector {}; list each sector once, in ascending order",
                sectors[before].sector_id
            );
            return Err(RequestError::field(field(before + 1), problem));
        }
        Ok(Self { scheme, sectors })
    }

    /// Which sector and challenges an instance of the circuit opens: the sector's index in the
    /// request, and a range of that sector's challenges.
    fn opened_by(&self, instance: usize) -> (usize, Range<usize>) {
        match self.scheme.circuit.kind {
            Kind::WinningPoSt => (0, instance..instance + 1),
            _ => (instance.min(self.sectors.len() - 1), 0..self.scheme.params.challenge_count),
        }
    }

    /// How many of the circuit's instances make one block of the witness. Merkle paths are hashed
    /// eight at a time, so a block of one instance would leave lanes idle: its 10 paths occupy 16
    /// lanes, whereas the 30 paths of three instances occupy 32.
    fn instances_in_block(&self) -> usize {
        [6, 4, 3]
            .into_iter()
            .find(|&count| self.scheme.params.sector_count.is_multiple_of(count))
            .unwrap_or(1)
    }

    pub(crate) fn visit_circuit<V: CircuitVisitor>(&self, visitor: V) -> V::Output {
        with_tree!(self.scheme.circuit.size, Tree => {
            let sectors = (0..self.scheme.params.sector_count).map(|instance| self.upstream_sector::<Tree>(instance)).collect();
            visitor.visit(FallbackPoStCircuit { prover_id: None, sectors })
        })
    }

    fn upstream_sector<Tree: MerkleTreeTrait>(&self, instance: usize) -> Sector<Tree> {
        let (sector_index, challenges) = self.opened_by(instance);
        let SectorProof { sector_id, comm_r, openings } = &self.sectors[sector_index];
        let Openings { inclusion_proofs, comm_c, comm_r_last } = &openings[0];
        let path = |proof: &MerkleProof| to_upstream::<Tree::Proof>(proof).as_options().into();
        Sector {
            id: Some((*sector_id).into()),
            comm_r: Some(comm_r.0),
            comm_c: Some(comm_c.0),
            comm_r_last: Some(comm_r_last.0),
            leafs: inclusion_proofs[challenges.clone()]
                .iter()
                .map(|proof| Some(proof.leaf()))
                .collect(),
            paths: inclusion_proofs[challenges].iter().map(path).collect(),
        }
    }

    pub(crate) fn upstream_verifies(
        &self,
        request: &Request,
        proof: &[u8],
    ) -> anyhow::Result<bool> {
        let Scheme { circuit, registered, randomness, .. } = self.scheme;
        let replica = |sector: &SectorProof| {
            (sector.sector_id.into(), PublicReplicaInfo::new(registered, sector.comm_r.into()))
        };
        let replicas: BTreeMap<_, _> = self.sectors.iter().map(replica).collect();
        let randomness = &randomness.into();
        let prover = request.prover_id();
        match circuit.kind {
            Kind::WinningPoSt => {
                filecoin_proofs_api::post::verify_winning_post(randomness, proof, &replicas, prover)
            }
            _ => filecoin_proofs_api::post::verify_window_post(
                randomness,
                &[(registered, proof)],
                &replicas,
                prover,
            ),
        }
    }
}

fn check_openings(
    scheme: &Scheme,
    sector_index: usize,
    sector: SectorProof,
) -> Result<SectorProof, String> {
    expect_count(sector.openings.len(), 1, "sectors")?;
    let Openings { inclusion_proofs, comm_r_last, .. } = &sector.openings[0];
    let nodes = scheme.challenges(sector_index, sector.sector_id);
    let arities = scheme.circuit.size.oct_tree();
    expect_count(inclusion_proofs.len(), nodes.len(), "challenges")?;
    for (index, (proof, node)) in inclusion_proofs.iter().zip(nodes).enumerate() {
        proof
            .check(&arities, node, comm_r_last.0)
            .map_err(|problem| format!("challenge {index}: {problem}"))?;
    }
    Ok(sector)
}

fn check_hashes(sector: &SectorProof) -> Result<(), String> {
    let challenges = 0..sector.openings[0].inclusion_proofs.len();
    write_sectors(&[(sector, challenges)], &mut WitnessWriter::default())
}

/// Writes the variables of upstream's `Sector` circuit for each of `sectors`, with the given range
/// of that sector's challenges.
fn write_sectors(
    sectors: &[(&SectorProof, Range<usize>)],
    writer: &mut WitnessWriter,
) -> Result<(), String> {
    let mut paths =
        Paths::new(sectors.iter().flat_map(|(sector, challenges)| {
            &sector.openings[0].inclusion_proofs[challenges.clone()]
        }));
    for (SectorProof { comm_r, openings, .. }, challenges) in sectors {
        let Openings { inclusion_proofs, comm_c, comm_r_last } = &openings[0];
        for commitment in [comm_r_last, comm_c, comm_r] {
            writer.scalar(commitment.0);
        }
        writer.input(comm_r.0);
        if poseidon::hash(writer, &[comm_c.0, comm_r_last.0]) != comm_r.0 {
            return Err("comm_r is not the hash of comm_c and comm_r_last".into());
        }
        for challenge in challenges.clone() {
            let leaf = writer.scalar(inclusion_proofs[challenge].leaf());
            paths
                .open_next(writer, leaf)
                .map_err(|problem| format!("challenge {challenge}: {problem}"))?;
        }
    }
    Ok(())
}

/// The rest of an error message, which lists further damaged sectors. Only the first few are listed
/// with their problems.
fn list_more(damage: &[(String, String)]) -> String {
    const DETAILED: usize = 9;
    let item = |(index, (sector, problem)): (usize, &(String, String))| match index {
        ..DETAILED => format!("; {sector}: {problem}"),
        _ => format!("; {sector}"),
    };
    damage.iter().enumerate().map(item).collect()
}

impl WitnessGenerator for PoSt {
    fn circuit(&self) -> CircuitId {
        self.scheme.circuit
    }

    fn partitions(&self) -> usize {
        1
    }

    fn blocks(&self) -> usize {
        self.scheme.params.sector_count / self.instances_in_block()
    }

    /// These are computed here because upstream's function cannot compute them from the sectors of
    /// a single partition, unless that partition is the first. Decoding has checked that each path
    /// opens its challenged node.
    fn public_inputs(&self, _: usize) -> Vec<Fr> {
        let of_instance = |instance| {
            let (sector_index, challenges) = self.opened_by(instance);
            let sector = &self.sectors[sector_index];
            let paths = &sector.openings[0].inclusion_proofs[challenges];
            std::iter::once(sector.comm_r.0).chain(paths.iter().map(|path| path.position().into()))
        };
        (0..self.scheme.params.sector_count).flat_map(of_instance).collect()
    }

    fn prefix(&self, _: usize, _: &mut WitnessWriter) -> Result<(), String> {
        Ok(())
    }

    fn block(&self, _: usize, block: usize, writer: &mut WitnessWriter) -> Result<(), String> {
        let count = self.instances_in_block();
        let instances = (count * block..).take(count).map(|instance| self.opened_by(instance));
        write_sectors(
            &Vec::from_iter(
                instances.map(|(index, challenges)| (&self.sectors[index], challenges)),
            ),
            writer,
        )
    }

    fn damaged_sectors(&self) -> Option<String> {
        let damage = self.sectors.par_iter().filter_map(|sector| {
            Some((format!("sector {}", sector.sector_id), check_hashes(sector).err()?))
        });
        let damage: Vec<_> = damage.collect();
        let ((sector, problem), more) = damage.split_first()?;
        Some(format!("{sector}: {problem}{}", list_more(more)))
    }
}
