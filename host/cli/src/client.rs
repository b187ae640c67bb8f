//! Reaching a daemon.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tonic::transport::{Channel, Endpoint};

use crate::address::{self, Address};

#[derive(clap::Args)]
pub(crate) struct ClientArgs {
    /// The daemon: host:port or unix:///path
    #[arg(long, env = "PROOFBAY_ADDR", default_value = address::DEFAULT)]
    addr: Address,
}

impl ClientArgs {
    pub(crate) async fn connect(&self) -> Result<Channel> {
        let uri = match &self.addr {
            Address::Tcp(address) => format!("http://{address}"),
            unix => unix.to_string(),
        };
        let endpoint = Endpoint::from_shared(uri)?.connect_timeout(Duration::from_secs(10));
        endpoint.connect().await.map_err(|error| {
            let error = anyhow::Error::from(error);
            let cause = error.root_cause();
            anyhow!(
                "cannot reach a daemon at {}: {cause}; start `proofbay serve`, or check --addr",
                self.addr
            )
        })
    }
}

/// A refused call, as a person reads it.
pub(crate) fn explain(status: tonic::Status) -> anyhow::Error {
    anyhow!("{} ({:?})", status.message().replace(char::is_control, " "), status.code())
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
