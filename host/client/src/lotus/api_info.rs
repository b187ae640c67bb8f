//! `MINER_API_INFO`: where the miner listens, and a token for it.

use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use hyper::Uri;

const PATH: &str = "/rpc/v0";
const REMEDY: &str = "set it to what `lotus-miner auth api-info --perm admin` prints";

/// A miner's address and token. It has no `Debug`, so that no log line can show the token.
#[derive(Clone)]
pub struct ApiInfo {
    pub(super) token: String,
    /// `host:port`.
    pub(super) address: String,
    pub(super) path: String,
}

impl ApiInfo {
    /// Reads the variable that Lotus's own programs read. No flag takes its place, because every user
    /// can see a command line.
    pub fn from_env() -> Result<Self> {
        let text = std::env::var("MINER_API_INFO").ok().filter(|text| !text.trim().is_empty());
        let text = text.with_context(|| format!("MINER_API_INFO is not set; {REMEDY}"))?;
        text.parse().context("MINER_API_INFO")
    }
}

/// No error quotes the text, since any part of a malformed one may be the token.
impl FromStr for ApiInfo {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let text = text.strip_prefix("MINER_API_INFO=").unwrap_or(text);
        let (token, location) = text
            .split_once(':')
            .filter(|(token, rest)| !token.starts_with('/') && !rest.starts_with("//"))
            .filter(|(token, _)| !token.is_empty() && token.bytes().all(|it| it.is_ascii_graphic()))
            .with_context(|| format!("does not begin with a token and a colon; {REMEDY}"))?;
        let malformed = || {
            format!(
                "after the token comes neither /ip4/HOST/tcp/PORT/http nor http://HOST:PORT; {REMEDY}"
            )
        };
        let url = match location.strip_prefix('/') {
            Some(multiaddr) => url_of_multiaddr(multiaddr).with_context(malformed)?,
            None => location.into(),
        };
        let url: Uri = url.parse().ok().with_context(malformed)?;
        match url.scheme_str().map(str::to_lowercase).as_deref() {
            Some("http" | "ws") => {}
            Some("https" | "wss") => bail!(
                "the worker has no TLS, and the miner calls its workers without it; give the miner's own address, on a private network"
            ),
            _ => bail!(malformed()),
        }
        let authority = url.authority().with_context(malformed)?;
        let host = authority.host();
        let has_port = authority.port_u16().is_some();
        ensure!(!host.is_empty() && (has_port || authority.as_str() == host), malformed());
        let base = url.path().trim_end_matches('/');
        Ok(Self {
            token: token.into(),
            address: format!("{host}:{}", authority.port_u16().unwrap_or(80)),
            path: format!("{}{PATH}", base.strip_suffix(PATH).unwrap_or(base)),
        })
    }
}

/// The URL for a multiaddr without its first slash.
fn url_of_multiaddr(multiaddr: &str) -> Option<String> {
    let lowercase = multiaddr.trim_end_matches('/').to_lowercase();
    let parts: Vec<_> = lowercase.split('/').collect();
    let [family, host, "tcp", port, protocols @ ..] = &parts[..] else { return None };
    let scheme = match protocols {
        [] | ["http" | "ws"] => "http",
        ["https" | "wss"] | ["tls", ..] => "https",
        _ => return None,
    };
    match *family {
        "ip4" | "dns" | "dns4" | "dns6" => Some(format!("{scheme}://{host}:{port}")),
        "ip6" => Some(format!("{scheme}://[{host}]:{port}")),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_that_lotus_takes_gives_the_address() {
        for (text, address, path) in [
            ("a.b:/ip4/192.0.2.1/tcp/2345/http", "192.0.2.1:2345", PATH),
            ("\u{feff}MINER_API_INFO=a.b:/ip6/2001:db8::1/tcp/1\r\n", "[2001:db8::1]:1", PATH),
            ("a.b:/DNS4/miner.example/TCP/2345/ws/", "miner.example:2345", PATH),
            ("a.b:HTTP://miner.example", "miner.example:80", PATH),
            ("a.b:ws://miner.example:2345/rpc/v0", "miner.example:2345", PATH),
            ("a.b:http://miner.example:2345/one/", "miner.example:2345", "/one/rpc/v0"),
        ] {
            let info: ApiInfo = text.parse().unwrap();
            assert_eq!((&*info.token, &*info.address, &*info.path), ("a.b", address, path));
        }
    }

    #[test]
    fn an_error_names_the_cause_and_never_the_token() {
        for (text, cause) in [
            ("secret", "a token and a colon"),
            ("/ip6/::1/tcp/2345/http:secret", "a token and a colon"),
            ("http://miner.example:2345?token=secret", "a token and a colon"),
            ("secret:", "neither"),
            ("secret:secret:2345", "neither"),
            ("secret:/ip4/192.0.2.1/udp/2345", "neither"),
            ("secret:/ip4/192.0.2.1/tcp/99999/http", "neither"),
            ("secret:/dns/miner.example/tcp/443/tls/http", "no TLS"),
            ("secret:wss://miner.example", "no TLS"),
        ] {
            let error = format!("{:#}", text.parse::<ApiInfo>().err().expect(text));
            assert!(error.contains(cause) && !error.contains("secret"), "{text}: {error}");
        }
    }
}
