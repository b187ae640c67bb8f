//! The two tasks that the worker takes, and their parameters as requests for a daemon.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use data_encoding::BASE32_NOPAD;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::proto::cuzk::{ProofKind, SubmitProofRequest};
use crate::requests::{self, parse};

/// Lotus numbers its seal proof types in four groups, each of the five sector sizes.
pub(super) const SEAL_PROOF_TYPES: u64 = 20;
const SECTOR_SIZES: u64 = 5;

/// What a CID has before the 32 bytes of its commitment: the version, the codec, the hash and the length.
const SEALED_PREFIX: [u8; 8] = [0x01, 0x82, 0xe2, 0x03, 0x81, 0xe8, 0x02, 0x20];
const UNSEALED_PREFIX: [u8; 7] = [0x01, 0x81, 0xe2, 0x03, 0x92, 0x20, 0x20];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Task {
    Commit2,
    ProveReplicaUpdate2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct SectorId {
    pub(super) miner: u64,
    pub(super) number: u64,
}

/// The first parameter of both tasks.
#[derive(Clone, Copy, Deserialize)]
pub(super) struct SectorRef {
    #[serde(rename = "ID")]
    pub(super) id: SectorId,
    #[serde(rename = "ProofType")]
    proof_type: i64,
}

/// What the worker answers to a call, and later returns with the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct CallId {
    #[serde(rename = "Sector")]
    pub(super) sector: SectorId,
    #[serde(rename = "ID")]
    pub(super) uuid: Uuid,
}

#[derive(Deserialize)]
struct Cid {
    #[serde(rename = "/")]
    text: String,
}

impl Task {
    pub(super) const ALL: [Self; 2] = [Self::Commit2, Self::ProveReplicaUpdate2];

    /// The worker's method that starts it.
    pub(super) fn method(self) -> &'static str {
        match self {
            Self::Commit2 => "SealCommit2",
            Self::ProveReplicaUpdate2 => "ProveReplicaUpdate2",
        }
    }

    /// The miner's method that takes its result.
    pub(super) fn return_method(self) -> &'static str {
        match self {
            Self::Commit2 => "ReturnSealCommit2",
            Self::ProveReplicaUpdate2 => "ReturnProveReplicaUpdate2",
        }
    }

    /// Its name in the miner's scheduler.
    pub(super) fn task_type(self) -> &'static str {
        match self {
            Self::Commit2 => "seal/v0/commit/2",
            Self::ProveReplicaUpdate2 => "seal/v0/provereplicaupdate/2",
        }
    }

    /// Its kind of proof in a daemon's state.
    pub(super) fn daemon_kind(self) -> &'static str {
        match self {
            Self::Commit2 => "porep-c2",
            Self::ProveReplicaUpdate2 => "snap-update",
        }
    }

    /// The request for a call. `params` are those that follow the sector.
    pub(super) fn request(
        self,
        sector: SectorRef,
        params: &[&RawValue],
    ) -> Result<SubmitProofRequest> {
        let SectorId { miner, number } = sector.id;
        match (self, params) {
            (Self::Commit2, [phase1_out]) => {
                Ok(requests::porep(miner, number, parse("Commit1's output", phase1_out.get())?))
            }
            (Self::ProveReplicaUpdate2, [sector_key, new_sealed, new_unsealed, vanilla_proofs]) => {
                Ok(SubmitProofRequest {
                    registered_proof: update_proof(sector.proof_type)?,
                    comm_r_old: commitment("sectorKey", sector_key, &SEALED_PREFIX)?,
                    comm_r_new: commitment("newSealed", new_sealed, &SEALED_PREFIX)?,
                    comm_d_new: commitment("newUnsealed", new_unsealed, &UNSEALED_PREFIX)?,
                    vanilla_proofs: decode_all("vanillaProofs", vanilla_proofs)?,
                    ..requests::for_sector(ProofKind::SnapDealsUpdate, miner, number)
                })
            }
            _ => bail!(
                "{} has an unknown number of parameters ({}); upgrade proofbay",
                self.method(),
                params.len() + 1
            ),
        }
    }
}

/// As Lotus writes it.
impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.sector.miner, self.sector.number, self.uuid)
    }
}

/// The type of a sector's update proof, which depends only on the sector's size.
fn update_proof(seal_proof: i64) -> Result<u64> {
    let known = u64::try_from(seal_proof).ok().filter(|&number| number < SEAL_PROOF_TYPES);
    let unknown = || format!("ProofType: {seal_proof} is unknown to this worker; upgrade proofbay");
    Ok(known.with_context(unknown)? % SECTOR_SIZES)
}

fn commitment(name: &str, cid: &RawValue, prefix: &[u8]) -> Result<Vec<u8>> {
    let Cid { text } = parse(name, cid.get())?;
    let base32 = text.to_ascii_uppercase();
    let bytes = base32.strip_prefix('B').and_then(|it| BASE32_NOPAD.decode(it.as_bytes()).ok());
    let commitment = bytes.as_deref().and_then(|it| it.strip_prefix(prefix)).unwrap_or_default();
    ensure!(commitment.len() == 32, "{name}: is not the CID of that kind of commitment");
    Ok(commitment.into())
}

fn decode_all(name: &str, list: &RawValue) -> Result<Vec<Vec<u8>>> {
    let texts: Vec<String> = parse(name, list.get())?;
    let decode = |(index, text)| {
        STANDARD.decode(text).with_context(|| format!("{name}.[{index}]: is not base64"))
    };
    texts.into_iter().enumerate().map(decode).collect()
}
