//! Request files: protobuf's JSON form of a request, or lotus-bench's commit input.

use std::borrow::Cow;
use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::{
    STANDARD, STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT,
};
use serde_json::{Value, json};

use crate::{Kind, MAX_REQUEST_BYTES, Request, RequestError, flat_json, porep};

const KINDS: [&str; 5] = [
    "PROOF_KIND_UNSPECIFIED",
    "POREP_SEAL_COMMIT",
    "SNAP_DEALS_UPDATE",
    "WINDOW_POST_PARTITION",
    "WINNING_POST",
];
const PRIORITIES: [&str; 5] = ["PRIORITY_UNSPECIFIED", "LOW", "NORMAL", "HIGH", "CRITICAL"];

impl Request {
    /// Reads a request file, in UTF-8 or, with a byte-order mark, UTF-16.
    pub fn from_file(bytes: &[u8]) -> Result<Self, RequestError> {
        if bytes.len() > MAX_REQUEST_BYTES {
            return Err(RequestError::File(format!(
                "it is larger than the limit of {MAX_REQUEST_BYTES} bytes"
            )));
        }
        let fields = flat_json::object(&utf8(bytes))?;
        let mut seen = BTreeSet::new();
        if let Some((name, _)) = fields.iter().find(|(name, _)| !seen.insert(plain(name))) {
            return Err(RequestError::field(format!("{name:?}"), "is given twice; remove one"));
        }
        let read =
            if seen.contains("phase1out") { Self::read_commit_input } else { Self::read_field };
        let mut request = Self::default();
        for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            read(&mut request, &plain(name), value)
                .map_err(|problem| RequestError::field(format!("{name:?}"), problem))?;
        }
        if seen.contains("phase1out") {
            request.proof_kind = Kind::PoRep as i32 + 1;
            request.vanilla_proof =
                porep::wrap(request.sector_number, request.sector_size, &request.vanilla_proof);
        }
        Ok(request)
    }

    /// The request in protobuf's JSON form, as grpcurl takes it.
    pub fn to_file(&self) -> Vec<u8> {
        let name = |names: [&str; 5], number: i32| {
            names.get(number as usize).map_or(json!(number), |name| json!(name))
        };
        let mut file = json!({
            "requestId": self.request_id,
            "proofKind": name(KINDS, self.proof_kind),
            "sectorSize": self.sector_size.to_string(),
            "registeredProof": self.registered_proof.to_string(),
            "priority": name(PRIORITIES, self.priority),
            "vanillaProof": STANDARD.encode(&self.vanilla_proof),
            "vanillaProofs": self.vanilla_proofs.iter().map(|proof| STANDARD.encode(proof)).collect::<Vec<_>>(),
            "sectorNumber": self.sector_number.to_string(),
            "minerId": self.miner_id.to_string(),
            "randomness": STANDARD.encode(&self.randomness),
            "partitionIndex": self.partition_index,
            "commROld": STANDARD.encode(&self.comm_r_old),
            "commRNew": STANDARD.encode(&self.comm_r_new),
            "commDNew": STANDARD.encode(&self.comm_d_new),
        });
        if let Some(fields) = file.as_object_mut() {
            fields.retain(|_, value| *value != json!("") && *value != json!([]));
        }
        format!("{file:#}\n").into_bytes()
    }

    fn read_field(&mut self, name: &str, value: &Value) -> Result<(), String> {
        match name {
            "requestid" => self.request_id = value.as_str().ok_or("must be a string")?.into(),
            "proofkind" => self.proof_kind = choice(value, KINDS)?,
            "sectorsize" => self.sector_size = number(value)?,
            "registeredproof" => self.registered_proof = number(value)?,
            "priority" => self.priority = choice(value, PRIORITIES)?,
            "vanillaproof" => self.vanilla_proof = bytes(value)?,
            "vanillaproofs" => {
                let item = |(index, item)| {
                    bytes(item).map_err(|problem| format!("item {index} {problem}"))
                };
                self.vanilla_proofs = value
                    .as_array()
                    .ok_or("must be a list")?
                    .iter()
                    .enumerate()
                    .map(item)
                    .collect::<Result<_, _>>()?;
            }
            "sectornumber" => self.sector_number = number(value)?,
            "minerid" => self.miner_id = number(value)?,
            "randomness" => self.randomness = bytes(value)?,
            "partitionindex" => self.partition_index = number(value)?,
            "commrold" => self.comm_r_old = bytes(value)?,
            "commrnew" => self.comm_r_new = bytes(value)?,
            "commdnew" => self.comm_d_new = bytes(value)?,
            _ => return Err("is not a field of a SubmitProofRequest; check its spelling".into()),
        }
        Ok(())
    }

    /// Leaves the contents of `Phase1Out` in `vanilla_proof`.
    fn read_commit_input(&mut self, name: &str, value: &Value) -> Result<(), String> {
        match name {
            "sectornum" => self.sector_number = number(value)?,
            "sectorsize" => self.sector_size = number(value)?,
            "phase1out" => self.vanilla_proof = bytes(value)?,
            _ => return Err(
                "is not a field of a commit input, which has SectorNum, Phase1Out and SectorSize"
                    .into(),
            ),
        }
        Ok(())
    }
}

fn utf8(bytes: &[u8]) -> Cow<'_, [u8]> {
    let utf16 = |text: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = text.as_chunks().0.iter().copied().map(unit).collect();
        Cow::Owned(String::from_utf16_lossy(&units).into_bytes())
    };
    match bytes {
        [0xef, 0xbb, 0xbf, text @ ..] => text.into(),
        [0xff, 0xfe, text @ ..] => utf16(text, u16::from_le_bytes),
        [0xfe, 0xff, text @ ..] => utf16(text, u16::from_be_bytes),
        text => text.into(),
    }
}

/// A name without what differs between its spellings.
fn plain(name: &str) -> String {
    name.replace('_', "").to_ascii_lowercase()
}

fn number<T: TryFrom<u64>>(value: &Value) -> Result<T, String> {
    // Past 2⁵³ a float is no longer the number that was written.
    let whole =
        |float: f64| (float.fract() == 0.0 && (0.0..9e15).contains(&float)).then_some(float as u64);
    let number = match value {
        Value::String(text) => {
            text.trim().parse().ok().or_else(|| whole(text.trim().parse().ok()?))
        }
        value => value.as_u64().or_else(|| whole(value.as_f64()?)),
    };
    let fitting = number.and_then(|number| number.try_into().ok());
    fitting.ok_or_else(|| {
        format!("must be a whole number that fits in {} bits, and not negative", 8 * size_of::<T>())
    })
}

fn choice(value: &Value, names: [&str; 5]) -> Result<i32, String> {
    let named = value
        .as_str()
        .and_then(|text| names.iter().position(|name| name.eq_ignore_ascii_case(text.trim())));
    let index = named.or_else(|| number(value).ok().filter(|&index| index < names.len()));
    index
        .map(|index| index as i32)
        .ok_or_else(|| format!("must be one of {}, or its number", names[1..].join(", ")))
}

fn bytes(value: &Value) -> Result<Vec<u8>, String> {
    base64(value.as_str().ok_or("must be a string in base64")?)
}

/// Either alphabet of base64, padded or not, on one line or several.
pub(crate) fn base64(text: &str) -> Result<Vec<u8>, String> {
    STANDARD_PAD_INDIFFERENT.decode(text).or_else(|error| {
        let text: String = text.split_ascii_whitespace().collect();
        let decoded = STANDARD_PAD_INDIFFERENT
            .decode(&text)
            .or_else(|_| URL_SAFE_PAD_INDIFFERENT.decode(&text));
        decoded.map_err(|_| format!("is not base64: {error}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request() -> Request {
        Request {
            request_id: "é".into(),
            proof_kind: 3,
            sector_size: 2048,
            registered_proof: 10,
            priority: 4,
            vanilla_proofs: vec![vec![0xfb, 0xff], vec![]],
            miner_id: u64::MAX,
            comm_r_old: vec![1],
            ..Request::default()
        }
    }

    #[test]
    fn every_spelling_gives_one_request() {
        let ours = String::from_utf8(request().to_file()).unwrap();
        let theirs = r#"{"request_id": "é", "proof_kind": 3, "sector_size": 2.048e3, "RegisteredProof": " 10", "priority": "critical",
            "vanilla_proofs": ["-_8", ""], "miner_id": 18446744073709551615, "comm_r_old": "AQ\n==", "randomness": null}"#;
        let utf16 = |unit: fn(u16) -> [u8; 2]| {
            format!("\u{feff}{ours}").encode_utf16().flat_map(unit).collect::<Vec<_>>()
        };
        let files = [
            ours.clone().into(),
            theirs.into(),
            format!("\u{feff}{}", ours.replace('\n', "\r\n")).into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ];
        for file in files {
            assert_eq!(Request::from_file(&file).unwrap(), request());
        }
    }

    #[test]
    fn a_wrong_file_is_told_its_cause() {
        for (file, cause) in [
            (" \n", "empty"),
            (r#"{"minerId": "10"#, "cut short"),
            ("<html>", "not a request in JSON"),
            ("[]", "one object"),
            (r#"{"minerId": 1, "miner_id": 2}"#, r#""miner_id": is given twice"#),
            (r#"{"miner": 1}"#, r#""miner": is not a field"#),
            (r#"{"vanillaProofs": [0]}"#, r#""vanillaProofs": invalid type"#),
            (r#"{"minerId": {}}"#, r#""minerId": invalid type"#),
            (
                &format!(r#"{{"vanillaProofs": [{}""]}}"#, r#""","#.repeat(5000)),
                "more than 4096 items",
            ),
            (r#"{"minerId": -1}"#, "whole number"),
            (r#"{"partitionIndex": 4294967296}"#, "32 bits"),
            (r#"{"proofKind": "SEAL"}"#, "POREP_SEAL_COMMIT"),
            (r#"{"vanillaProofs": ["AQ", "!"]}"#, "item 1 is not base64"),
            (r#"{"Phase1Out": "AQ", "minerId": 1}"#, "commit input"),
        ] {
            let message = Request::from_file(file.as_bytes()).unwrap_err().to_string();
            assert!(message.contains(cause), "{file}: {message}");
        }
    }
}
