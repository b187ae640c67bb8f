//! Where a daemon listens: `unix:///path` or `host:port`.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

/// A socket's address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Address {
    /// The path of a Unix socket.
    Unix(PathBuf),
    /// `host:port`.
    Tcp(String),
}

impl Address {
    /// Makes a Unix socket's path absolute, so that the address means the same in any working folder.
    pub fn absolute(&self) -> Self {
        match self {
            Self::Unix(path) => Self::Unix(std::path::absolute(path).unwrap_or(path.clone())),
            Self::Tcp(_) => self.clone(),
        }
    }
}

impl Default for Address {
    fn default() -> Self {
        Self::Tcp("127.0.0.1:9820".into())
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let after = |prefix: &str| {
            let (start, rest) = text.split_at_checked(prefix.len())?;
            start.eq_ignore_ascii_case(prefix).then_some(rest)
        };
        if let Some(path) = after("unix://").or(after("unix:")).filter(|path| !path.is_empty()) {
            return Ok(Self::Unix(path.into()));
        }
        let tcp = after("http://").or(after("tcp://")).unwrap_or(text).trim_end_matches('/');
        match tcp.rsplit_once(':') {
            Some((host, port))
                if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() =>
            {
                Ok(Self::Tcp(tcp.into()))
            }
            _ => Err(format!("{text:?} is no address; write host:port or unix:///path")),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
            Self::Tcp(address) => f.write_str(address),
        }
    }
}
