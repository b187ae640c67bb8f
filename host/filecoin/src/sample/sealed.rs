//! Small samples, from sectors that upstream's own API seals in a temporary folder.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::Result;
use filecoin_proofs::{
    PaddedBytesAmount, PieceInfo, PoRepConfig, PrivateReplicaInfo, SealPreCommitOutput,
    SectorShapeBase as Tree, SectorUpdateConfig, UnpaddedBytesAmount,
};
use filecoin_proofs_api::seal::{SealCommitPhase1Output, VanillaSealProof};
use filecoin_proofs_api::{ApiFeature, RegisteredSealProof};
use rand::Rng;
use tempfile::TempDir;

use super::parent_cache;
use crate::porep::{seal_proof, to_commit_input};
use crate::post::post_proof;
use crate::wire::to_bincode;
use crate::{CircuitId, Kind, Request, SectorSize};

pub(super) fn fill(circuit: CircuitId, request: &mut Request, rng: &mut impl Rng) -> Result<()> {
    let (group, size) = SectorSize::of_registered(request.registered_proof);
    let sealed_as = seal_proof(if circuit.kind == Kind::PoRep { group } else { 1 }, size);
    parent_cache::make_sound(sealed_as)?;
    match circuit.kind {
        Kind::PoRep => porep(&Sector::seal(sealed_as, request, 0, rng)?, request, rng),
        Kind::Snap => snap(&Sector::seal(sealed_as, request, 0, rng)?, request, rng),
        Kind::WindowPoSt | Kind::WinningPoSt => {
            let config = post_proof(group, size).as_v1_config();
            let sectors: Vec<_> = (0..config.sector_count as u64)
                .map(|sector_index| Sector::seal(sealed_as, request, sector_index, rng))
                .collect::<Result<_>>()?;
            let ids: Vec<_> = sectors.iter().map(|sector| sector.id.into()).collect();
            let randomness = request.randomness[..].try_into()?;
            let challenges = filecoin_proofs::generate_fallback_sector_challenges::<Tree>(
                &config,
                randomness,
                &ids,
                request.prover_id(),
            )?;
            for (sector, id) in sectors.iter().zip(ids) {
                let replica = PrivateReplicaInfo::<Tree>::new(
                    sector.files.replica(),
                    sector.commitments.comm_r,
                    sector.files.cache(),
                )?;
                request.vanilla_proofs.push(to_bincode(
                    &filecoin_proofs::generate_single_vanilla_proof(
                        &config,
                        id,
                        &replica,
                        &challenges[&id],
                    )?,
                ));
            }
            Ok(())
        }
    }
}

fn porep(sector: &Sector, request: &mut Request, rng: &mut impl Rng) -> Result<()> {
    let Sector { registered_proof, id, ticket, ref files, ref commitments } = *sector;
    let config = registered_proof.as_v1_config();
    let prover = request.prover_id();
    let pieces = &files.pieces;
    if config.feature_enabled(ApiFeature::SyntheticPoRep) {
        filecoin_proofs::generate_synth_proofs::<_, Tree>(
            &config,
            files.cache(),
            files.replica(),
            prover,
            id.into(),
            ticket,
            commitments.clone(),
            pieces,
        )?;
    }
    let filecoin_proofs::SealCommitPhase1Output {
        vanilla_proofs,
        comm_r,
        comm_d,
        replica_id,
        seed,
        ticket,
    } = filecoin_proofs::seal_commit_phase1::<_, Tree>(
        &config,
        files.cache(),
        files.replica(),
        prover,
        id.into(),
        ticket,
        rng.r#gen(),
        commitments.clone(),
        pieces,
    )?;
    let vanilla_proofs = match request.sector_size == SectorSize::KiB2.bytes() {
        true => VanillaSealProof::StackedDrg2KiBV1(vanilla_proofs),
        false => VanillaSealProof::StackedDrg8MiBV1(vanilla_proofs),
    };
    let output = SealCommitPhase1Output {
        registered_proof,
        vanilla_proofs,
        comm_r,
        comm_d,
        replica_id,
        seed,
        ticket,
    };
    request.vanilla_proof = to_commit_input(id, request.sector_size, &serde_json::to_vec(&output)?);
    Ok(())
}

fn snap(old: &Sector, request: &mut Request, rng: &mut impl Rng) -> Result<()> {
    let porep_config = old.registered_proof.as_v1_config();
    let config = SectorUpdateConfig::from_porep_config(&porep_config);
    let new = Files::stage(&porep_config, rng)?;
    let old_replica = &old.files.replica();
    let old_cache = &old.files.cache();
    let comm_r_old = old.commitments.comm_r;
    let encoded = filecoin_proofs::encode_into::<Tree>(
        &config,
        &new.replica(),
        &new.cache(),
        old_replica,
        old_cache,
        &new.staged(),
        &new.pieces,
    )?;
    let comm_r_new = encoded.comm_r_new;
    let comm_d_new = encoded.comm_d_new;
    let partitions = filecoin_proofs::generate_partition_proofs::<Tree>(
        config,
        comm_r_old,
        comm_r_new,
        comm_d_new,
        old_replica,
        old_cache,
        &new.replica(),
        &new.cache(),
    )?;
    request.vanilla_proofs = partitions.iter().map(to_bincode).collect();
    [request.comm_r_old, request.comm_r_new, request.comm_d_new] =
        [comm_r_old, comm_r_new, comm_d_new].map(Vec::from);
    Ok(())
}

struct Sector {
    registered_proof: RegisteredSealProof,
    id: u64,
    ticket: [u8; 32],
    files: Files,
    commitments: SealPreCommitOutput,
}

impl Sector {
    /// Seals random data as the sector at `sector_index` in `request`.
    fn seal(
        registered_proof: RegisteredSealProof,
        request: &Request,
        sector_index: u64,
        rng: &mut impl Rng,
    ) -> Result<Self> {
        let config = registered_proof.as_v1_config();
        let id = request.sector_number + sector_index;
        let ticket = rng.r#gen();
        let files = Files::stage(&config, rng)?;
        let labels = filecoin_proofs::seal_pre_commit_phase1::<_, _, _, Tree>(
            &config,
            files.cache(),
            files.staged(),
            files.replica(),
            request.prover_id(),
            id.into(),
            ticket,
            &files.pieces,
        )?;
        let commitments = filecoin_proofs::seal_pre_commit_phase2(
            &config,
            labels,
            files.cache(),
            files.replica(),
        )?;
        Ok(Self { registered_proof, id, ticket, files, commitments })
    }
}

/// A sector's data, replica and cache.
struct Files {
    folder: TempDir,
    pieces: [PieceInfo; 1],
}

impl Files {
    /// Creates a sector's files: one piece of random data that fills the sector, a blank replica
    /// and an empty cache folder.
    fn stage(config: &PoRepConfig, rng: &mut impl Rng) -> Result<Self> {
        let mut files = Self { folder: TempDir::new()?, pieces: Default::default() };
        let length = UnpaddedBytesAmount::from(PaddedBytesAmount::from(config.sector_size));
        let mut data = vec![0; length.into()];
        rng.fill_bytes(&mut data);
        files.pieces[0] =
            filecoin_proofs::add_piece(&data[..], File::create(files.staged())?, length, &[])?.0;
        File::create(files.replica())?.set_len(config.sector_size.into())?;
        fs::create_dir(files.cache())?;
        Ok(files)
    }

    fn staged(&self) -> PathBuf {
        self.folder.path().join("staged")
    }

    fn replica(&self) -> PathBuf {
        self.folder.path().join("replica")
    }

    fn cache(&self) -> PathBuf {
        self.folder.path().join("cache")
    }
}
