//! Takes a TOML file apart key by key, so that every complaint has its key and its line.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use bytesize::ByteSize;
use serde::Deserialize;
use toml::Value;
use toml::de::{DeTable, DeValue, ValueDeserializer};

/// A value's meaning, or what was expected in its place.
pub(super) type Parsed<T> = std::result::Result<T, String>;

pub(super) struct Reader {
    /// By `section.key` in lower case: the line, and the value.
    unread: BTreeMap<String, (usize, Value)>,
    known: Vec<&'static str>,
}

impl Reader {
    pub(super) fn new(text: &str) -> Result<Self> {
        let line =
            |offset: usize| 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        let syntax = |error: toml::de::Error| {
            let start = error.span().map_or(0, |span| span.start);
            let source = text.lines().nth(line(start) - 1).unwrap_or_default().trim();
            let source: String = source.chars().take(80).collect();
            anyhow!("line {}: {}, in {source:?}", line(start), error.message())
        };
        let mut unread = BTreeMap::new();
        for (section, contents) in DeTable::parse(text).map_err(syntax)?.into_inner() {
            let entries = match contents.get_ref() {
                DeValue::Table(table) => {
                    let named = |(key, value): (&toml::Spanned<_>, &toml::Spanned<_>)| {
                        (format!("{section}.{key}"), key.span().start, value.clone())
                    };
                    table.iter().map(named).collect()
                }
                _ => vec![(section.to_string(), section.span().start, contents)],
            };
            for (name, start, value) in entries {
                let value = Value::deserialize(ValueDeserializer::from(value)).map_err(syntax)?;
                if unread.insert(name.to_lowercase(), (line(start), value)).is_some() {
                    bail!("line {}: {name:?} is given twice; keep one", line(start));
                }
            }
        }
        Ok(Self { unread, known: Vec::new() })
    }

    pub(super) fn take<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&Value) -> Parsed<T>,
    ) -> Result<Option<T>> {
        self.known.push(key);
        let Some((line, value)) = self.unread.remove(key) else { return Ok(None) };
        let complain = |expected| anyhow!("line {line}: {key} is {value}; it takes {expected}");
        parse(&value).map(Some).map_err(complain)
    }

    /// Fails on the first key that nobody has taken.
    pub(super) fn finish(self) -> Result<()> {
        let Some((key, (line, _))) = self.unread.iter().min_by_key(|(_, (line, _))| *line) else {
            return Ok(());
        };
        fn last(key: &str) -> &str {
            key.rsplit('.').next().unwrap_or(key)
        }
        // The right key in the wrong section is the nearest of all.
        let misplaced = self.known.iter().copied().find(|known| last(known) == last(key));
        match misplaced.or_else(|| proofbay_engine::nearest(key, self.known.iter().copied())) {
            Some(near) => bail!("line {line}: there is no key {key:?}; did you mean {near}?"),
            None => bail!("line {line}: there is no key {key:?}; docs/configuration.md lists them"),
        }
    }
}

pub(super) fn flag(value: &Value) -> Parsed<bool> {
    value.as_bool().ok_or_else(|| "true or false".into())
}

pub(super) fn count(value: &Value) -> Parsed<usize> {
    let count = value.as_integer().filter(|count| (0..=1 << 20).contains(count));
    count.map(|count| count as usize).ok_or_else(|| format!("a whole number from 0 to {}", 1 << 20))
}

pub(super) fn text(value: &Value) -> Parsed<String> {
    value.as_str().map(String::from).ok_or_else(|| "a string in quotes".into())
}

/// A string, or a number or a truth value as it is written.
pub(super) fn word(value: &Value) -> Parsed<String> {
    match value {
        Value::String(text) => Ok(text.trim().into()),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Ok(value.to_string()),
        _ => Err("a string or a number".into()),
    }
}

pub(super) fn size(value: &Value) -> Parsed<u64> {
    let size = word(value).ok().and_then(|text| text.parse::<ByteSize>().ok());
    size.map(|size| size.0)
        .ok_or_else(|| r#"a size such as "256GiB", "500MB" or plain bytes"#.into())
}

pub(super) fn time(value: &Value) -> Parsed<Duration> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    let text = word(value).unwrap_or_default().to_lowercase();
    let time = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(&text));
    let time = time.ok().filter(|&time| time <= YEAR);
    time.ok_or_else(|| r#"a time of up to a year, such as "5m", "300s" or plain seconds"#.into())
}

/// A list, or one item that stands for a list of one.
pub(super) fn list<T>(item: impl Fn(&Value) -> Parsed<T>) -> impl Fn(&Value) -> Parsed<Vec<T>> {
    move |value| {
        value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
            .iter()
            .map(&item)
            .collect()
    }
}

/// `item`, or none for the string `word`.
pub(super) fn or_word<T>(
    word: &'static str,
    item: impl Fn(&Value) -> Parsed<T>,
) -> impl Fn(&Value) -> Parsed<Option<T>> {
    move |value| match value.as_str() {
        Some(text) if text.trim().eq_ignore_ascii_case(word) => Ok(None),
        _ => item(value).map(Some).map_err(|expected| format!("{expected}, or {word:?}")),
    }
}
