//! The abstract Unix sockets by which one daemon finds another. Each is named after a gRPC address.
//!
//! Such a socket has no file, and so no permissions. Both ends must check the other's user.

use std::time::Duration;

use proofbay_client::Address;
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{Instant, sleep};

/// How long a daemon waits for its predecessor to release a socket's name, and how often it retries.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    /// A successor asks for the sockets there.
    TakeOver,
    /// A predecessor passes its calls on there, by gRPC.
    Calls,
}

pub(crate) fn is_own_user_or_root(user: u32) -> bool {
    user == 0 || user == rustix::process::geteuid().as_raw()
}

pub(super) async fn listen(address: &Address, purpose: Purpose) -> Option<UnixListener> {
    let name = name(address, purpose)?;
    let deadline = Instant::now() + PATIENCE;
    loop {
        match UnixListener::bind(&name) {
            Ok(listener) => return Some(listener),
            Err(_) if Instant::now() < deadline => sleep(RETRY_INTERVAL).await,
            Err(error) => {
                tracing::error!(
                    "other daemons cannot find this one at {address}, so an upgrade may fail: {error}"
                );
                return None;
            }
        }
    }
}

pub(super) async fn connect(address: &Address, purpose: Purpose) -> Option<UnixStream> {
    UnixStream::connect(name(address, purpose)?).await.ok()
}

/// The abstract socket's name. An address with port 0 has none, because many daemons can be configured with
/// that address.
fn name(address: &Address, purpose: Purpose) -> Option<String> {
    let is_unique = !matches!(address, Address::Tcp(tcp) if tcp.ends_with(":0"));
    let hash = blake2b_simd::blake2b(address.absolute().to_string().as_bytes());
    let suffix = match purpose {
        Purpose::TakeOver => "",
        Purpose::Calls => "/calls",
    };
    is_unique.then(|| format!("\0proofbay/{:.32}{suffix}", hash.to_hex()))
}
