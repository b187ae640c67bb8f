//! snarkjs's JSON: proofs, public signals, and the points that they and a verification key hold.
//!
//! A number is a decimal string. A point is `[x, y, "1"]`, where each coordinate in G2 is `[c0, c1]`.

use blstrs::{G1Affine, G2Affine};
use group::UncompressedEncoding;
use num_bigint::BigUint;
use proofbay_groth16::{Fr, OutputKind, Proof};
use serde_json::{Value, json};

use crate::container::known_kind;
use crate::error::{Damage, FileError, FileKind, require};

/// The most digits that a number may have. A valid coordinate has at most 115, and parsing takes time
/// quadratic in a number's length.
const MAX_DIGITS: usize = 256;
const COORDINATE_BYTES: usize = 48;

/// A `proof.json`.
#[derive(Clone, Debug, PartialEq)]
pub struct ProofFile(pub Proof);

/// A `public.json`: a circuit's outputs, and then its public inputs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicFile(pub Vec<Fr>);

impl ProofFile {
    /// Recognises an earlier `proof.json`, which a new one may overwrite.
    pub const OUTPUT: OutputKind = OutputKind {
        name: "a proof.json",
        recognises: |bytes| parse(bytes).is_ok_and(|json| json.get("pi_a").is_some()),
    };

    /// Reads a `proof.json`. Fails unless all three points are finite, on their curves and in their
    /// subgroups.
    pub fn parse(bytes: &[u8]) -> Result<Self, FileError> {
        let read = || {
            let json = parse(bytes)?;
            expect_groth16_on_bls12_381(&json)?;
            Ok(Self(Proof {
                a: field(&json, "pi_a")?,
                b: field(&json, "pi_b")?,
                c: field(&json, "pi_c")?,
            }))
        };
        read().map_err(|damage: Damage| damage.of(FileKind::Proof))
    }

    /// As snarkjs writes it.
    pub fn to_json(&self) -> Value {
        let Proof { a, b, c } = &self.0;
        json!({"pi_a": a.to_json(), "pi_b": b.to_json(), "pi_c": c.to_json(), "protocol": "groth16", "curve": "bls12381"})
    }
}

impl PublicFile {
    /// Recognises an earlier `public.json`, which a new one may overwrite. Only the start of a large file is
    /// available to the check, so it looks at the characters and does not parse them.
    pub const OUTPUT: OutputKind = OutputKind {
        name: "a public.json",
        recognises: |bytes| {
            let is_usual = |byte: &u8| {
                byte.is_ascii_digit() || byte.is_ascii_whitespace() || b"[],\"".contains(byte)
            };
            bytes.trim_ascii_start().starts_with(b"[") && bytes.iter().all(is_usual)
        },
    };

    /// Reads a `public.json`. Fails unless every signal is below the prime.
    pub fn parse(bytes: &[u8]) -> Result<Self, FileError> {
        let signal = |(index, json): (usize, &Value)| {
            let value = number(json)
                .and_then(|number| Fr::from_bytes_be(&big_endian(&number)?).into_option());
            value.ok_or_else(|| {
                Damage::Malformed(format!(
                    "signal {index} is not a number from 0 to below the prime"
                ))
            })
        };
        let read = || match parse(bytes)? {
            Value::Array(signals) => {
                Ok(Self(signals.iter().enumerate().map(signal).collect::<Result<_, _>>()?))
            }
            _ => Err(Damage::OtherKind("not a list")),
        };
        read().map_err(|damage| damage.of(FileKind::Public))
    }

    /// As snarkjs writes it.
    pub fn to_json(&self) -> Value {
        self.0.iter().map(|signal| decimal(&signal.to_bytes_be())).collect()
    }
}

/// Parses JSON in UTF-8 or, after a byte-order mark, in UTF-16.
pub(crate) fn parse(bytes: &[u8]) -> Result<Value, Damage> {
    serde_json::from_str(&encoding_rs::UTF_8.decode(bytes).0).map_err(|error| {
        match known_kind(bytes).filter(|_| !bytes.starts_with(b"{")) {
            Some(kind) => Damage::OtherKind(kind),
            None => Damage::Malformed(format!("it is not JSON: {error}")),
        }
    })
}

/// Checks the fields `protocol` and `curve`. Either may be absent, because other provers leave them out.
pub(crate) fn expect_groth16_on_bls12_381(json: &Value) -> Result<(), Damage> {
    if !json.is_object() {
        return Err(Damage::OtherKind("not a JSON object"));
    }
    let name = |field: &str| {
        let letters = json.get(field)?.as_str()?.chars().filter(char::is_ascii_alphanumeric);
        Some(letters.take(32).collect::<String>().to_lowercase())
    };
    match (
        name("protocol").filter(|it| it != "groth16"),
        name("curve").filter(|it| it != "bls12381"),
    ) {
        (Some(protocol), _) => Err(Damage::Protocol(protocol)),
        (_, Some(curve)) if curve == "bn128" => {
            Err(Damage::Curve("the curve BN254, which snarkjs calls bn128".into()))
        }
        (_, Some(curve)) => Err(Damage::Curve(format!("the curve {curve}"))),
        (None, None) => Ok(()),
    }
}

/// Reads the point in the field `name` of a JSON object.
pub(crate) fn field<P: JsonPoint>(json: &Value, name: &str) -> Result<P, Damage> {
    require!(json.get(name).is_some(), "it has no {name}");
    point(&json[name], name)
}

/// Reads a point, which must be finite and in the subgroup. `name` is for the error message.
pub(crate) fn point<P: JsonPoint>(json: &Value, name: &str) -> Result<P, Damage> {
    let bad = |problem| Damage::Malformed(format!("its {name} {problem}"));
    let numbers =
        P::coordinates(json).and_then(|it| it.into_iter().map(number).collect::<Option<Vec<_>>>());
    let numbers = numbers.ok_or_else(|| bad("is not a finite point in affine coordinates"))?;
    let mut encoding = P::Uncompressed::default();
    for (target, number) in encoding.as_mut().chunks_mut(COORDINATE_BYTES).zip(&numbers) {
        // The encoding keeps its flags in the top three bits, which a number of over 381 bits would set.
        let bytes = big_endian::<COORDINATE_BYTES>(number).filter(|_| number.bits() <= 381);
        target.copy_from_slice(
            &bytes.ok_or_else(|| bad("has a coordinate that is not below the prime"))?,
        );
    }
    // blst refuses a coordinate that is not reduced, and (0, 0).
    if P::from_uncompressed_unchecked(&encoding).into_option().is_none() {
        return Err(bad("is not on the curve"));
    }
    P::from_uncompressed(&encoding).into_option().ok_or_else(|| bad("is not in the subgroup"))
}

pub(crate) trait JsonPoint: UncompressedEncoding {
    /// Returns the coordinates in the order of the uncompressed encoding, or `None` if `json` does not have
    /// the form of a finite point.
    fn coordinates(json: &Value) -> Option<Vec<&Value>>;

    fn to_json(&self) -> Value;
}

impl JsonPoint for G1Affine {
    fn coordinates(json: &Value) -> Option<Vec<&Value>> {
        let [x, y, z] = items(json)?;
        (number(z)? == 1u8.into()).then(|| vec![x, y])
    }

    fn to_json(&self) -> Value {
        let numbers = Vec::from_iter(self.to_uncompressed().chunks(COORDINATE_BYTES).map(decimal));
        json!([numbers[0], numbers[1], "1"])
    }
}

impl JsonPoint for G2Affine {
    fn coordinates(json: &Value) -> Option<Vec<&Value>> {
        let [x, y, z] = items(json)?;
        let ([x0, x1], [y0, y1], [z0, z1]) = (items(x)?, items(y)?, items(z)?);
        (number(z0)? == 1u8.into() && number(z1)? == BigUint::ZERO).then(|| vec![x1, x0, y1, y0])
    }

    fn to_json(&self) -> Value {
        let numbers = Vec::from_iter(self.to_uncompressed().chunks(COORDINATE_BYTES).map(decimal));
        json!([[numbers[1], numbers[0]], [numbers[3], numbers[2]], ["1", "0"]])
    }
}

fn items<const N: usize>(json: &Value) -> Option<&[Value; N]> {
    json.as_array()?[..].try_into().ok()
}

/// Reads a decimal or `0x` string, or a JSON integer that fits in a `u64`. A larger JSON number would have
/// been rounded.
fn number(json: &Value) -> Option<BigUint> {
    let Some(text) = json.as_str() else { return json.as_u64().map(Into::into) };
    let (digits, radix) = text.strip_prefix("0x").map_or((text, 10), |digits| (digits, 16));
    let is_plain =
        digits.len() <= MAX_DIGITS && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_plain.then(|| BigUint::parse_bytes(digits.as_bytes(), radix))?
}

fn big_endian<const N: usize>(number: &BigUint) -> Option<[u8; N]> {
    let digits = number.to_bytes_be();
    let mut bytes = [0; N];
    bytes[N.checked_sub(digits.len())?..].copy_from_slice(&digits);
    Some(bytes)
}

fn decimal(big_endian: &[u8]) -> String {
    BigUint::from_bytes_be(big_endian).to_string()
}
