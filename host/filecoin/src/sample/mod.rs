//! Valid requests for every circuit, without a sealing farm.
//!
//! Small sectors are [`sealed`] by upstream. For large ones, only the opened nodes are computed.

mod parent_cache;
mod porep;
mod post;
mod sealed;
mod snap;
mod tree;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{CircuitId, Kind, Request, SectorSize};

/// Why a sample could not be made.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say what the variants mean")]
pub enum SampleError {
    #[error("{circuit} has no registered proof type {asked}; its types are {known:?}")]
    OtherType { circuit: CircuitId, asked: u64, known: Vec<u64> },
    #[error(
        "the challenges of this type depend on the whole sealed sector, so it has samples only at 2 KiB and 8 MiB"
    )]
    NeedsSealing,
    #[error("cannot seal a sample sector: {0:#}")]
    Sealing(anyhow::Error),
}

/// A valid request for `circuit`. The same `seed` gives the same request. `registered_proof`
/// defaults to the proof type that Curio uses most. The sectors hold random data.
pub fn sample(
    circuit: CircuitId,
    registered_proof: Option<u64>,
    seed: u64,
) -> Result<Request, SampleError> {
    make(circuit, registered_proof, seed, Purpose::Sample { has_data: true })
}

/// As [`sample`], but for a PoRep above 8 MiB the sector holds only zeros, as a committed-capacity
/// sector does.
pub fn sample_without_data(
    circuit: CircuitId,
    registered_proof: Option<u64>,
    seed: u64,
) -> Result<Request, SampleError> {
    make(circuit, registered_proof, seed, Purpose::Sample { has_data: false })
}

/// The cheapest valid request for `circuit`, which a daemon proves as a key's trial. No sector is
/// sealed for it, even at the small sizes, so making it touches no file.
pub fn trial_request(circuit: CircuitId) -> Request {
    make(circuit, None, 0, Purpose::Trial).expect("the usual type of a circuit needs no sealing")
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Sample { has_data: bool },
    Trial,
}

fn make(
    circuit: CircuitId,
    registered_proof: Option<u64>,
    seed: u64,
    purpose: Purpose,
) -> Result<Request, SampleError> {
    let groups: &[u64] = match circuit.kind {
        Kind::PoRep => &[1, 0, 2, 3],
        Kind::WindowPoSt => &[crate::post::WINDOW_V1_2, crate::post::WINDOW_V1],
        Kind::Snap | Kind::WinningPoSt => &[0],
    };
    let known: Vec<_> = groups.iter().map(|group| 5 * group + circuit.size as u64).collect();
    let asked = registered_proof.unwrap_or(known[0]);
    if !known.contains(&asked) {
        return Err(SampleError::OtherType { circuit, asked, known });
    }

    let rng = &mut ChaCha8Rng::seed_from_u64(seed);
    let mut request = Request {
        request_id: format!("sample-{circuit}-{seed}"),
        proof_kind: circuit.kind as i32 + 1,
        sector_size: circuit.size.bytes(),
        registered_proof: asked,
        sector_number: rng.gen_range(1..1 << 20),
        miner_id: 1000,
        ..Request::default()
    };
    if matches!(circuit.kind, Kind::WindowPoSt | Kind::WinningPoSt) {
        request.randomness = rng.r#gen::<[u8; 32]>().into();
        request.randomness[31] &= 0x3f;
    }
    match circuit.kind {
        _ if circuit.size <= SectorSize::MiB8 && purpose != Purpose::Trial => {
            sealed::fill(circuit, &mut request, rng).map_err(SampleError::Sealing)?
        }
        Kind::PoRep if asked >= 10 => return Err(SampleError::NeedsSealing),
        Kind::PoRep => {
            porep::fill(&mut request, purpose == Purpose::Sample { has_data: true }, rng)
        }
        Kind::Snap => snap::fill(circuit.size, &mut request, rng),
        Kind::WindowPoSt | Kind::WinningPoSt => post::fill(circuit, &mut request, rng),
    }
    Ok(request)
}

#[cfg(test)]
mod tests {
    use proofbay_groth16::Statement;

    use super::*;
    use crate::{Job, WitnessPath};

    /// At 32 GiB and above, a trial is made by the same code as a sample, and the tests in
    /// `tests/suite/circuits.rs` cover the samples.
    #[test]
    fn a_small_circuits_trial_passes_its_checks() {
        for circuit in CircuitId::all().filter(|circuit| circuit.size < SectorSize::GiB32) {
            let job = Job::new(&trial_request(circuit), WitnessPath::Native).unwrap();
            assert!(job.circuit() == circuit && job.check(0).is_ok(), "{circuit}");
        }
    }
}
