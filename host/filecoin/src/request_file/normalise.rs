//! Rewrites the spellings that people and their tools use into the spellings of protobuf's JSON
//! form.

use prost_reflect::{FieldDescriptor, Kind};
use serde_json::Value;

/// A field's name in lower case and without underscores, so that its spellings compare equal.
pub(super) fn name(name: &str) -> String {
    name.replace('_', "").to_ascii_lowercase()
}

/// Rewrites `value` into the form that prost-reflect's decoder accepts for `field`. Returns `None`
/// for a wrong integer or enum value. Those are checked here because the decoder is too lenient: it
/// rounds large floats, and accepts any number for an enum.
pub(super) fn value(field: &FieldDescriptor, mut value: Value) -> Option<Value> {
    match field.kind() {
        Kind::Uint32 | Kind::Uint64 => integer(&value).map(Value::from),
        Kind::Enum(choices) => {
            let name = value.as_str().unwrap_or_default().trim().to_ascii_uppercase();
            let numbered = || choices.get_value(integer(&value)?.try_into().ok()?);
            Some(choices.get_value_by_name(&name).or_else(numbered)?.number().into())
        }
        Kind::Bytes => {
            join_lines(&mut value);
            Some(value)
        }
        _ => Some(value),
    }
}

/// An integer that may be quoted, have spaces around it, or be written like `2.048e3`.
fn integer(value: &Value) -> Option<u64> {
    // Past 2⁵³ a float is no longer the number that was written.
    let exact =
        |float: f64| (float.fract() == 0.0 && (0.0..9e15).contains(&float)).then_some(float as u64);
    match value.as_str().map(str::trim) {
        Some(text) => text.parse().ok().or_else(|| exact(text.parse().ok()?)),
        None => value.as_u64().or_else(|| exact(value.as_f64()?)),
    }
}

/// Removes the white space from base64 that is wrapped over several lines.
fn join_lines(value: &mut Value) {
    match value {
        // A PoRep has 70 MB of base64, so first check whether there is any white space. The
        // compiler vectorises this `fold`, but not `any` or `retain`.
        Value::String(text) if text.bytes().fold(u8::MAX, u8::min) <= b' ' => {
            text.retain(|c| !c.is_ascii_whitespace());
        }
        Value::Array(items) => items.iter_mut().for_each(join_lines),
        _ => {}
    }
}
