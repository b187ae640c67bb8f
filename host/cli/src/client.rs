//! Reaching a daemon.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::address::{self, Address};
use crate::files::{read_pem, read_token};

#[derive(clap::Args)]
pub(crate) struct ClientArgs {
    /// The daemon: host:port or unix:///path
    #[arg(long, env = "PROOFBAY_ADDR", default_value = address::DEFAULT)]
    addr: Address,
    /// Use TLS, and trust the daemon's certificate if this authority signed it
    #[arg(long, value_name = "PEM")]
    tls_ca: Option<PathBuf>,
    /// This client's certificate
    #[arg(long, value_name = "PEM", requires_all = ["tls_ca", "tls_key"])]
    tls_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A file that holds the daemon's bearer token
    #[arg(long, value_name = "FILE", env = "PROOFBAY_TOKEN_FILE")]
    token_file: Option<PathBuf>,
}

pub(crate) type Connection = InterceptedService<Channel, Bearer>;

#[derive(Clone)]
pub(crate) struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: tonic::Request<()>) -> tonic::Result<tonic::Request<()>> {
        self.0.clone().map(|value| request.metadata_mut().insert("authorization", value));
        Ok(request)
    }
}

impl ClientArgs {
    pub(crate) async fn connect(&self) -> Result<Connection> {
        let token = self.token_file.as_deref().map(read_token).transpose()?;
        let bearer = Bearer(token.map(|token| format!("Bearer {token}").parse()).transpose()?);
        let endpoint = match (&self.addr, &self.tls_ca) {
            (Address::Tcp(address), Some(authority)) => {
                let mut tls = ClientTlsConfig::new()
                    .ca_certificate(Certificate::from_pem(read_pem(authority)?));
                if let Some((certificate, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref())
                {
                    tls = tls.identity(Identity::from_pem(read_pem(certificate)?, read_pem(key)?));
                }
                Endpoint::from_shared(format!("https://{address}"))?.tls_config(tls)?
            }
            (Address::Tcp(address), None) => Endpoint::from_shared(format!("http://{address}"))?,
            (unix, _) => Endpoint::from_shared(unix.to_string())?,
        };
        let channel =
            endpoint.connect_timeout(Duration::from_secs(10)).connect().await.map_err(|error| {
                let error = anyhow::Error::from(error);
                let cause = error.root_cause();
                anyhow!(
                    "cannot reach a daemon at {}: {cause}; start `proofbay serve`, or check --addr",
                    self.addr
                )
            })?;
        Ok(InterceptedService::new(channel, bearer))
    }
}

/// A refused call, as a person reads it.
pub(crate) fn explain(status: tonic::Status) -> anyhow::Error {
    let message = status.message().replace(char::is_control, " ");
    match std::error::Error::source(&status) {
        // tonic first complains that the proxy's error page is no gRPC message.
        None if message.contains("status: 503") => {
            anyhow!("the proxy has no daemon that can work (503)")
        }
        None => anyhow!("{message} ({:?})", status.code()),
        Some(_) => anyhow!(
            "the connection failed: {}; the daemon may have stopped, or may need --tls-ca and a client certificate",
            anyhow::Error::from(status).root_cause()
        ),
    }
}

/// Runs a command that needs a runtime. Work that is still blocking does not hold up its end.
pub(crate) fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build();
    let runtime = runtime.context("cannot start threads")?;
    let outcome = runtime.block_on(command);
    runtime.shutdown_background();
    outcome
}
