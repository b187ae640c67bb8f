//! Handing the listening sockets to a new daemon, so that no connection is refused in an upgrade.
//!
//! For each gRPC address, a daemon listens on an abstract Unix socket named after it. A successor
//! connects there, and both check that the other is the same user or root. It then sends one-byte
//! [`Step`]s. The connection stays open until the old daemon has exited, which tells the new one
//! that the memory is free. Releases must understand each other, so this only ever grows.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::select_all;
use proofbay_engine::Engine;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use super::{Role, Socket};
use crate::Address;
use crate::access::is_own_user_or_root;

const FORMAT: u32 = 1;
/// The most descriptors that Linux passes in one message.
const MAX_SOCKETS: usize = 253;
const MAX_OFFER_BYTES: usize = 1 << 16;
/// How long either side waits for the other's next step, apart from the successor's start.
const STEP_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the old daemon may take to clear its devices, and then keeps them clear.
const LENDING_TIMEOUT: Duration = Duration::from_secs(180);

/// What a successor asks for. The old daemon answers the first with an [`Offer`], and echoes the rest.
struct Step;

impl Step {
    const SOCKETS: u8 = b'S';
    /// Room on the devices, without which the successor's workers cannot start.
    const DEVICES: u8 = b'D';
    /// The successor is accepting connections, so the old daemon should stop.
    const FINISH: u8 = b'F';
}

/// JSON, which comes with a descriptor for each of its sockets.
#[derive(Serialize, Deserialize)]
struct Offer {
    format: u32,
    sockets: Vec<OfferedSocket>,
    /// The kinds of proof for which the old daemon has sound keys and a device, drained or not.
    ready: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct OfferedSocket {
    role: Role,
    address: String,
    is_activated: bool,
}

/// The old daemon, as its successor sees it.
pub(crate) struct Predecessor {
    stream: UnixStream,
    /// The kinds of proof that it was fit for as it was found.
    pub(crate) ready: Vec<String>,
}

impl Predecessor {
    /// Finds the daemon at any of `addresses`, and gets its sockets. It serves on meanwhile.
    pub(crate) async fn find(addresses: &[Address]) -> Result<Option<(Self, Vec<Socket>)>> {
        for address in addresses {
            if let Some(stream) = connect(address).await {
                let greeted = timeout(STEP_TIMEOUT, Self::greet(stream)).await;
                let greeted = greeted.context("it does not answer").flatten().map(Some);
                return greeted
                    .with_context(|| format!("cannot take over from the daemon at {address}"));
            }
        }
        Ok(None)
    }

    async fn greet(mut stream: UnixStream) -> Result<(Self, Vec<Socket>)> {
        let user = stream.peer_cred()?.uid();
        ensure!(is_own_user_or_root(user), "it runs as user {user}; run the new one as that user");
        stream.write_u8(Step::SOCKETS).await?;
        let (json, fds) = stream.async_io(Interest::READABLE, || receive(&stream)).await?;
        ensure!(!json.is_empty(), "it has refused; its log says why");
        let Offer { format, sockets, ready } = serde_json::from_slice(&json)?;
        ensure!(
            format == FORMAT && sockets.len() == fds.len(),
            "its offer cannot be read; stop it instead"
        );
        let socket = |(OfferedSocket { role, address, is_activated }, fd): (OfferedSocket, _)| {
            let address = address.parse().map_err(anyhow::Error::msg)?;
            Ok(Socket { role, address, fd, is_activated, file: None })
        };
        let sockets = sockets.into_iter().zip(fds).map(socket).collect::<Result<_>>()?;
        Ok((Self { stream, ready }, sockets))
    }

    /// Has it take its large keys off the devices, until [`Self::relieve`] or this is dropped.
    pub(crate) async fn borrow_devices(&mut self) {
        self.ask(Step::DEVICES, LENDING_TIMEOUT).await;
    }

    /// Has it stop accepting connections, finish its jobs and exit.
    pub(crate) async fn relieve(&mut self) {
        self.ask(Step::FINISH, STEP_TIMEOUT).await;
    }

    pub(crate) async fn exited(mut self) {
        while self.stream.read_u8().await.is_ok() {}
    }

    /// A daemon that has died meanwhile has done what was asked.
    async fn ask(&mut self, step: u8, limit: Duration) {
        let _ = self.stream.write_u8(step).await;
        let _ = timeout(limit, self.stream.read_u8()).await;
    }
}

/// Whether a proofbay daemon listens at `address`.
pub(crate) async fn is_daemon_at(address: &Address) -> bool {
    connect(address).await.is_some()
}

/// Returns once a successor has taken `sockets` over. `ready` gives the kinds that can be proved.
/// `has_successor` is set for as long as one has the sockets, also while it is still starting.
pub(crate) async fn offer(
    sockets: &[Socket],
    engine: &Engine,
    ready: impl Fn() -> Vec<String>,
    has_successor: &AtomicBool,
) {
    let listen = |socket: &Socket| {
        let listener = UnixListener::bind(rendezvous(&socket.address)?);
        let address = &socket.address;
        listener
            .inspect_err(|error| tracing::warn!("--take-over will not work at {address}: {error}"))
            .ok()
    };
    let grpc = sockets.iter().filter(|socket| socket.role == Role::Grpc);
    let listeners: Vec<_> = grpc.filter_map(listen).collect();
    if listeners.is_empty() {
        return std::future::pending().await;
    }
    let mut stream = loop {
        let accepted =
            select_all(listeners.iter().map(|listener| Box::pin(listener.accept()))).await.0;
        let Ok((mut stream, _)) = accepted else {
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        match serve_successor(&mut stream, sockets, engine, &ready, has_successor).await {
            Ok(true) => break stream,
            Ok(false) => {}
            Err(error) => {
                has_successor.store(false, Ordering::Relaxed);
                tracing::warn!("a new daemon did not take over, so this one serves on: {error:#}")
            }
        }
    };
    // The successor listens under these names next.
    drop(listeners);
    let _ = stream.write_u8(Step::FINISH).await;
    // It closes as this process exits.
    std::mem::forget(stream);
}

/// Returns false for a peer that only looked whether a daemon is here.
async fn serve_successor(
    stream: &mut UnixStream,
    sockets: &[Socket],
    engine: &Engine,
    ready: impl Fn() -> Vec<String>,
    has_successor: &AtomicBool,
) -> Result<bool> {
    let user = stream.peer_cred()?.uid();
    let is_trusted = is_own_user_or_root(user);
    if !is_trusted
        || !matches!(timeout(STEP_TIMEOUT, stream.read_u8()).await, Ok(Ok(Step::SOCKETS)))
    {
        ensure!(is_trusted, "user {user} may not have the sockets");
        return Ok(false);
    }
    let offered = |socket: &Socket| OfferedSocket {
        role: socket.role,
        address: socket.address.absolute().to_string(),
        is_activated: socket.is_activated,
    };
    let offer =
        Offer { format: FORMAT, sockets: sockets.iter().map(offered).collect(), ready: ready() };
    let json = serde_json::to_vec(&offer)?;
    stream.async_io(Interest::WRITABLE, || send(stream, &json, sockets)).await?;
    has_successor.store(true, Ordering::Relaxed);
    tracing::info!("a new daemon is starting, to take over");

    let mut step = stream.read_u8().await.context("it has gone")?;
    if step == Step::DEVICES {
        let next_step = async {
            let _ = stream.write_u8(Step::DEVICES).await;
            timeout(LENDING_TIMEOUT, stream.read_u8()).await
        };
        // A slow successor loses the devices, and not the hand-over.
        let next_step = match engine.lend_devices(next_step).await {
            Ok(next_step) => next_step,
            Err(_) => stream.read_u8().await,
        };
        step = next_step.context("it has gone")?;
    }
    ensure!(step == Step::FINISH, "it has asked for something unknown");
    Ok(true)
}

async fn connect(address: &Address) -> Option<UnixStream> {
    UnixStream::connect(rendezvous(address)?).await.ok()
}

/// The abstract socket's name. A port of 0 has none, since it is no one daemon's.
fn rendezvous(address: &Address) -> Option<String> {
    let is_unique = !matches!(address, Address::Tcp(tcp) if tcp.ends_with(":0"));
    let hash = blake2b_simd::blake2b(address.absolute().to_string().as_bytes());
    is_unique.then(|| format!("\0proofbay/{:.32}", hash.to_hex()))
}

fn send(stream: &UnixStream, json: &[u8], sockets: &[Socket]) -> io::Result<usize> {
    let fds: Vec<_> = sockets.iter().map(|socket| socket.fd.as_fd()).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_SOCKETS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    Ok(rustix::net::sendmsg(stream, &[IoSlice::new(json)], &mut control, SendFlags::NOSIGNAL)?)
}

fn receive(stream: &UnixStream) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    let mut json = vec![0; MAX_OFFER_BYTES];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_SOCKETS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let buffers = &mut [IoSliceMut::new(&mut json)];
    let length =
        rustix::net::recvmsg(stream, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes;
    json.truncate(length);
    let fds = control.drain().filter_map(|message| match message {
        RecvAncillaryMessage::ScmRights(fds) => Some(fds),
        _ => None,
    });
    Ok((json, fds.flatten().collect()))
}
