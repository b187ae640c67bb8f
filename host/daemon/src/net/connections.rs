//! Tracks the open connections, and closes those that are idle or silent.
//!
//! Connections may use half of the process's file descriptors, which leaves the rest for witnesses and
//! workers. Past that limit, an idle connection is closed for each new connection.

use std::collections::BTreeMap;
use std::fmt;
use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::Socket;
use crate::observe::ulimit;

/// A connection is closed if it sends nothing for `FIRST_BYTE_TIMEOUT` after it opens, or for
/// `SILENCE_TIMEOUT` at any later time. A live gRPC client is never silent, because it answers the server's
/// pings.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(10);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(120);
/// A new connection has this long to make its first call, before it counts as idle.
const FIRST_CALL_GRACE: Duration = Duration::from_millis(500);
/// The pause before `accept` is tried again.
pub(super) const RETRY_DELAY: Duration = Duration::from_millis(50);

/// The open connections of all listeners.
#[derive(Default)]
pub(crate) struct Connections {
    open: Mutex<BTreeMap<u64, Arc<Peer>>>,
    next_id: AtomicU64,
    is_at_limit: AtomicBool,
    /// Cancelled when the daemon leaves new connections to the next one.
    pub(crate) stop_accepting: CancellationToken,
}

/// The other end of a connection.
pub(crate) struct Peer {
    pub(crate) caller: Caller,
    opened: Instant,
    activity: Mutex<Activity>,
    evicted: CancellationToken,
}

/// A [`Peer`], as the HTTP server hands it to each request.
#[derive(Clone)]
pub(crate) struct HttpPeer(pub(crate) Arc<Peer>);

/// Who is at the other end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caller {
    /// A process of this machine, on a Unix socket.
    Local { user: u32, pid: Option<i32> },
    /// Anyone on TCP, loopback included.
    Remote(IpAddr),
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local { user, pid: Some(pid) } => write!(f, "user {user} (process {pid})"),
            Self::Local { user, pid: None } => write!(f, "user {user}"),
            Self::Remote(address) => address.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Activity {
    open_calls: usize,
    /// How many of the open calls are in plain HTTP, where the client sends nothing while it waits.
    silent_calls: usize,
    last_call: Option<Instant>,
    last_read: Option<Instant>,
}

/// Keeps a connection from being closed as idle.
pub(crate) struct OpenCall {
    peer: Arc<Peer>,
    is_silent: bool,
}

impl OpenCall {
    pub(crate) fn new(peer: Arc<Peer>) -> Self {
        peer.activity.lock().open_calls += 1;
        Self { peer, is_silent: false }
    }

    /// Like [`Self::new`], but also keeps the connection from being closed for sending nothing.
    pub(crate) fn silent(peer: Arc<Peer>) -> Self {
        let mut call = Self::new(peer);
        call.peer.activity.lock().silent_calls += 1;
        call.is_silent = true;
        call
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        let mut activity = self.peer.activity.lock();
        activity.open_calls -= 1;
        activity.silent_calls -= usize::from(self.is_silent);
        activity.last_call = Some(Instant::now());
    }
}

impl Peer {
    async fn until_unwanted(self: Arc<Self>) {
        let deadline = || match *self.activity.lock() {
            Activity { silent_calls: 1.., .. } => Instant::now() + SILENCE_TIMEOUT,
            Activity { last_read: Some(last_read), .. } => last_read + SILENCE_TIMEOUT,
            _ => self.opened + FIRST_BYTE_TIMEOUT,
        };
        while Instant::now() < deadline() {
            if self.evicted.run_until_cancelled(sleep_until(deadline())).await.is_none() {
                return;
            }
        }
    }
}

impl Connections {
    /// Registers an accepted stream. `socket` is the listening socket that accepted it, or `None` for the
    /// private socket on which a predecessor passes calls on.
    pub(super) fn add(
        self: &Arc<Self>,
        stream: Either<TcpStream, UnixStream>,
        caller: Caller,
        socket: Option<Arc<Socket>>,
    ) -> Connection {
        let evicted = CancellationToken::new();
        let peer =
            Arc::new(Peer { caller, opened: Instant::now(), activity: Mutex::default(), evicted });
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        self.open.lock().insert(id, peer.clone());
        let unwanted = peer.clone().until_unwanted().boxed().fuse();
        Connection { stream, peer, unwanted, id, connections: self.clone(), socket }
    }

    fn count(&self) -> usize {
        self.open.lock().len()
    }

    /// Closes one idle connection, and returns whether there was one. Connections that have never made a call
    /// go first, and then the connection whose last call is oldest.
    pub(super) fn evict_one(&self) -> bool {
        let mut open = self.open.lock();
        let idle = open.iter().map(|(&id, peer)| (id, peer.opened, *peer.activity.lock()));
        let idle = idle.filter(|(.., activity)| activity.open_calls == 0);
        let victim = idle.min_by_key(|&(_, opened, activity)| (activity.last_call, opened));
        // The grace period also gives the reply to a call that has just ended time to be sent.
        let victim = victim.filter(|&(_, opened, activity)| {
            activity.last_call.unwrap_or(opened).elapsed() > FIRST_CALL_GRACE
        });
        victim.and_then(|(id, ..)| open.remove(&id)).map(|peer| peer.evicted.cancel()).is_some()
    }

    /// Waits until there is room for one more connection.
    pub(super) async fn make_room(&self) {
        let limit = || (ulimit::open_files() / 2) as usize;
        if self.count() < limit() / 2 && self.is_at_limit.swap(false, Ordering::Relaxed) {
            tracing::info!("there is room for connections again");
        }
        while self.count() > limit() {
            self.log_limit(format_args!("{} connections are open", self.count()));
            if !self.evict_one() {
                sleep(RETRY_DELAY).await;
            }
        }
    }

    pub(super) fn log_limit(&self, cause: fmt::Arguments<'_>) {
        if !self.is_at_limit.swap(true, Ordering::Relaxed) {
            tracing::error!(
                "{cause}, and the process is limited to {} open files, so idle connections are closed for new ones; raise that with `ulimit -n`, or LimitNOFILE in its unit",
                ulimit::open_files()
            );
        }
    }
}

/// A stream whose reads and writes fail once it has been evicted, or has been silent for too long.
pub(crate) struct Connection {
    stream: Either<TcpStream, UnixStream>,
    peer: Arc<Peer>,
    unwanted: Fuse<BoxFuture<'static, ()>>,
    id: u64,
    connections: Arc<Connections>,
    /// The listening socket that accepted this connection. It is kept only until the first bytes arrive,
    /// which mark the socket as used.
    socket: Option<Arc<Socket>>,
}

impl Connection {
    pub(super) fn peer(&self) -> Arc<Peer> {
        self.peer.clone()
    }

    /// Polls the stream. If the stream is not ready and the connection has been evicted or silent for too
    /// long, fails with `TimedOut`.
    fn poll<T>(
        &mut self,
        context: &mut Context<'_>,
        poll: impl FnOnce(
            Pin<&mut Either<TcpStream, UnixStream>>,
            &mut Context<'_>,
        ) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        match poll(Pin::new(&mut self.stream), context) {
            Poll::Pending
                if self.unwanted.is_terminated()
                    || self.unwanted.poll_unpin(context).is_ready() =>
            {
                Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
            }
            outcome => outcome,
        }
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let outcome = self.poll(context, |stream, context| stream.poll_read(context, buffer));
        if let Some(socket) = self.socket.take_if(|_| !buffer.filled().is_empty()) {
            socket.mark_used();
        }
        outcome.map_ok(|()| self.peer.activity.lock().last_read = Some(Instant::now()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll(context, |stream, context| stream.poll_write(context, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(context, |stream, context| stream.poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(context, |stream, context| stream.poll_shutdown(context))
    }
}

/// Each call on the connection gets its [`Peer`] as an extension.
impl tonic::transport::server::Connected for Connection {
    type ConnectInfo = Arc<Peer>;

    fn connect_info(&self) -> Arc<Peer> {
        self.peer.clone()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.connections.open.lock().remove(&self.id);
    }
}
