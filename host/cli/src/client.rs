//! Naming a daemon on the command line.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use proofbay_client::Address;
use proofbay_client::{Client, Credentials};

/// The flags of a command that queries a daemon, and so needs a time limit.
#[derive(clap::Args)]
pub(crate) struct ClientArgs {
    #[command(flatten)]
    daemon: DaemonArgs,
    /// How long to wait for each answer [default: 30s; 15m for a swap, a rollback, a reload or a saved
    /// request]
    #[arg(global = true, long, value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
}

/// The flags of a command that waits for proofs, and so has no default time limit.
#[derive(clap::Args)]
pub(crate) struct DaemonArgs {
    /// The daemon: host:port or unix:///path
    #[arg(global = true, long, env = "PROOFBAY_ADDR", default_value_t)]
    addr: Address,
    #[command(flatten)]
    credentials: CredentialArgs,
}

/// How a client and a daemon authenticate each other.
#[derive(clap::Args)]
pub(crate) struct CredentialArgs {
    /// Use TLS, and trust the daemon's certificate if this authority signed it
    #[arg(global = true, long, value_name = "PEM")]
    tls_ca: Option<PathBuf>,
    /// This client's certificate
    #[arg(global = true, long, value_name = "PEM", requires_all = ["tls_ca", "tls_key"])]
    tls_cert: Option<PathBuf>,
    /// The private key of --tls-cert
    #[arg(global = true, long, value_name = "PEM", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A file that holds the daemon's bearer token
    #[arg(global = true, long, value_name = "FILE", env = "PROOFBAY_TOKEN_FILE")]
    token_file: Option<PathBuf>,
}

impl ClientArgs {
    pub(crate) async fn connect(&self) -> Result<Client> {
        Ok(self.daemon.connect().await?.with_limit(self.timeout))
    }
}

impl DaemonArgs {
    pub(crate) async fn connect(&self) -> Result<Client> {
        Client::connect(&self.addr, self.credentials.files()).await
    }

    pub(crate) fn connect_lazily(&self) -> Result<Client> {
        Client::connect_lazily(&self.addr, self.credentials.files())
    }
}

impl CredentialArgs {
    pub(crate) fn files(&self) -> Credentials {
        Credentials {
            tls_ca: self.tls_ca.clone(),
            tls_identity: self.tls_cert.clone().zip(self.tls_key.clone()),
            token_file: self.token_file.clone(),
        }
    }
}
