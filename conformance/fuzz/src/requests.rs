//! Filecoin's requests, from their file to their witness.
//!
//! An input is a request file, optionally followed by raw bytes for `vanilla_proof` and then for each of
//! `vanilla_proofs`. A [`SEPARATOR`] comes before each of these parts. That lets the fuzzer mutate a
//! vanilla proof directly, instead of its base64 encoding.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proofbay_filecoin::{
    CircuitId, Job, Kind, Request, RequestError, SectorSize, WitnessPath, sample, trial_request,
};
use proofbay_groth16::Statement;

use crate::Outcome;

/// No request file in UTF-8 holds these bytes.
pub const SEPARATOR: [u8; 4] = *b"\xff\xfe\0#";

/// A request of each kind at 2 KiB, WindowPoSts with taller trees, and a synthetic PoRep.
pub fn seeds() -> Vec<Vec<u8>> {
    let circuit = |name: &str| name.parse::<CircuitId>().expect("the circuit exists");
    let trials = ["porep-2k", "snap-2k", "wpost-2k", "winning-2k", "wpost-32g", "wpost-64g"];
    let mut requests = Vec::from(trials.map(|name| trial_request(circuit(name))));
    // Keep one sector of each large WindowPoSt, because a whole partition takes 58 MB.
    requests[4..].iter_mut().for_each(|request| request.vanilla_proofs.truncate(1));
    requests.push(sample(circuit("porep-2k"), Some(10), 1).expect("a sector can be sealed"));
    // Two seeds are plain files without raw parts: the WindowPoSt request, which is the shortest, and the
    // PoRep's `vanilla_proof`, which is itself a valid request file.
    let files = [requests[2].to_file(), requests[0].vanilla_proof.clone()];
    requests.into_iter().map(with_raw_proofs).chain(files).collect()
}

fn with_raw_proofs(mut request: Request) -> Vec<u8> {
    let mut first = std::mem::take(&mut request.vanilla_proof);
    if matches!(request.kind(), Ok(Kind::PoRep)) {
        // A commit input wraps the proof in base64 once more.
        let input: serde_json::Value = serde_json::from_slice(&first).expect("it is JSON");
        let encoded = input["Phase1Out"].as_str().expect("it is a commit input");
        first = STANDARD.decode(encoded).expect("it is base64");
    }
    let rest = std::mem::take(&mut request.vanilla_proofs);
    [vec![request.to_file(), first], rest].concat().join(&SEPARATOR[..])
}

/// Decodes a request, and computes its witness's values and its public inputs.
pub fn run(input: &[u8]) -> Outcome {
    let mut parts = split(input).into_iter();
    let file = parts.next().unwrap_or_default();
    let mut request = Request::from_file(file).inspect_err(|error| assert_short(error, 0))?;
    if let Some(first) = parts.next() {
        request.vanilla_proof = first.into();
        request.vanilla_proofs = parts.map(Vec::from).collect();
    } else {
        assert!(Request::from_file(&request.to_file()).is_ok_and(|again| again == request));
    }

    let job = Job::new(&request, WitnessPath::Native)
        .inspect_err(|error| assert_short(error, request.vanilla_proofs.len()))?;
    job.witness_bytes()?;
    job.first_block()?;
    let last = job.partitions() - 1;
    job.public_inputs(last);
    // Only small circuits are checked in full, because a large one has thousands of blocks.
    if job.circuit().size <= SectorSize::MiB8 {
        job.check(last)?;
    }
    Ok(())
}

fn split(mut input: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    while let Some(end) = memchr::memmem::find(input, &SEPARATOR) {
        parts.push(&input[..end]);
        input = &input[end + SEPARATOR.len()..];
    }
    parts.push(input);
    parts
}

/// An error goes into logs, so it must be one short line, whatever it quotes from the request. Its length
/// may grow only with the number of `sectors` in a WindowPoSt, since it names each damaged sector.
fn assert_short(error: &RequestError, sectors: usize) {
    let message = error.to_string();
    let is_short = message.len() < 4000 + 300 * sectors;
    assert!(is_short && !message.contains(char::is_control), "{message:?}");
}
