//! Who may call: anyone with the token or on a Unix socket, and for some calls only the daemon's user.

use std::sync::Arc;

use axum::extract::Request;
use tonic::Status;

use crate::config::Config;
use crate::sockets::Socket;
use crate::sockets::connections::Peer;

/// Checks the bearer token. Unix sockets are exempt, since file permissions protect them, and so
/// are health checks, for load balancers.
pub(crate) fn check_token(request: &Request, config: &Config) -> tonic::Result<()> {
    let is_exempt =
        user(request.extensions()).is_some() || request.uri().path().starts_with("/grpc.health.");
    let Some(token) = config.token.as_ref().filter(|_| !is_exempt) else { return Ok(()) };
    let header = request
        .headers()
        .get("authorization")
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    let given = header
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, given)| given.trim());
    // Hashes of this type compare in constant time.
    match given.map(|given| {
        blake2b_simd::blake2b(given.as_bytes()) == blake2b_simd::blake2b(token.as_bytes())
    }) {
        Some(true) => Ok(()),
        Some(false) => {
            Err(Status::unauthenticated("the bearer token is not the daemon's; check --token-file"))
        }
        None => Err(Status::unauthenticated("this daemon needs a bearer token; give --token-file")),
    }
}

/// For a call that runs code as the daemon's user, or reads that user's files. Only a Unix socket
/// tells who is asking.
pub(crate) fn require_owner(extensions: &tonic::Extensions, call: &str) -> tonic::Result<()> {
    let own = rustix::process::geteuid().as_raw();
    may_call(user(extensions), own, call).map_err(|reason| {
        tracing::warn!("refused {call}: {reason}");
        Status::permission_denied(reason)
    })
}

pub(crate) fn is_own_user_or_root(user: u32) -> bool {
    may_call(Some(user), rustix::process::geteuid().as_raw(), "").is_ok()
}

pub(crate) fn warn_if_unprotected(socket: &Socket, config: &Config) {
    let Some(address) = socket.tcp_address().filter(|address| !address.ip().is_loopback()) else {
        return;
    };
    let tls = config.startup.tls.as_ref();
    let authenticates = config.token.is_some() || tls.is_some_and(|tls| tls.client_ca.is_some());
    let risk = match (tls.is_some(), authenticates) {
        (true, true) => return,
        (true, false) => "takes jobs from anyone who can reach it",
        (false, true) => "is plaintext, so the network can read the token and the sectors' data",
        (false, false) => "is plaintext, and takes jobs from anyone who can reach it",
    };
    tracing::warn!("{address} {risk}; keep it on a private network, or see [access] in the manual");
}

fn user(extensions: &tonic::Extensions) -> Option<u32> {
    extensions.get::<Arc<Peer>>()?.user
}

fn may_call(peer: Option<u32>, own: u32, call: &str) -> Result<(), String> {
    match peer {
        Some(user) if user == own || user == 0 => Ok(()),
        Some(user) => {
            Err(format!("user {user} may not ask for {call}; ask as user {own} or as root"))
        }
        None => Err(format!("{call} is taken only on a Unix socket; add one to daemon.listen")),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_daemons_user_and_root_may_swap() {
        let allowed = [Some(1000), Some(0), Some(1001), None]
            .map(|peer| super::may_call(peer, 1000, "a swap").is_ok());
        assert_eq!(allowed, [true, true, false, false]);
    }
}
