//! Request files: protobuf's JSON form of a `SubmitProofRequest`, lotus-bench's commit input, or a
//! bare Commit1 output.
//!
//! [`bounded_json`] parses the file within the memory limits, [`normalise`] rewrites the spellings
//! that protobuf does not allow, and prost-reflect decodes each field as `proving.proto` says.

mod bounded_json;
mod message;
mod normalise;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt::Display;

use proofbay_groth16::OutputKind;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind as FieldType, SerializeOptions};
use serde_json::{Value, json};
use serde_path_to_error::{Segment, Track};

use self::message::DESCRIPTOR;
use crate::wire::one_line;
use crate::{Kind, MAX_REQUEST_BYTES, Request, RequestError, porep};

impl Request {
    /// Recognises the files that [`Self::to_file`] writes. The start of a file is enough for that,
    /// because the short fields come before the vanilla proofs.
    pub const FILE: OutputKind = OutputKind {
        name: "a request file that proofbay wrote",
        recognises: |head| {
            head.starts_with(b"{") && String::from_utf8_lossy(head).contains("\n  \"proofKind\": ")
        },
    };

    /// Reads a request file, in UTF-8 or, with a byte-order mark, UTF-16.
    pub fn from_file(bytes: &[u8]) -> Result<Self, RequestError> {
        if bytes.len() > MAX_REQUEST_BYTES {
            return Err(RequestError::File(format!(
                "it is larger than the limit of {MAX_REQUEST_BYTES} bytes"
            )));
        }
        let text = encoding_rs::UTF_8.decode(bytes).0;
        let fields = match bounded_json::object(&text) {
            Err(_) if is_commit1_output(&text) => {
                let vanilla_proof = text.into_owned().into_bytes();
                return Ok(Self {
                    proof_kind: Kind::PoRep as i32 + 1,
                    vanilla_proof,
                    ..Self::default()
                });
            }
            fields => fields?,
        };
        let mut names = BTreeSet::new();
        if let Some((name, _)) =
            fields.iter().find(|(name, _)| !names.insert(normalise::name(name)))
        {
            return Err(field_error(name, "is given twice; remove one"));
        }
        let is_commit_input = names.contains("phase1out");
        let find_field = if is_commit_input { commit_input_field } else { request_field };

        let mut request = Self::default();
        for (name, value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
            let decoded =
                find_field(&normalise::name(&name)).and_then(|field| decode(&field, value));
            let decoded = decoded.map_err(|problem| field_error(&name, problem))?;
            message::merge_into(&mut request, decoded);
        }
        if is_commit_input {
            request.proof_kind = Kind::PoRep as i32 + 1;
            request.vanilla_proof = porep::to_commit_input(
                request.sector_number,
                request.sector_size,
                &request.vanilla_proof,
            );
        }
        Ok(request)
    }

    /// The request in protobuf's JSON form, which grpcurl accepts.
    pub fn to_file(&self) -> Vec<u8> {
        // Fields that are zero are written, because proof type 0 and partition 0 are real values.
        // Empty strings and lists are left out.
        let options = SerializeOptions::new().skip_default_fields(false);
        let mut file = message::from_request(self)
            .serialize_with_options(serde_json::value::Serializer, &options)
            .expect("every value of this message has a JSON form");
        if let Some(fields) = file.as_object_mut() {
            fields.retain(|_, value| *value != json!("") && *value != json!([]));
        }
        format!("{file:#}\n").into_bytes()
    }
}

/// The error for a field of the file. The field's name is shortened and quoted, because it can be
/// any text of any length.
fn field_error(name: &str, problem: impl Display) -> RequestError {
    RequestError::field(format_args!("{:?}", one_line(name)), problem)
}

/// Whether `text` is a `SealCommitPhase1Output`, or the start of one. In that format
/// `vanilla_proofs` is an object whose key names the sector size, whereas in a request it is a
/// list.
fn is_commit1_output(text: &str) -> bool {
    let after_name = text.split_once(r#""vanilla_proofs""#).map(|(_, rest)| rest);
    let skip = |rest, token| str::trim_ascii_start(rest).strip_prefix(token);
    after_name
        .and_then(|rest| [":", "{", "\"StackedDrg"].into_iter().try_fold(rest, skip))
        .is_some()
}

fn request_field(name: &str) -> Result<FieldDescriptor, String> {
    let field = DESCRIPTOR.fields().find(|field| normalise::name(field.name()) == name);
    field.ok_or_else(|| "is not a field of a SubmitProofRequest; check its spelling".into())
}

/// The field of a request that corresponds to the field `name` of a commit input.
fn commit_input_field(name: &str) -> Result<FieldDescriptor, String> {
    match name {
        "sectornum" => request_field("sectornumber"),
        "sectorsize" => request_field("sectorsize"),
        "phase1out" => request_field("vanillaproof"),
        _ => Err("is not a field of a commit input, which has SectorNum, Phase1Out and SectorSize"
            .into()),
    }
}

/// Decodes `value` into a message in which only `field` is set.
fn decode(field: &FieldDescriptor, value: Value) -> Result<DynamicMessage, String> {
    let value = normalise::value(field, value).ok_or_else(|| expectation(field))?;
    let object = Value::from_iter([(field.name(), value)]);
    let mut track = Track::new();
    let deserializer = serde_path_to_error::Deserializer::new(object, &mut track);
    let error = match DynamicMessage::deserialize(DESCRIPTOR.clone(), deserializer) {
        Ok(message) => return Ok(message),
        Err(error) => error.to_string(),
    };
    Err(match (error.strip_prefix("invalid base64: "), track.path().iter().next_back()) {
        (Some(cause), Some(Segment::Seq { index })) => {
            format!("item {index} is not base64: {cause}")
        }
        (Some(cause), _) => format!("is not base64: {cause}"),
        (None, _) => expectation(field),
    })
}

/// Describes the values that `field` accepts, for an error message.
fn expectation(field: &FieldDescriptor) -> String {
    let integer =
        |bits| format!("must be a whole number that fits in {bits} bits, and not negative");
    match field.kind() {
        _ if field.is_list() => "must be a list".into(),
        FieldType::Uint32 => integer(32),
        FieldType::Uint64 => integer(64),
        FieldType::Bytes => "must be a string in base64".into(),
        FieldType::Enum(choices) => {
            let specified = choices.values().filter(|choice| choice.number() != 0);
            let names: Vec<_> = specified.map(|choice| choice.name().to_owned()).collect();
            format!("must be one of {}, or its number", names.join(", "))
        }
        _ => "must be a string".into(),
    }
}
