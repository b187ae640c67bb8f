//! A request for a proof, as Curio sends it.

use std::fmt::Display;

use crate::{Kind, SectorSize};

/// The size limit for a request or a request file, in bytes. The file of a non-interactive 32 GiB
/// PoRep takes 650 MB.
pub const MAX_REQUEST_BYTES: usize = 1 << 30;

/// The protocol's `SubmitProofRequest`, not yet checked. `docs/reference/requests.md` explains each field.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the protocol defines the fields")]
pub struct Request {
    pub request_id: String,
    pub proof_kind: i32,
    pub sector_size: u64,
    pub registered_proof: u64,
    pub priority: i32,
    pub vanilla_proof: Vec<u8>,
    pub vanilla_proofs: Vec<Vec<u8>>,
    pub sector_number: u64,
    pub miner_id: u64,
    pub randomness: Vec<u8>,
    pub partition_index: u32,
    pub comm_r_old: Vec<u8>,
    pub comm_r_new: Vec<u8>,
    pub comm_d_new: Vec<u8>,
}

/// Why a request is refused.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    /// The file as a whole cannot be read as a request.
    #[error("{0}")]
    File(String),
    /// One field is wrong.
    #[error("{field}: {problem}")]
    Field {
        /// The field, and the place within it.
        field: String,
        /// What is wrong there.
        problem: String,
    },
}

impl RequestError {
    pub(crate) fn field(field: impl Display, problem: impl Display) -> Self {
        Self::Field { field: field.to_string(), problem: problem.to_string() }
    }
}

impl Request {
    /// The kind of proof that it asks for.
    pub fn kind(&self) -> Result<Kind, RequestError> {
        let known = Kind::ALL.into_iter().find(|&kind| kind as i32 + 1 == self.proof_kind);
        known.ok_or_else(|| {
            let problem = format!(
                "is {}; set it to 1 (PoRep), 2 (Snap), 3 (WindowPoSt) or 4 (WinningPoSt)",
                self.proof_kind
            );
            RequestError::field("proof_kind", problem)
        })
    }

    /// The bytes of the vanilla proofs, which make up nearly all of a request.
    pub fn payload_bytes(&self) -> usize {
        self.vanilla_proofs.iter().chain([&self.vanilla_proof]).map(Vec::len).sum()
    }

    /// Splits `registered_proof` into its group of types and its sector size. Fails unless the
    /// group is in `groups`, and `sector_size` is either that size or 0.
    pub(crate) fn registered(
        &self,
        groups: std::ops::Range<u64>,
    ) -> Result<(u64, SectorSize), RequestError> {
        let (group, size) = SectorSize::of_registered(self.registered_proof);
        if !groups.contains(&group) {
            let problem = format!(
                "is {}, but this kind of proof has types {} to {}",
                self.registered_proof,
                5 * groups.start,
                5 * groups.end - 1
            );
            Err(RequestError::field("registered_proof", problem))
        } else if ![0, size.bytes()].contains(&self.sector_size) {
            let problem = format!(
                "is {}, but registered_proof {} is for sectors of {size}",
                self.sector_size, self.registered_proof
            );
            Err(RequestError::field("sector_size", problem))
        } else {
            Ok((group, size))
        }
    }

    /// Upstream's `ProverId`: the miner's id as unsigned LEB128, padded with zeros.
    pub(crate) fn prover_id(&self) -> [u8; 32] {
        let mut id = [0; 32];
        leb128::write::unsigned(&mut &mut id[..], self.miner_id)
            .expect("it takes at most 10 bytes");
        id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prover_id_is_leb128() {
        let id = |miner_id| Request { miner_id, ..Request::default() }.prover_id();
        assert_eq!(id(127)[..2], [0x7f, 0]);
        assert_eq!(id(1000)[..3], [0xe8, 0x07, 0]);
        assert_eq!(id(u64::MAX)[8..11], [0xff, 0x01, 0]);
    }
}
