//! Who may call what.
//!
//! A Unix socket is guarded by its file's permissions. On TCP, a caller with the token or a client
//! certificate may use and control the daemon. A daemon with neither of those guards decides by the caller's
//! IP address. [`Right::Own`] is granted only on a Unix socket, to the daemon's user and root.

use std::net::IpAddr;
use std::sync::Arc;

use axum::http::HeaderMap;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tonic::Status;

use crate::config::Config;
use crate::net::connections::{Caller, Peer};
use crate::net::{Role, Socket, is_own_user_or_root};

/// The permission that a call needs, from the least to the most powerful.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Right {
    /// Health and readiness, which load balancers ask for.
    Probe,
    /// Sending jobs, and looking at the daemon.
    Use,
    /// Changing what the daemon does for others.
    Control,
    /// Running code as the daemon's user, or reading that user's files.
    Own,
}

impl Right {
    /// The right that the gRPC method at `path` needs. A method of the `Control` service that is not listed
    /// here needs [`Right::Control`].
    pub(super) fn of(path: &str) -> Self {
        match path.rsplit_once('/').unwrap_or_default() {
            ("/grpc.health.v1.Health", _) => Self::Probe,
            ("/proofbay.v1.Control", "GetState" | "ListJobs" | "GetJob") => Self::Use,
            ("/proofbay.v1.Control", "SwapBackend" | "RollBackBackend" | "GetRequestFile") => {
                Self::Own
            }
            ("/proofbay.v1.Control", _) | (_, "PreloadSRS" | "EvictSRS") => Self::Control,
            _ => Self::Use,
        }
    }
}

pub(super) fn caller(extensions: &tonic::Extensions) -> tonic::Result<Caller> {
    let peer = extensions.get::<Arc<Peer>>();
    peer.map(|peer| peer.caller).ok_or_else(|| Status::internal("the caller is unknown"))
}

/// Fails unless `caller` has `right`. `role` is the role of the socket on which the call arrived.
pub(super) fn check(
    right: Right,
    caller: Caller,
    headers: &HeaderMap,
    role: Role,
    config: &Config,
) -> tonic::Result<()> {
    let denied = |reason: String| Err(Status::permission_denied(reason));
    let address = match (right, caller) {
        (Right::Probe, _) => return Ok(()),
        (Right::Own, Caller::Local { user, .. }) if !is_own_user_or_root(user) => {
            let own = rustix::process::geteuid().as_raw();
            return denied(format!(
                "user {user} may not ask for that; ask as user {own} or as root"
            ));
        }
        (_, Caller::Local { .. }) => return Ok(()),
        (_, Caller::Remote(address)) => address,
    };
    config.token.iter().try_for_each(|token| check_token(headers, token))?;
    let has_certificates = config.startup.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some());
    let is_listed = config.allow.iter().any(|network| network.contains(&address));
    match right {
        Right::Own => denied(unix_socket_advice(config)),
        _ if config.token.is_some() || has_certificates && role == Role::Grpc => Ok(()),
        _ if address.is_loopback() => Ok(()),
        Right::Control => denied(format!(
            "{address} may not control this daemon; ask from its own machine, or give it access.token_file"
        )),
        // The status port has no TLS. If client certificates are required, a private address is therefore not
        // enough, or that port would be a way round the certificates.
        _ if is_listed || is_private(address) && !has_certificates => Ok(()),
        _ => denied(format!(
            "{address} may not use this daemon; add it to access.allow, or give the daemon access.token_file"
        )),
    }
}

/// The token comes as a bearer token or, from a browser, as the password of any user.
fn check_token(headers: &HeaderMap, token: &str) -> tonic::Result<()> {
    let header = headers.get("authorization").and_then(|it| it.to_str().ok()?.split_once(' '));
    let given = header.and_then(|(scheme, value)| match &*scheme.to_lowercase() {
        "bearer" => Some(value.trim().to_owned()),
        "basic" => {
            let pair = String::from_utf8(STANDARD.decode(value.trim()).ok()?).ok()?;
            Some(pair.split_once(':')?.1.to_owned())
        }
        _ => None,
    });
    // Hashes of this type compare in constant time.
    let hash = |text: &str| blake2b_simd::blake2b(text.as_bytes());
    match given {
        Some(given) if hash(&given) == hash(token) => Ok(()),
        Some(_) => {
            Err(Status::unauthenticated("the bearer token is not the daemon's; check --token-file"))
        }
        None => Err(Status::unauthenticated("this daemon needs a bearer token; give --token-file")),
    }
}

/// The error for a call that needs [`Right::Own`] and came over TCP. Only a Unix socket reveals which user is
/// calling.
fn unix_socket_advice(config: &Config) -> String {
    let is_unix = |address: &&_| matches!(address, proofbay_client::Address::Unix(_));
    match config.startup.listen.iter().find(is_unix) {
        Some(socket) => format!("that is taken only on a Unix socket; give --addr {}", socket.absolute()),
        None => "that is taken only on a Unix socket; use the one of proofbay.socket, or add one to daemon.listen".into(),
    }
}

/// Whether `address` is in a range that is not routed on the public internet.
fn is_private(address: IpAddr) -> bool {
    match address {
        // The last test is for the shared address space 100.64.0.0/10, which VPNs use.
        IpAddr::V4(v4) => {
            v4.is_private() || v4.is_link_local() || v4.to_bits() >> 22 == 100 << 2 | 1
        }
        IpAddr::V6(v6) => v6.is_unique_local() || v6.is_unicast_link_local(),
    }
}

pub(crate) fn warn_if_unprotected(socket: &Socket, config: &Config) {
    let Some(address) = socket.tcp_address.filter(|address| !address.ip().is_loopback()) else {
        return;
    };
    let tls = config.startup.tls.as_ref();
    let authenticates = config.token.is_some() || tls.is_some_and(|tls| tls.client_ca.is_some());
    let risk = match (tls.is_some(), authenticates) {
        (true, true) => return,
        (true, false) => "takes jobs from anyone on a private network",
        (false, true) => "is plaintext, so the network can read the token and the sectors' data",
        (false, false) => "is plaintext, and takes jobs from anyone on a private network",
    };
    tracing::warn!("{address} {risk}; see [access] in the manual");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Flags;

    /// How many of the rights, from `Probe` to `Own`, a caller has.
    fn rights(caller: Caller, role: Role, config: &str) -> usize {
        let config = Config::parse(config, &Flags::default(), 1 << 34).unwrap();
        let has = |&right: &Right| check(right, caller, &HeaderMap::new(), role, &config).is_ok();
        [Right::Probe, Right::Use, Right::Control, Right::Own].into_iter().take_while(has).count()
    }

    fn remote(address: &str) -> Caller {
        Caller::Remote(address.parse().unwrap())
    }

    #[test]
    fn without_a_guard_the_address_decides() {
        let allow = "access.allow = ['203.0.113.0/24', '2001:db8::7']";
        for (addresses, expected) in [
            ("127.0.0.1 ::1", 3),
            ("10.1.2.3 172.31.0.1 192.168.0.9 100.64.0.1 100.127.255.255 fd00::1 fe80::1", 2),
            ("203.0.113.200 2001:db8::7", 2),
            ("198.51.100.1 172.32.0.1 100.63.255.255 100.128.0.0 2001:db8::8", 1),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(rights(remote(address), Role::Grpc, allow), expected, "{address}");
            }
        }
    }

    #[test]
    fn the_status_page_is_no_way_round_client_certificates() {
        let tls = "[access]\ntls_cert = 'a'\ntls_key = 'b'\nclient_ca = 'c'";
        assert_eq!(rights(remote("198.51.100.1"), Role::Grpc, tls), 3);
        assert_eq!(rights(remote("10.1.2.3"), Role::Status, tls), 1);
    }

    #[test]
    fn only_the_daemons_user_and_root_may_swap() {
        let own = rustix::process::geteuid().as_raw();
        let of_user = |user| rights(Caller::Local { user, pid: None }, Role::Grpc, "");
        assert_eq!([own, 0, own + 1].map(of_user), [4, 4, 3]);
    }
}
