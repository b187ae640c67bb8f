//! Nodes and Merkle proofs as upstream serialises them, in types that cannot panic on any input.
//!
//! The same types read JSON and bincode. A list grows only as its items arrive, so a length prefix
//! cannot make a decoder allocate.

use std::fmt::Display;

use bincode::Options;
use ff::PrimeField;
use proofbay_groth16::Fr;
use serde::de::{DeserializeOwned, Deserializer, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

use crate::RequestError;

/// A node of a tree: a field element, as 32 little-endian bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "[u8; 32]")]
pub(crate) struct Node(pub(crate) Fr);

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes: [u8; 32] = match deserializer.is_human_readable() {
            true => Deserialize::deserialize(deserializer)?,
            // In bincode four words have the layout of 32 bytes, and are faster to read.
            false => bytemuck::cast(<[u64; 4]>::deserialize(deserializer)?.map(u64::to_le_bytes)),
        };
        Self::try_from(bytes).map_err(serde::de::Error::custom)
    }
}

impl TryFrom<[u8; 32]> for Node {
    type Error = &'static str;

    fn try_from(bytes: [u8; 32]) -> Result<Self, Self::Error> {
        Fr::from_repr_vartime(bytes)
            .map(Self)
            .ok_or("32 bytes are too large a number for a field element")
    }
}

impl From<Node> for [u8; 32] {
    fn from(node: Node) -> Self {
        node.0.to_repr()
    }
}

impl Node {
    /// Parses `bytes`, the value of the request's field named `field`, as a node.
    pub(crate) fn from_field(field: &str, bytes: &[u8]) -> Result<Self, RequestError> {
        let bytes: [u8; 32] = bytes.try_into().map_err(|_| {
            RequestError::field(field, format_args!("has {} bytes; it needs 32", bytes.len()))
        })?;
        Self::try_from(bytes).map_err(|problem| RequestError::field(field, problem))
    }
}

/// A list that fails to deserialise if it has more than `N` items. The limit bounds the memory of
/// items that take far more room in memory than in JSON, such as empty lists.
#[derive(Serialize)]
pub(crate) struct AtMost<T, const N: usize>(pub(crate) Vec<T>);

impl<'de, T: Deserialize<'de>, const N: usize> Visitor<'de> for AtMost<T, N> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            if self.0.len() == N {
                return Err(serde::de::Error::custom(format_args!(
                    "a list has more than {N} items"
                )));
            }
            self.0.push(item);
        }
        Ok(self)
    }
}

impl<'de, T: Deserialize<'de>, const N: usize> Deserialize<'de> for AtMost<T, N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

/// One step of a path: a node's siblings, and its index among them.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Level {
    pub(crate) hashes: Vec<Node>,
    pub(crate) index: usize,
}

#[derive(Clone, Serialize, Deserialize)]
struct Path {
    path: Vec<Level>,
}

/// Upstream's `ProofData`. It stores the last one or two levels of a large tree as separate paths.
#[derive(Clone, Serialize, Deserialize)]
enum Data {
    Single { root: Node, leaf: Node, path: Path },
    Sub { base_proof: Path, sub_proof: Path, root: Node, leaf: Node },
    Top { base_proof: Path, sub_proof: Path, top_proof: Path, root: Node, leaf: Node },
}

/// A leaf, its path, and the claimed root.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MerkleProof {
    data: Data,
}

impl MerkleProof {
    /// A proof whose last `upper_levels` levels, at most two, are stored as separate paths.
    pub(crate) fn new(leaf: Fr, mut levels: Vec<Level>, root: Fr, upper_levels: usize) -> Self {
        let leaf = Node(leaf);
        let root = Node(root);
        let mut upper = levels
            .split_off(levels.len() - upper_levels)
            .into_iter()
            .map(|level| Path { path: vec![level] });
        let base_proof = Path { path: levels };
        let data = match (upper.next(), upper.next()) {
            (Some(sub_proof), Some(top_proof)) => {
                Data::Top { base_proof, sub_proof, top_proof, root, leaf }
            }
            (Some(sub_proof), None) => Data::Sub { base_proof, sub_proof, root, leaf },
            (None, _) => Data::Single { root, leaf, path: base_proof },
        };
        Self { data }
    }

    pub(crate) fn leaf(&self) -> Fr {
        let (Data::Single { leaf, .. } | Data::Sub { leaf, .. } | Data::Top { leaf, .. }) =
            self.data;
        leaf.0
    }

    pub(crate) fn root(&self) -> Fr {
        let (Data::Single { root, .. } | Data::Sub { root, .. } | Data::Top { root, .. }) =
            self.data;
        root.0
    }

    /// The levels, from the leaf up.
    pub(crate) fn levels(&self) -> impl Iterator<Item = &Level> + Clone {
        let parts = match &self.data {
            Data::Single { path, .. } => [Some(path), None, None],
            Data::Sub { base_proof, sub_proof, .. } => [Some(base_proof), Some(sub_proof), None],
            Data::Top { base_proof, sub_proof, top_proof, .. } => {
                [base_proof, sub_proof, top_proof].map(Some)
            }
        };
        parts.into_iter().flatten().flat_map(|part| &part.path)
    }

    /// The index of the leaf in its tree. The proof's shape must be valid, as [`Self::check`]
    /// ensures.
    pub(crate) fn position(&self) -> u64 {
        let step = |(position, stride), level: &Level| {
            (position + stride * level.index as u64, stride * (level.hashes.len() as u64 + 1))
        };
        self.levels().fold((0, 1), step).0
    }

    /// The checks that need no hashing: that the path fits a tree with these `arities`, opens the
    /// leaf at `position`, and names `root`.
    pub(crate) fn check(&self, arities: &[usize], position: u64, root: Fr) -> Result<(), String> {
        if !self.levels().map(|level| level.hashes.len() + 1).eq(arities.iter().copied()) {
            Err("its path does not fit a sector of this size".into())
        } else if self.levels().any(|level| level.index > level.hashes.len()) {
            Err("its path has an index out of range".into())
        } else if self.position() != position {
            Err(format!("it opens node {}, but node {position} is asked for", self.position()))
        } else if self.root() != root {
            Err("it names another root than the commitment".into())
        } else {
            Ok(())
        }
    }
}

/// Fails unless `found` is the `expected` number of `things`.
pub(crate) fn expect_count(found: usize, expected: usize, things: &str) -> Result<(), String> {
    if found == expected {
        Ok(())
    } else {
        Err(format!("has {found} {things}; it needs {expected}"))
    }
}

fn bincode() -> impl Options {
    bincode::options().with_fixint_encoding().reject_trailing_bytes()
}

pub(crate) fn from_bincode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    bincode().deserialize(bytes).map_err(|error| match *error {
        bincode::ErrorKind::Io(_) => {
            format!("is cut short at {} bytes, or a length in it is damaged", bytes.len())
        }
        error => format!("is damaged, or is a proof of another kind: {error}"),
    })
}

pub(crate) fn to_bincode(value: &impl Serialize) -> Vec<u8> {
    bincode().serialize(value).expect("proofs hold nothing that bincode refuses")
}

/// Converts a value to the upstream type that has the same bincode layout. Going through bincode
/// works even where upstream's fields are private.
pub(crate) fn to_upstream<T: DeserializeOwned>(value: &impl Serialize) -> T {
    from_bincode(&to_bincode(value)).expect("these types mirror upstream's")
}

/// Parses JSON. An error has the path to the value that is wrong.
pub(crate) fn from_json<'a, T: Deserialize<'a>>(
    field: &str,
    text: &'a [u8],
) -> Result<T, RequestError> {
    serde_json::from_slice(text).map_err(|error| {
        // Tracking the path slows parsing, so it is done in a second pass, only after a failure.
        let traced = serde_path_to_error::deserialize::<_, T>(
            &mut serde_json::Deserializer::from_slice(text),
        );
        let path = traced
            .err()
            .filter(|error| error.path().iter().len() > 0)
            .map(|error| format!(".{}", one_line(error.path())));
        let problem = if error.is_eof() { "is empty or cut short" } else { "is damaged" };
        RequestError::field(
            format_args!("{field}{}", path.unwrap_or_default()),
            format_args!("{problem}: {}", one_line(error)),
        )
    })
}

/// Shortens a parser's error message to one short line, because the message can quote any amount of
/// the input.
pub(crate) fn one_line(message: impl Display) -> String {
    message.to_string().chars().take(200).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
