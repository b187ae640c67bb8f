//! Reads the one JSON object of a request file, in memory that is bounded by the file's size.
//!
//! A `serde_json::Value` of `[0,0,…]` takes 16 times the memory of its text. So this parser accepts
//! only scalars and short lists of strings as the object's values, and refuses anything else at its
//! first token.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::RequestError;
use crate::wire::{AtMost, one_line};

// Both limits are above what a valid request has, so that a request which is slightly too long
// gets the more precise error of its kind of proof.
const MAX_FIELDS: usize = 64;
const MAX_ITEMS: usize = 4096;

/// The object's fields, as a list so that the caller can report a name that comes twice.
pub(super) fn object(text: &str) -> Result<Vec<(String, Value)>, RequestError> {
    let mut parser = serde_json::Deserializer::from_str(text);
    let mut failed_field = None;
    let fields = parser
        .deserialize_map(Fields(&mut failed_field))
        .and_then(|fields| parser.end().map(|()| fields));
    fields.map_err(|error| match (error.is_eof(), failed_field) {
        (true, _) if text.trim_ascii().is_empty() => {
            RequestError::File("it is empty; `proofbay sample` writes an example".into())
        }
        (true, _) => RequestError::File(format!("it is cut short ({error}); copy it again")),
        (false, Some(name)) => super::field_error(&name, one_line(error)),
        (false, None) => RequestError::File(format!(
            "it is not a request in JSON ({}); `proofbay sample` writes an example",
            one_line(error)
        )),
    })
}

/// Visits the object, and stores the name of a field whose value cannot be read.
struct Fields<'a>(&'a mut Option<String>);

impl<'de> Visitor<'de> for Fields<'_> {
    type Value = Vec<(String, Value)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("one object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = Vec::new();
        while let Some(name) = map.next_key::<String>()? {
            if fields.len() == MAX_FIELDS {
                return Err(A::Error::custom("it has too many fields"));
            }
            let value =
                map.next_value_seed(FlatValue).inspect_err(|_| *self.0 = Some(name.clone()))?;
            fields.push((name, value));
        }
        Ok(fields)
    }
}

/// Visits a scalar or a list of strings.
struct FlatValue;

impl<'de> DeserializeSeed<'de> for FlatValue {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for FlatValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number, a string or a list of strings")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Value, A::Error> {
        AtMost::<String, MAX_ITEMS>(Vec::new()).visit_seq(items).map(|list| list.0.into())
    }
}
