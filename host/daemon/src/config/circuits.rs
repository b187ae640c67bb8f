//! The circom circuits of the config: each `[circuits.NAME]`.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::SystemTime;

use arrayvec::ArrayString;
use proofbay_circom::{FileError, Key, Limits};
use serde::Deserialize;
use toml::Value;

use super::value::{List, Size, Time};

/// The NAME of a `[circuits.NAME]`, in lower case. It is safe in a path, a URL and a line of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CircuitName(ArrayString<64>);

impl FromStr for CircuitName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let is_plain =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let name = ArrayString::from(name).ok().filter(|name| is_plain && !name.is_empty());
        let mut name =
            name.ok_or("a circuit's name has 1 to 64 letters, digits, hyphens and underscores")?;
        name.make_ascii_lowercase();
        Ok(Self(name))
    }
}

impl fmt::Display for CircuitName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A `[circuits.NAME]` table as it is written in the file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    zkey: PathBuf,
    r1cs: Option<PathBuf>,
    wasm: Option<PathBuf>,
    #[serde(default)]
    witness_command: List<String>,
    witness_timeout: Option<Time>,
    witness_memory: Option<Size>,
    sample: Option<PathBuf>,
}

/// One circuit's settings. Two values are equal only if none of the circuit's files changed between the two
/// readings of the config, which is how a reload detects a replaced file.
#[derive(Clone, PartialEq)]
pub(crate) struct CircuitConfig {
    pub(crate) zkey: PathBuf,
    pub(crate) r1cs: Option<PathBuf>,
    pub(crate) witnesses: Witnesses,
    pub(crate) limits: Limits,
    /// An input or a witness, for the key's trial.
    pub(crate) sample: Option<PathBuf>,
    pub(super) allows_development: bool,
    /// When each of the circuit's files had last changed, as of the reading of the config.
    versions: Vec<Option<SystemTime>>,
}

/// What makes a circuit's witnesses.
#[derive(Clone, PartialEq)]
pub(crate) enum Witnesses {
    Clients,
    Wasm(PathBuf),
    Command(Vec<String>),
}

impl CircuitConfig {
    /// Parses one `[circuits.NAME]` table. The table's keys can be in any letter case.
    pub(super) fn parse(value: Value) -> Result<Self, String> {
        let Value::Table(table) = value else { return Err("it takes a table with a zkey".into()) };
        let table = toml::Table::from_iter(
            table.into_iter().map(|(key, value)| (key.to_lowercase(), value)),
        );
        let table = Table::deserialize(table).map_err(|error| error.message().to_owned())?;
        let usual = Limits::default();
        let limits = Limits {
            time: table.witness_timeout.map_or(usual.time, |time| time.0),
            memory: table.witness_memory.map_or(usual.memory, |size| size.0),
        };
        let prepared = Some(table.zkey.with_added_extension("prepared"));
        let files = [&Some(table.zkey.clone()), &prepared, &table.r1cs, &table.wasm, &table.sample];
        // Any word of a command may name a file, and circom's program has a `.dat` file beside it.
        let words = table.witness_command.0.iter().map(PathBuf::from);
        let of_command = words.flat_map(|word| [word.with_added_extension("dat"), word]);
        let files = files.into_iter().flatten().cloned().chain(of_command);
        let versions = files.map(|path| proofbay_keys::changed(&path)).collect();
        let witnesses = match (table.wasm, table.witness_command.0) {
            (None, command) if command.is_empty() => Witnesses::Clients,
            (None, command) => Witnesses::Command(command),
            (Some(wasm), command) if command.is_empty() => Witnesses::Wasm(wasm),
            (Some(_), _) => return Err("it has both wasm and witness_command; keep one".into()),
        };
        let Table { zkey, r1cs, sample, .. } = table;
        Ok(Self { zkey, r1cs, witnesses, limits, sample, allows_development: false, versions })
    }

    /// Reads only the headers of the key's files. Fails for a development key, unless that is allowed.
    pub(crate) fn open_key(&self) -> Result<Key, FileError> {
        let key = self.r1cs.iter().try_fold(Key::open(&self.zkey)?, Key::with_r1cs)?;
        if !self.allows_development {
            key.require_production()?;
        }
        Ok(key)
    }
}
