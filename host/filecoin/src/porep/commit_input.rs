//! The text of a PoRep's `vanilla_proof`: JSON in base64 in JSON.
//!
//! For a 32 GiB sector the text has 50 MB, and a lone proof waits while it is decoded. So text in the form
//! that upstream writes is decoded on all threads. Any other text is decoded on one thread, which also
//! finds the cause of an error.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::{
    STANDARD, STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT,
};
use rayon::prelude::*;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::wire::{Challenge, Partitions, Phase1Output};
use crate::wire::from_json;
use crate::{RequestError, SectorSize};

/// How upstream's JSON of a [`Challenge`] begins.
const CHALLENGE_START: &[u8] = br#"{"comm_d_proofs":"#;
/// One parallel task decodes this many groups of four base64 characters.
const TASK_GROUPS: usize = if cfg!(test) { 5 } else { 1 << 18 };

/// Builds a request's `vanilla_proof`. Its format is lotus-bench's commit input: a JSON object that
/// holds the base64 of the JSON of a [`Phase1Output`].
pub(crate) fn to_commit_input(sector: u64, sector_size: u64, phase1_output: &[u8]) -> Vec<u8> {
    let encoded = STANDARD.encode(phase1_output);
    format!(r#"{{"SectorNum":{sector},"Phase1Out":"{encoded}","SectorSize":{sector_size}}}"#)
        .into_bytes()
}

/// The inverse of [`to_commit_input`]. It ignores `SectorNum` and `SectorSize`, because the request
/// gives the sector's number and the proof's type gives its size. A bare Commit1 output, which
/// lacks the wrapper, is accepted too.
pub(crate) fn from_commit_input(vanilla_proof: &[u8]) -> Result<Phase1Output, RequestError> {
    #[derive(Deserialize)]
    struct CommitInput<'a> {
        #[serde(rename = "Phase1Out", borrow)]
        phase1_output: Cow<'a, str>,
    }
    #[derive(Deserialize)]
    struct Bare {
        #[serde(rename = "vanilla_proofs")]
        _proofs: IgnoredAny,
    }
    const FIELD: &str = "vanilla_proof.Phase1Out";
    let input: CommitInput<'_> = match from_json("vanilla_proof", vanilla_proof) {
        Err(_) if serde_json::from_slice::<Bare>(vanilla_proof).is_ok() => {
            return parse("vanilla_proof", vanilla_proof);
        }
        input => input?,
    };
    let json = decode_base64(&input.phase1_output)
        .map_err(|problem| RequestError::field(FIELD, problem))?;
    parse(FIELD, &json)
}

fn parse(field: &str, json: &[u8]) -> Result<Phase1Output, RequestError> {
    parse_in_parallel(json).map_or_else(|| from_json(field, json), Ok)
}

/// Decodes base64 in the standard or the URL-safe alphabet, padded or not, on one line or several.
fn decode_base64(text: &str) -> Result<Vec<u8>, String> {
    let simple = || STANDARD_PAD_INDIFFERENT.decode(text);
    decode_base64_in_parallel(text).map_or_else(simple, Ok).or_else(|error| {
        let text: String = text.split_ascii_whitespace().collect();
        let decoded = STANDARD_PAD_INDIFFERENT
            .decode(&text)
            .or_else(|_| URL_SAFE_PAD_INDIFFERENT.decode(&text));
        decoded.map_err(|_| format!("is not base64: {error}"))
    })
}

/// Decodes standard base64 on one line. `None` for any other text.
fn decode_base64_in_parallel(text: &str) -> Option<Vec<u8>> {
    let text = text.as_bytes();
    let (whole, last) = text.split_at(text.len().saturating_sub(1) / 4 * 4);
    let last = STANDARD_PAD_INDIFFERENT.decode(last).ok()?;
    let mut bytes = vec![0; whole.len() / 4 * 3 + last.len()];
    let (front, back) = bytes.split_at_mut(whole.len() / 4 * 3);
    back.copy_from_slice(&last);
    let tasks = whole.par_chunks(4 * TASK_GROUPS).zip(front.par_chunks_mut(3 * TASK_GROUPS));
    tasks
        .all(|(text, bytes)| STANDARD.decode_slice(text, bytes) == Ok(bytes.len()))
        .then_some(bytes)
}

/// Parses each challenge apart, and then the rest of the text, with each challenge's number in its place.
/// `None` if the text is damaged, or is not laid out as upstream's.
fn parse_in_parallel(json: &[u8]) -> Option<Phase1Output> {
    let starts =
        Vec::from_iter(memchr::memmem::find_iter(json, CHALLENGE_START).chain([json.len()]));
    let parse = |bounds: &[usize]| {
        let text = &json[bounds[0]..bounds[1]];
        let mut values = serde_json::Deserializer::from_slice(text).into_iter::<Challenge>();
        Some((values.next()?.ok()?, &text[values.byte_offset()..]))
    };
    let parsed: Vec<_> = starts.par_windows(2).map(parse).collect::<Option<_>>()?;
    let mut outline = json[..starts[0]].to_vec();
    for (number, (_, following)) in parsed.iter().enumerate() {
        outline.extend(format!(" {number} ").bytes().chain(following.iter().copied()));
    }
    let Phase1Output { registered_proof, vanilla_proofs, comm_r, comm_d, replica_id, seed, ticket } =
        serde_json::from_slice::<Phase1Output<usize>>(&outline).ok()?;
    vanilla_proofs.get().iter().flatten().copied().eq(0..parsed.len()).then_some(())?;

    let mut challenges = parsed.into_iter().map(|(challenge, _)| challenge);
    let partition = |numbers: &Vec<usize>| challenges.by_ref().take(numbers.len()).collect();
    let (_, size) = SectorSize::of_registered(registered_proof as u64);
    let vanilla_proofs =
        Partitions::new(size, vanilla_proofs.get().iter().map(partition).collect());
    Some(Phase1Output {
        registered_proof,
        vanilla_proofs,
        comm_r,
        comm_d,
        replica_id,
        seed,
        ticket,
    })
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::{CircuitId, Kind, trial_request};

    /// Changes, inserts or removes one byte, or changes nothing.
    fn damaged(text: &[u8], rng: &mut impl Rng) -> Vec<u8> {
        let mut text = text.to_vec();
        let place = rng.gen_range(0..=text.len());
        let end = text.len().min(place + rng.gen_range(0..2));
        let new = b"0A=,\"] \n"[rng.gen_range(0..8)];
        text.splice(place..end, rng.gen_bool(0.5).then_some(new));
        text
    }

    #[test]
    fn parallel_base64_gives_the_simple_bytes_or_declines() {
        for seed in 0..2000 {
            let rng = &mut ChaCha8Rng::seed_from_u64(seed);
            let bytes = Vec::from_iter((0..seed % 70).map(|_| rng.r#gen::<u8>()));
            let text = STANDARD.encode(&bytes);
            assert_eq!(decode_base64_in_parallel(&text), Some(bytes), "seed {seed}");
            let text = String::from_utf8(damaged(text.as_bytes(), rng)).unwrap();
            let simple = STANDARD_PAD_INDIFFERENT.decode(&text).ok();
            assert_eq!(decode_base64_in_parallel(&text), simple, "seed {seed}");
        }
    }

    #[test]
    fn parallel_parsing_gives_the_simple_value_or_declines() {
        let circuit = CircuitId { kind: Kind::PoRep, size: SectorSize::KiB2 };
        let request = trial_request(circuit);
        let json = serde_json::to_vec(&from_commit_input(&request.vanilla_proof).unwrap()).unwrap();
        let written = |output: Phase1Output| serde_json::to_vec(&output).unwrap();
        assert!(parse_in_parallel(&json).map(written).as_ref() == Some(&json));
        for seed in 0..300 {
            let json = damaged(&json, &mut ChaCha8Rng::seed_from_u64(seed));
            let simple = serde_json::from_slice(&json).ok().map(written);
            assert!(
                parse_in_parallel(&json).is_none_or(|it| Some(written(it)) == simple),
                "seed {seed}"
            );
        }
    }
}
