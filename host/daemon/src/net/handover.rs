//! The messages by which a daemon hands its sockets to a new one, so that no connection is refused.
//!
//! For each gRPC address, a daemon listens on an abstract Unix socket named after that address. A successor
//! connects there, and each side checks that the other runs as the same user or as root. The successor then
//! sends one-byte [`Step`]s. The connection stays open until the old daemon has freed its memory.
//!
//! Different releases must understand each other, so this protocol may only be extended, never changed.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::{join_all, select_all};
use proofbay_client::Address;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use super::private::{self, Purpose, is_own_user_or_root};
use super::{Role, Socket};

const FORMAT: u32 = 1;
/// The most descriptors that Linux passes in one message.
const MAX_SOCKETS: usize = 253;
const MAX_OFFER_BYTES: usize = 1 << 16;
/// How long either side waits for the other's next step. The limit does not apply while the successor starts
/// its backend.
const STEP_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a successor waits for a swap that its predecessor has begun.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(900);

/// The requests that a successor sends, in this order. It may skip `INHERITANCE` and `ROOM`.
pub(crate) struct Step;

impl Step {
    /// Asks for the listening sockets. The answer is an [`Offer`].
    const SOCKETS: u8 = b'S';
    /// Asks what the old daemon can prove, and for its record. The answer is an [`Inheritance`].
    pub(crate) const INHERITANCE: u8 = b'I';
    /// Asks the old daemon to free memory for the successor's workers and keys. The answer is the same byte.
    pub(crate) const ROOM: u8 = b'D';
    /// Asks the old daemon to stop accepting connections. The answer is the same byte. If the successor asked
    /// for an [`Inheritance`] earlier, an up-to-date one follows.
    pub(crate) const FINISH: u8 = b'F';
}

/// The old daemon's first answer. It is sent as JSON, together with a file descriptor for each socket.
#[derive(Serialize, Deserialize)]
struct Offer {
    format: u32,
    sockets: Vec<OfferedSocket>,
    /// The kinds of proof for which the old daemon has sound keys and a device, regardless of whether it is
    /// drained.
    ready: Vec<String>,
    /// Whether the old daemon understands [`Step::INHERITANCE`]. Release 0.1 does not.
    #[serde(default)]
    has_inheritance: bool,
    #[serde(default)]
    state_folder: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct OfferedSocket {
    role: Role,
    address: String,
    is_activated: bool,
    /// Whether the socket has never received anything from a client.
    #[serde(default)]
    is_unused: bool,
}

/// What a successor needs in addition to the sockets. On the wire, one byte gives the number of parts. The
/// first part is the JSON, and the others are the libraries. Each part is preceded by its length.
#[derive(Serialize, Deserialize)]
pub(crate) struct Inheritance {
    /// The kinds that the old daemon can prove, and the keys that it has proved under.
    pub(crate) kinds: Vec<String>,
    pub(crate) keys: Vec<String>,
    /// The record of backends, in the format of `backend.json`.
    pub(crate) record: Value,
    /// The bytes of each library that the record names.
    #[serde(skip)]
    pub(crate) libraries: Vec<Vec<u8>>,
}

/// The old daemon, as its successor sees it.
pub(crate) struct Predecessor {
    stream: UnixStream,
    /// The gRPC address at which the old daemon was found.
    address: Address,
    /// The kinds of proof that the old daemon could prove when it was found.
    pub(crate) kinds: Vec<String>,
    pub(crate) state_folder: Option<PathBuf>,
    has_inheritance: bool,
}

impl Predecessor {
    /// Finds the daemon at any of `addresses`, and gets duplicates of its sockets. That daemon keeps serving.
    pub(crate) async fn find(addresses: &[Address]) -> Result<Option<(Self, Vec<Socket>)>> {
        for address in addresses {
            if let Some(stream) = private::connect(address, Purpose::TakeOver).await {
                let greeted = timeout(STEP_TIMEOUT, Self::greet(stream, address.clone())).await;
                let greeted = greeted.context("it does not answer").flatten().map(Some);
                return greeted
                    .with_context(|| format!("cannot take over from the daemon at {address}"));
            }
        }
        Ok(None)
    }

    async fn greet(mut stream: UnixStream, address: Address) -> Result<(Self, Vec<Socket>)> {
        let user = stream.peer_cred()?.uid();
        ensure!(is_own_user_or_root(user), "it runs as user {user}; run the new one as that user");
        stream.write_u8(Step::SOCKETS).await?;
        let (json, fds) = stream.async_io(Interest::READABLE, || receive(&stream)).await?;
        ensure!(!json.is_empty(), "it has refused; its log says why");
        let Offer { format, sockets, ready, has_inheritance, state_folder } =
            serde_json::from_slice(&json)?;
        ensure!(
            format == FORMAT && sockets.len() == fds.len(),
            "its offer cannot be read; stop it instead"
        );
        let socket = |(offered, fd): (OfferedSocket, _)| {
            let address = offered.address.parse().map_err(anyhow::Error::msg)?;
            let socket = Socket::new(offered.role, address, fd, offered.is_activated);
            if !offered.is_unused {
                socket.mark_used();
            }
            Ok(socket)
        };
        let sockets = sockets.into_iter().zip(fds).map(socket).collect::<Result<_>>()?;
        Ok((Self { stream, address, kinds: ready, state_folder, has_inheritance }, sockets))
    }

    /// Asks for the inheritance. Returns `None` if the old daemon is too old to send one, or has died.
    pub(crate) async fn inheritance(&mut self) -> Result<Option<Inheritance>> {
        if !self.has_inheritance {
            return Ok(None);
        }
        let _ = self.stream.write_u8(Step::INHERITANCE).await;
        let received = timeout(CHANGE_TIMEOUT, self.receive_inheritance()).await;
        Ok(received.context("the old daemon has not ended its swap; try again after that")?.ok())
    }

    /// Asks the old daemon to stop accepting connections, finish its jobs and exit. Returns its final
    /// inheritance, or `None` if it is too old to send one or has died. Fails if the old daemon has called
    /// the take-over off.
    pub(crate) async fn finish(&mut self) -> Result<Option<Inheritance>> {
        self.ask(Step::FINISH, STEP_TIMEOUT).await?;
        if !self.has_inheritance {
            return Ok(None);
        }
        Ok(timeout(STEP_TIMEOUT, self.receive_inheritance()).await.ok().and_then(Result::ok))
    }

    /// Sends a step, and waits up to `limit` for the confirmation. Fails only if the old daemon has called
    /// the take-over off. If that daemon has died, the step is no longer needed. If it is frozen, it will
    /// carry the step out when it resumes.
    pub(crate) async fn ask(&mut self, step: u8, limit: Duration) -> Result<()> {
        let _ = self.stream.write_u8(step).await;
        if let Ok(Err(_closed)) = timeout(limit, self.stream.read_u8()).await {
            // The connection has closed, so the old daemon has either died or called the take-over off. A
            // dying process closes its sockets one after another, so wait a moment before checking whether it
            // still listens.
            tokio::time::sleep(Duration::from_millis(250)).await;
            ensure!(
                !is_daemon_at(&self.address).await,
                "the old daemon has called the take-over off, and serves on; its log says why"
            );
        }
        Ok(())
    }

    pub(crate) async fn until_gone(&mut self) {
        let _ = tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await;
    }

    async fn receive_inheritance(&mut self) -> Result<Inheritance> {
        let mut parts = Vec::new();
        for _ in 0..self.stream.read_u8().await.context("the old daemon has gone")? {
            let length = self.stream.read_u64().await?;
            let mut part = Vec::new();
            (&mut self.stream).take(length).read_to_end(&mut part).await?;
            ensure!(part.len() as u64 == length, "the old daemon has gone");
            parts.push(part);
        }
        let mut parts = parts.into_iter();
        let inheritance = serde_json::from_slice(&parts.next().unwrap_or_default())?;
        Ok(Inheritance { libraries: parts.collect(), ..inheritance })
    }
}

/// Whether a proofbay daemon listens at `address`.
pub(crate) async fn is_daemon_at(address: &Address) -> bool {
    private::connect(address, Purpose::TakeOver).await.is_some()
}

/// Where successors find this daemon.
pub(crate) struct Rendezvous(Vec<UnixListener>);

impl Rendezvous {
    pub(crate) async fn listen(sockets: &[Arc<Socket>]) -> Self {
        let grpc = sockets.iter().filter(|socket| socket.role == Role::Grpc);
        let listeners = grpc.map(|socket| private::listen(&socket.address, Purpose::TakeOver));
        Self(join_all(listeners).await.into_iter().flatten().collect())
    }

    pub(crate) async fn accept(&self) -> Successor {
        if self.0.is_empty() {
            return std::future::pending().await;
        }
        loop {
            match select_all(self.0.iter().map(|listener| Box::pin(listener.accept()))).await.0 {
                Ok((stream, _)) => return Successor(stream),
                Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
    }
}

/// A new daemon, as the old one sees it.
pub(crate) struct Successor(UnixStream);

impl Successor {
    /// Reads the peer's first step. Returns false if the peer was only checking whether a daemon is here.
    pub(crate) async fn asks_for_sockets(&mut self) -> Result<bool> {
        let user = self.0.peer_cred()?.uid();
        ensure!(is_own_user_or_root(user), "user {user} may not have the sockets");
        Ok(matches!(timeout(STEP_TIMEOUT, self.0.read_u8()).await, Ok(Ok(Step::SOCKETS))))
    }

    pub(crate) async fn offer(
        &mut self,
        sockets: &[Arc<Socket>],
        ready: Vec<String>,
        state_folder: Option<&Path>,
    ) -> Result<()> {
        let offered = |socket: &Arc<Socket>| OfferedSocket {
            role: socket.role,
            address: socket.address.absolute().to_string(),
            is_activated: socket.is_activated,
            is_unused: !socket.is_used(),
        };
        let json = serde_json::to_vec(&Offer {
            format: FORMAT,
            sockets: sockets.iter().map(offered).collect(),
            ready,
            has_inheritance: true,
            state_folder: state_folder.filter(|path| path.to_str().is_some()).map(PathBuf::from),
        })?;
        let fds = sockets.iter().map(|socket| socket.fd()).collect::<io::Result<Vec<_>>>()?;
        self.0.async_io(Interest::WRITABLE, || send(&self.0, &json, &fds)).await?;
        Ok(())
    }

    pub(crate) async fn next_step(&mut self) -> Result<u8> {
        self.0.read_u8().await.context("it has gone")
    }

    pub(crate) async fn confirm(&mut self, step: u8) -> Result<()> {
        Ok(self.0.write_u8(step).await?)
    }

    pub(crate) async fn send(&mut self, inheritance: &Inheritance) -> Result<()> {
        let json = serde_json::to_vec(inheritance)?;
        let sent = async {
            self.0.write_u8(1 + inheritance.libraries.len() as u8).await?;
            for part in [&json].into_iter().chain(&inheritance.libraries) {
                self.0.write_u64(part.len() as u64).await?;
                self.0.write_all(part).await?;
            }
            anyhow::Ok(())
        };
        timeout(STEP_TIMEOUT, sent).await.context("it does not read")?
    }
}

fn send(stream: &UnixStream, json: &[u8], fds: &[OwnedFd]) -> io::Result<usize> {
    let fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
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
