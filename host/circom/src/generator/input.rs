//! Reading an `input.json` into named lists of field elements.

use std::fmt::{self, Write};
use std::sync::LazyLock;

use num_bigint::BigUint;
use serde::Deserializer;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::GeneratorError;
use super::error::quoted;

/// The most bytes that an input may have, both as text and once it is parsed.
const MOST_BYTES: usize = 256 << 20;
/// How deeply arrays and objects may be nested.
const MOST_LEVELS: usize = 32;
/// The most digits that one number may have. Converting a number takes time quadratic in its length.
const MOST_DIGITS: usize = 4096;

/// The order r of BLS12-381's groups.
static PRIME: LazyLock<BigUint> = LazyLock::new(|| {
    (BigUint::from(0x73eda753299d7d483339d80809a1d805u128) << 128)
        + BigUint::from(0x53bda402fffe5bfeffffffff00000001u128)
});

/// One signal, or one array of signals. A bus's field has a name such as `points[1].x`.
pub(super) struct Input {
    pub(super) name: String,
    /// The values, reduced modulo the prime and in little-endian bytes. Nested arrays are flattened.
    pub(super) values: Vec<[u8; 32]>,
    pub(super) is_array: bool,
}

pub(super) fn parse(json: &[u8]) -> Result<Vec<Input>, GeneratorError> {
    if json.len() > MOST_BYTES {
        return Err(GeneratorError::Input(too_large()));
    }
    let json = encoding_rs::UTF_8.decode(json).0;
    // Parsing to a `RawValue` finds only errors of syntax, whose messages have a position and no value.
    let root: &RawValue = serde_json::from_str(&json)
        .map_err(|error| GeneratorError::Input(format!("the input is not JSON: {error}")))?;
    if !root.get().starts_with('{') {
        return Err(GeneratorError::Input(
            r#"the input must be a JSON object, such as {"a": "3", "b": ["1", "2"]}"#.into(),
        ));
    }
    let mut parser = Parser::default();
    parser.read_inputs(root).map_err(GeneratorError::Input)?;
    Ok(parser.inputs)
}

fn too_large() -> String {
    format!(
        "the input is over the limit of {} MiB, as text or at 32 bytes a value; \
         make the witness yourself, and prove from the .wtns file",
        MOST_BYTES >> 20
    )
}

#[derive(Default)]
struct Parser {
    inputs: Vec<Input>,
    /// Where the parser is, such as `points[1].x`.
    path: String,
    level: usize,
    parsed_bytes: usize,
}

impl Parser {
    /// Descends into objects and arrays of objects, which stand for buses. Any other value becomes one input.
    fn read_inputs(&mut self, json: &RawValue) -> Result<(), String> {
        let innermost = json.get().trim_start_matches(|c: char| c == '[' || c.is_whitespace());
        if innermost.starts_with('{') {
            return self.for_each_child(json, Self::read_inputs);
        }
        self.count_bytes(size_of::<Input>() + self.path.len())?;
        let mut values = Vec::new();
        self.read_values(json, &mut values)?;
        let is_array = json.get().starts_with('[');
        self.inputs.push(Input { name: self.path.clone(), values, is_array });
        Ok(())
    }

    fn read_values(&mut self, json: &RawValue, values: &mut Vec<[u8; 32]>) -> Result<(), String> {
        if json.get().starts_with('[') {
            return self.for_each_child(json, |parser, child| parser.read_values(child, values));
        }
        self.count_bytes(32)?;
        let value = field_element(json.get());
        values.push(value.map_err(|cause| format!("the input {} {cause}", quoted(&self.path)))?);
        Ok(())
    }

    fn count_bytes(&mut self, bytes: usize) -> Result<(), String> {
        self.parsed_bytes += bytes;
        if self.parsed_bytes > MOST_BYTES { Err(too_large()) } else { Ok(()) }
    }

    /// Calls `read` for each element of an array or member of an object. During each call, `self.path` names
    /// that element or member.
    fn for_each_child(
        &mut self,
        json: &RawValue,
        mut read: impl FnMut(&mut Self, &RawValue) -> Result<(), String>,
    ) -> Result<(), String> {
        if self.level == MOST_LEVELS {
            let name = quoted(&self.path);
            return Err(format!("the input {name} is nested over {MOST_LEVELS} levels deep"));
        }
        self.level += 1;
        let parent = self.path.len();
        let mut outcome = Ok(());
        let children = Children(|step: Step, child: &RawValue| {
            let _ = match step {
                Step::Index(index) => write!(self.path, "[{index}]"),
                Step::Key(key) if parent == 0 => write!(self.path, "{key}"),
                Step::Key(key) => write!(self.path, ".{key}"),
            };
            outcome = read(self, child);
            self.path.truncate(parent);
            outcome.is_ok()
        });
        let visited = serde_json::Deserializer::from_str(json.get()).deserialize_any(children);
        self.level -= 1;
        outcome.and(visited.map_err(|_| "a name in the input is not valid Unicode".into()))
    }
}

enum Step {
    Index(usize),
    Key(String),
}

/// Passes each child to a function, unparsed, until the function returns false.
struct Children<F>(F);

impl<'de, F: FnMut(Step, &RawValue) -> bool> Visitor<'de> for Children<F> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an array or an object")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<(), A::Error> {
        for index in 0.. {
            let Some(child) = elements.next_element()? else { break };
            if !self.0(Step::Index(index), child) {
                return Err(de::Error::custom("stopped"));
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<(), A::Error> {
        while let Some((key, child)) = members.next_entry()? {
            if !self.0(Step::Key(key), child) {
                return Err(de::Error::custom("stopped"));
            }
        }
        Ok(())
    }
}

const NOT_A_NUMBER: &str =
    r#"is not a whole number; write one as 12, "12", "-12" or "0x0c", without separators"#;

/// Converts one JSON value to a field element. An error is the end of a sentence that begins with the input's
/// name.
fn field_element(json: &str) -> Result<[u8; 32], String> {
    let too_long = || format!("has more than {MOST_DIGITS} digits");
    if json.len() > MOST_DIGITS + r#""-0x""#.len() {
        return Err(too_long());
    }
    let text = match json.as_bytes()[0] {
        b'"' => serde_json::from_str::<String>(json).map_err(|_| NOT_A_NUMBER)?,
        b't' => "1".into(),
        b'f' => "0".into(),
        b'n' | b'{' => return Err(NOT_A_NUMBER.into()),
        _ => {
            let (mantissa, exponent) = json.split_once(['e', 'E']).unwrap_or((json, "0"));
            let exponent: i16 = exponent.parse().map_err(|_| too_long())?;
            if exponent.unsigned_abs() as usize > MOST_DIGITS {
                return Err(too_long());
            }
            without_point(mantissa, exponent).ok_or(NOT_A_NUMBER)?
        }
    };
    let mut bytes = [0; 32];
    let reduced = reduce(text.trim()).ok_or(NOT_A_NUMBER)?.to_bytes_le();
    bytes[..reduced.len()].copy_from_slice(&reduced);
    Ok(bytes)
}

/// Writes mantissa × 10^exponent in plain digits, if it is a whole number.
fn without_point(mantissa: &str, exponent: i16) -> Option<String> {
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    let shift = isize::from(exponent) - fraction.len() as isize;
    let zeros = "0".repeat(shift.unsigned_abs());
    if shift >= 0 { Some(digits + &zeros) } else { digits.strip_suffix(&zeros).map(Into::into) }
}

fn reduce(text: &str) -> Option<BigUint> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ => (10, unsigned),
    };
    // Check the digits here, because `parse_bytes` would also accept a second sign, and underscores.
    if !digits.chars().all(|digit| digit.is_digit(radix)) {
        return None;
    }
    let magnitude = BigUint::parse_bytes(digits.as_bytes(), radix)? % &*PRIME;
    Some(if text.starts_with('-') { (&*PRIME - magnitude) % &*PRIME } else { magnitude })
}
