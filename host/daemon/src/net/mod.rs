//! The daemon's sockets and connections, and how they pass from one daemon to the next.

pub(crate) mod acceptor;
pub(crate) mod bind;
pub(crate) mod connections;
pub(crate) mod handover;
pub(crate) mod keeper;
mod private;
pub(crate) mod relay;
mod socket;

use anyhow::{Context, Result};
use proofbay_client::files::read_pem;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};

pub(crate) use self::private::is_own_user_or_root;
pub(crate) use self::socket::{Role, Socket, configured};
use crate::config::Tls;

/// Reads the TLS files. If they do not fit together, this fails at once, not later when a server starts.
pub(crate) fn tls(Tls { certificate, key, client_ca }: &Tls) -> Result<ServerTlsConfig> {
    let mut tls =
        ServerTlsConfig::new().identity(Identity::from_pem(read_pem(certificate)?, read_pem(key)?));
    if let Some(authority) = client_ca {
        tls = tls.client_ca_root(Certificate::from_pem(read_pem(authority)?));
    }
    Server::builder()
        .tls_config(tls.clone())
        .context("cannot use access.tls_cert, tls_key and client_ca together")?;
    Ok(tls)
}
