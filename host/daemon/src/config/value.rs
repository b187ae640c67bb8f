//! The types of the config's values that TOML and serde do not have.
//!
//! Each value is written as a string, or as a number where that makes sense. Each error says which values are
//! accepted.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use ipnet::IpNet;
use proofbay_client::Address;
use proofbay_filecoin::CircuitId;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use toml::Value;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use super::{Kind, parse_kind};

/// A TOML string, number or boolean, as text.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct ScalarText(pub(super) String);

impl TryFrom<Value> for ScalarText {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text.trim().into())),
            Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Ok(Self(value.to_string())),
            _ => Err("it takes a string or a number"),
        }
    }
}

/// Declares a newtype that is parsed from a [`ScalarText`]. Its error says "it takes `$takes`".
macro_rules! parsed {
    ($name:ident($inner:ty), $takes:literal, $parse:expr) => {
        #[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
        #[serde(try_from = "Value")]
        pub(super) struct $name(pub(super) $inner);

        impl TryFrom<Value> for $name {
            type Error = &'static str;

            fn try_from(value: Value) -> Result<Self, Self::Error> {
                let parse: fn(&str) -> Option<$inner> = $parse;
                let parsed = ScalarText::try_from(value).ok().and_then(|word| parse(&word.0));
                parsed.map(Self).ok_or(concat!("it takes ", $takes))
            }
        }
    };
}

parsed!(Count(usize), "a whole number from 0 to 1048576", |text| at_most(1 << 20, text));
parsed!(Threads(usize), "a number up to 1024, or 0 for all CPUs", |text| at_most(1024, text));
parsed!(Size(u64), r#"a size such as "256GiB", "500MB" or plain bytes"#, size);
parsed!(SizeOrAuto(Option<u64>), r#"a size such as "256GiB" or plain bytes, or "auto""#, |text| {
    unless_keyword("auto", text, size)
});
parsed!(Time(Duration), r#"a time of up to a year, such as "5m", "300s" or plain seconds"#, time);
parsed!(TimeOrAuto(Option<Duration>), r#"a time above 0, such as "60s", or "auto""#, |text| {
    unless_keyword("auto", text, |text| time(text).filter(|time| !time.is_zero()))
});
parsed!(TimeOrOff(Option<Duration>), r#"a time such as "10s", or "off""#, |text| {
    unless_keyword("off", text, time).map(|time| time.filter(|time| !time.is_zero()))
});
parsed!(Listen(Address), r#""host:port" or "unix:///path", or a list of them"#, from_str);
parsed!(TcpOrOff(Option<String>), r#""host:port", or """#, |text| {
    unless_keyword("", text, |text| match from_str(text)? {
        Address::Tcp(address) => Some(address),
        Address::Unix(_) => None,
    })
});
parsed!(PathOrOff(Option<PathBuf>), r#"a path, or """#, |text| unless_keyword("", text, from_str));
parsed!(Circuit(CircuitId), r#"circuits such as ["porep-32g", "winning-32g"]"#, from_str);
// The spelling is kept with the kind, so that `wpost` and `window-post` remain distinct keys of one table.
parsed!(
    KindName((Kind, String)),
    "kinds of proof: porep, snap, wpost, winning or circom",
    |name| { Some((parse_kind(name)?, name.into())) }
);
parsed!(Level(String), "error, warn, info, debug or trace", |text| parse_level(text).ok());
parsed!(
    TrustedKey(String),
    "public keys of minisign, each as the second line of its .pub file",
    |text| { minisign_verify::PublicKey::from_base64(text).is_ok().then(|| text.into()) }
);
parsed!(
    Network(IpNet),
    r#"addresses or networks such as ["203.0.113.7", "2001:db8::/32"]"#,
    |text| { from_str(text).or_else(|| from_str::<std::net::IpAddr>(text).map(IpNet::from)) }
);
parsed!(Mode(u32), r#"permissions in octal, in quotes, such as "0660""#, |text| {
    u32::from_str_radix(text, 8).ok().filter(|&mode| (0o600..=0o777).contains(&mode))
});
parsed!(Group(u32), "the name or the number of a group of this machine", |text| {
    from_str(text).or_else(|| Some(uzers::get_group_by_name(text)?.gid()))
});
parsed!(IsJson(bool), r#""text" or "json""#, |text| match text.to_lowercase().as_str() {
    "json" => Some(true),
    "" | "text" | "pretty" => Some(false),
    _ => None,
});

/// A list, or one item that stands for a list of one.
pub(super) struct List<T>(pub(super) Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let items = match Value::deserialize(deserializer)? {
            Value::Array(items) => items,
            item => vec![item],
        };
        let items = items.into_iter().map(T::deserialize).collect::<Result<_, _>>();
        items.map(Self).map_err(|error| D::Error::custom(error.message()))
    }
}

/// Checks and normalises a log level, or a list of directives in the syntax of `RUST_LOG`. A bare word that
/// is not a level is refused, because it would be read as a module's name and silence the log.
pub fn parse_level(text: &str) -> Result<String, String> {
    let text = text.trim().to_lowercase().replace("warning", "warn");
    let valid =
        |part: &str| part.contains('=') || !part.is_empty() && part.parse::<LevelFilter>().is_ok();
    match text.split(',').all(valid) && EnvFilter::try_new(&text).is_ok() {
        true => Ok(text),
        false => Err("error, warn, info, debug or trace".into()),
    }
}

fn from_str<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

fn at_most(limit: usize, text: &str) -> Option<usize> {
    from_str(text).filter(|&count| count <= limit)
}

fn size(text: &str) -> Option<u64> {
    from_str::<ByteSize>(text).map(|size| size.0)
}

fn time(text: &str) -> Option<Duration> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    let seconds = from_str(text).map(Duration::from_secs);
    seconds
        .or_else(|| humantime::parse_duration(&text.to_lowercase()).ok())
        .filter(|&time| time <= YEAR)
}

/// Returns `Some(None)` if the text is `keyword`, the parsed value if `parse` accepts the text, and `None` if
/// the text is invalid.
fn unless_keyword<T>(
    keyword: &str,
    text: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Option<Option<T>> {
    if text.eq_ignore_ascii_case(keyword) { Some(None) } else { parse(text).map(Some) }
}
