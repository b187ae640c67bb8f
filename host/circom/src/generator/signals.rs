//! A circuit's input signals, and checking an input against them.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::error::quoted;
use super::input::Input;
use super::{GeneratorError, names};

/// A message lists at most this many missing inputs.
const MOST_LISTED: usize = 5;

/// One input of a circuit. A bus has one entry for the whole, and one for each field.
struct Entry {
    hash: u64,
    signals: Range<usize>,
    /// Finding a name is slow, so it is done once, when a message first needs it.
    name: OnceLock<Option<String>>,
}

/// The inputs that a circuit takes.
pub(super) struct Signals {
    /// The inputs, sorted by their first signal. A bus comes before its fields.
    entries: Vec<Entry>,
    by_hash: HashMap<u64, Range<usize>>,
    /// The range from the first input signal to the last.
    all: Range<usize>,
    /// The path of the wasm or the C++ program, from which the `.sym` file is looked for.
    generator: PathBuf,
    symbols: OnceLock<HashMap<u64, String>>,
}

impl Signals {
    /// `by_hash` maps the hash of each input's name to that input's range of signals.
    pub(super) fn new(by_hash: HashMap<u64, Range<usize>>, generator: &Path) -> Self {
        let entry = |(&hash, signals): (_, &Range<_>)| Entry {
            hash,
            signals: signals.clone(),
            name: OnceLock::new(),
        };
        let mut entries: Vec<_> = by_hash.iter().map(entry).collect();
        entries.sort_by_key(|entry| (entry.signals.start, Reverse(entry.signals.end), entry.hash));
        let start = entries.first().map_or(0, |entry| entry.signals.start);
        let end = entries.iter().map(|entry| entry.signals.end).max().unwrap_or(0);
        let (generator, symbols) = (generator.into(), OnceLock::new());
        Self { entries, by_hash, all: start..end, generator, symbols }
    }

    /// Checks that `inputs` gives every input signal exactly once, and nothing else.
    pub(super) fn check(&self, inputs: &[Input]) -> Result<(), GeneratorError> {
        self.find_fault(inputs).map_or(Ok(()), |fault| Err(GeneratorError::Input(fault)))
    }

    fn find_fault(&self, inputs: &[Input]) -> Option<String> {
        let mut given = Vec::new();
        let mut unknown = None;
        for Input { name, values, .. } in inputs {
            match self.by_hash.get(&names::hash(name)) {
                Some(signals) if signals.len() != values.len() => {
                    let (name, has, takes) = (quoted(name), count(values.len()), signals.len());
                    return Some(format!(
                        "the input {name} has {has}, but the circuit takes {takes}"
                    ));
                }
                // An array of size 0 has no signal, and circom does not always list it.
                _ if values.is_empty() => {}
                Some(signals) => given.push((signals, name)),
                None => unknown = unknown.or(Some(name)),
            }
        }

        given.sort_by_key(|(signals, _)| signals.start);
        if let Some(pair) = given.windows(2).find(|pair| pair[0].0.end > pair[1].0.start) {
            let (first, second) = (quoted(pair[0].1), quoted(pair[1].1));
            return Some(format!("the input gives a signal twice, in {first} and in {second}"));
        }
        let given: Vec<_> = given.into_iter().map(|(signals, _)| signals).collect();
        match unknown {
            Some(name) => Some(self.describe_unknown(name, &self.missing(&given))),
            None if given.iter().map(|signals| signals.len()).sum::<usize>() == self.all.len() => {
                None
            }
            None => Some(self.describe_missing(&self.missing(&given))),
        }
    }

    /// The inputs that have no signal in `given`, which must be sorted. If a whole bus is missing, the bus is
    /// listed and its fields are not.
    fn missing(&self, given: &[&Range<usize>]) -> Vec<&Entry> {
        let mut missing: Vec<&Entry> = Vec::new();
        for entry in self.entries.iter().filter(|entry| !entry.signals.is_empty()) {
            let Range { start, end } = entry.signals;
            let next_given = given.get(given.partition_point(|signals| signals.end <= start));
            if next_given.is_none_or(|signals| signals.start >= end)
                && missing.last().is_none_or(|last| last.signals.end <= start)
            {
                missing.push(entry);
            }
        }
        missing
    }

    fn describe_unknown(&self, name: &str, missing: &[&Entry]) -> String {
        let shown = quoted(name);
        let nearest = || {
            let name: String = name.chars().take(100).collect();
            let known = missing.iter().take(MOST_LISTED).filter_map(|entry| self.name(entry));
            let similarity =
                |known: &str| strsim::jaro(&known.to_lowercase(), &name.to_lowercase());
            let similar = known.filter(|known| similarity(known) > 0.8);
            similar.max_by(|a, b| similarity(a).total_cmp(&similarity(b))).map(String::from)
        };
        let is_missing = |hash| missing.iter().take(100).any(|entry| entry.hash == hash);
        match names::with_one_slip(name, is_missing).or_else(nearest) {
            Some(meant) => format!("the circuit has no input {shown}; did you mean {meant:?}?"),
            None if missing.is_empty() => format!("the circuit has no input {shown}; remove it"),
            None => {
                format!("the circuit has no input {shown}, and {}", self.describe_missing(missing))
            }
        }
    }

    fn describe_missing(&self, missing: &[&Entry]) -> String {
        let listed = &missing[..missing.len().min(MOST_LISTED)];
        let describe = |entry: &&Entry| {
            let size = count(entry.signals.len());
            match self.name(entry) {
                Some(name) => format!("{name:?} ({size})"),
                None => format!(
                    "the signal at position {} ({size})",
                    entry.signals.start - self.all.start + 1
                ),
            }
        };
        let list: Vec<_> = listed.iter().map(describe).collect();
        let mut text = format!("the input lacks {}", list.join(", "));
        if missing.len() > listed.len() {
            text += &format!(" and {} more", missing.len() - listed.len());
        }
        if listed.iter().any(|entry| self.name(entry).is_none()) {
            text += "; to see every name, compile the circuit with `--sym`, and keep the .sym file \
                     where circom puts it or beside the wasm or program";
        }
        text
    }

    fn name<'a>(&self, entry: &'a Entry) -> Option<&'a str> {
        let find = || {
            let symbols =
                self.symbols.get_or_init(|| names::from_symbols(&self.generator, self.all.end));
            symbols.get(&entry.hash).cloned().or_else(|| names::short_name(entry.hash))
        };
        entry.name.get_or_init(find).as_deref()
    }
}

fn count(values: usize) -> String {
    format!("{values} value{}", if values == 1 { "" } else { "s" })
}
