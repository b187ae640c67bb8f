//! Joining the miner, and joining it again after each of its restarts.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use hyper::http::uri::Authority;
use tokio::net::UdpSocket;
use tokio::task::block_in_place;

use super::miner::MinerError;
use super::{HEARTBEAT, Warning, Worker, call};

const CALLBACK_REMEDY: &str = "the miner must be able to call that address, so check --listen and the firewall, or give --advertise";

/// The `host:port` at which the miner can call the worker.
#[derive(Clone)]
pub struct Advertised(String);

impl FromStr for Advertised {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let has_port = |it: &Authority| it.port_u16().is_some_and(|port| port != 0);
        let authority = text.parse().ok().filter(has_port).context("write host:port")?;
        let host = authority.host().trim_matches(['[', ']']);
        let is_wildcard =
            host.is_empty() || host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
        ensure!(!is_wildcard, "the miner cannot call a wildcard; give this machine's address");
        Ok(Self(text.into()))
    }
}

/// Keeps the worker joined, and takes up abandoned calls. `local` is the listener's address.
///
/// It returns only if the miner's first answer shows that the worker is set up wrongly. After that
/// the worker may hold results, so it retries after every error.
pub(super) async fn keep(worker: Arc<Worker>, local: SocketAddr) -> anyhow::Error {
    let mut warning = Warning::default();
    let actor = loop {
        match worker.miner.identify().await {
            Ok(actor) => break actor,
            Err(error) if matches!(error.downcast_ref(), Some(MinerError::Away { .. })) => {
                warning.log(format!("waiting for the miner: {error:#}"));
            }
            Err(error) => return error,
        }
        tokio::time::sleep(HEARTBEAT).await;
    };
    block_in_place(|| worker.store.remove_partial_files());
    let _ = worker.actor.set(actor.clone());

    let mut joined_session = None;
    let mut scan_warning = Warning::default();
    loop {
        let is_stopping = worker.status.lock().is_stopping();
        if !is_stopping
            && let Err(error) = block_in_place(|| call::resume_abandoned(&worker, &actor))
        {
            scan_warning.log(format!("{error:#}"));
        }
        match join(&worker, &actor, local, &mut joined_session).await {
            Ok(()) => warning = Warning::default(),
            Err(error) => warning.log(format!("waiting to join the miner: {error:#}")),
        }
        tokio::time::sleep(HEARTBEAT).await;
    }
}

/// Joins the miner's present session, unless the worker has joined it or may not join yet.
async fn join(
    worker: &Worker,
    actor: &str,
    local: SocketAddr,
    joined_session: &mut Option<String>,
) -> Result<()> {
    let session = Some(worker.miner.session().await?);
    if session == *joined_session || !worker.status.lock().is_open() {
        return Ok(());
    }
    // The miner counts a new worker's calls from zero, so the daemon would get up to twice the limit.
    ensure!(!worker.status.lock().is_proving(), "the calls from before must be proved first");
    let found = worker.miner.identify().await?;
    ensure!(
        found == actor,
        "the miner was {actor} and is now {found}; restart the worker to serve it"
    );

    let address = match &worker.settings.advertise {
        Some(Advertised(address)) => address.clone(),
        None => callback_address(local, worker.miner.address()).await?.to_string(),
    };
    let info_calls = worker.status.lock().info_calls;
    match worker.miner.connect_worker(&address).await {
        Err(error @ MinerError::Failed { .. }) => {
            bail!("cannot join as {address}: {error}; {CALLBACK_REMEDY}")
        }
        outcome => outcome?,
    }
    // A loopback address, for one, can lead the miner to a worker on its own machine.
    ensure!(
        worker.status.lock().info_calls > info_calls,
        "at {address} the miner has found another worker than this one; {CALLBACK_REMEDY}"
    );
    tracing::info!("joined miner {actor} as {address}");
    *joined_session = session;
    Ok(())
}

/// The listener's address, with a wildcard replaced by this machine's address on the route to the miner.
async fn callback_address(local: SocketAddr, miner: &str) -> Result<SocketAddr> {
    if !local.ip().is_unspecified() {
        return Ok(local);
    }
    // Connecting a UDP socket only looks the route up, and sends nothing.
    let socket = UdpSocket::bind((local.ip(), 0)).await?;
    socket.connect(miner).await.with_context(|| {
        format!("no address of {local} has a route to the miner at {miner}; give --advertise")
    })?;
    Ok(SocketAddr::new(socket.local_addr()?.ip().to_canonical(), local.port()))
}
