//! Accepting connections, and closing those that only take up a descriptor.
//!
//! Connections may have half of the process's descriptors, which leaves the rest to witnesses and
//! workers. Past that, an idle one is closed for each new one.

use std::collections::BTreeMap;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::Socket;
use crate::ulimit;

/// A connection is closed if it sends nothing for this long: at first, and later. A gRPC client
/// answers the server's pings, so it is never silent.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(10);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(120);
/// A new connection has this long to make its first call, before it counts as idle.
const FIRST_CALL_GRACE: Duration = Duration::from_millis(500);
/// The pause before `accept` is tried again.
const RETRY_DELAY: Duration = Duration::from_millis(50);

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
    /// Known only on a Unix socket.
    pub(crate) user: Option<u32>,
    opened: Instant,
    activity: Mutex<Activity>,
    evicted: CancellationToken,
}

#[derive(Clone, Copy, Default)]
struct Activity {
    open_calls: usize,
    last_call: Option<Instant>,
    last_read: Option<Instant>,
}

/// Keeps a connection from being closed as idle.
pub(crate) struct OpenCall(Arc<Peer>);

impl OpenCall {
    pub(crate) fn new(peer: Arc<Peer>) -> Self {
        peer.activity.lock().open_calls += 1;
        Self(peer)
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        let mut activity = self.0.activity.lock();
        activity.open_calls -= 1;
        activity.last_call = Some(Instant::now());
    }
}

impl Peer {
    async fn until_unwanted(self: Arc<Self>) {
        let deadline = || match self.activity.lock().last_read {
            Some(last_read) => last_read + SILENCE_TIMEOUT,
            None => self.opened + FIRST_BYTE_TIMEOUT,
        };
        while Instant::now() < deadline() {
            if self.evicted.run_until_cancelled(sleep_until(deadline())).await.is_none() {
                return;
            }
        }
    }
}

impl Connections {
    pub(crate) fn count(&self) -> usize {
        self.open.lock().len()
    }

    /// Closes an idle connection, if there is one. Those that have never made a call go first, and
    /// then the one whose last call is oldest.
    fn evict_one(&self) -> bool {
        let mut open = self.open.lock();
        let idle = open.iter().map(|(&id, peer)| (id, peer.opened, *peer.activity.lock()));
        let idle = idle.filter(|(.., activity)| activity.open_calls == 0);
        let victim = idle.min_by_key(|&(_, opened, activity)| (activity.last_call, opened));
        // The grace also lets the reply to a call that has just ended get out.
        let victim = victim.filter(|&(_, opened, activity)| {
            activity.last_call.unwrap_or(opened).elapsed() > FIRST_CALL_GRACE
        });
        victim.and_then(|(id, ..)| open.remove(&id)).map(|peer| peer.evicted.cancel()).is_some()
    }

    /// Waits until there is room for one more connection.
    async fn make_room(&self) {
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

    fn log_limit(&self, cause: std::fmt::Arguments<'_>) {
        if !self.is_at_limit.swap(true, Ordering::Relaxed) {
            tracing::error!(
                "{cause}, and the process is limited to {} open files, so idle connections are closed for new ones; raise that with `ulimit -n`, or LimitNOFILE in its unit",
                ulimit::open_files()
            );
        }
    }
}

/// Accepts on one socket.
pub(crate) struct Acceptor {
    listener: Either<TcpListener, UnixListener>,
    connections: Arc<Connections>,
}

impl Acceptor {
    pub(crate) fn new(socket: &Socket, connections: &Arc<Connections>) -> io::Result<Self> {
        let fd = socket.fd.try_clone()?;
        rustix::io::ioctl_fionbio(&fd, true)?;
        let listener = match socket.tcp_address() {
            Some(_) => Either::Left(TcpListener::from_std(fd.into())?),
            None => Either::Right(UnixListener::from_std(fd.into())?),
        };
        Ok(Self { listener, connections: connections.clone() })
    }

    /// The next connection. Once the daemon has stopped accepting, this never returns.
    pub(crate) async fn next(&self) -> Connection {
        let connections = &self.connections;
        let accept = async {
            loop {
                connections.make_room().await;
                match self.try_accept().await {
                    Ok(connection) => return connection,
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(error) => {
                        connections.log_limit(format_args!("cannot accept a connection: {error}"));
                        connections.evict_one();
                        sleep(RETRY_DELAY).await;
                    }
                }
            }
        };
        match connections.stop_accepting.run_until_cancelled(accept).await {
            Some(connection) => connection,
            None => std::future::pending().await,
        }
    }

    async fn try_accept(&self) -> io::Result<Connection> {
        let (stream, user) = match &self.listener {
            Either::Left(tcp) => {
                let (stream, _) = tcp.accept().await?;
                let _ = stream.set_nodelay(true);
                (Either::Left(stream), None)
            }
            Either::Right(unix) => {
                let (stream, _) = unix.accept().await?;
                let user = stream.peer_cred()?.uid();
                (Either::Right(stream), Some(user))
            }
        };
        let evicted = CancellationToken::new();
        let peer =
            Arc::new(Peer { user, opened: Instant::now(), activity: Mutex::default(), evicted });
        let id = self.connections.next_id.fetch_add(1, Ordering::Relaxed);
        self.connections.open.lock().insert(id, peer.clone());
        let unwanted = peer.clone().until_unwanted().boxed().fuse();
        Ok(Connection { stream, peer, unwanted, id, connections: self.connections.clone() })
    }
}

impl axum::serve::Listener for Acceptor {
    type Io = Connection;
    type Addr = ();

    async fn accept(&mut self) -> (Connection, ()) {
        (self.next().await, ())
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}

/// A stream whose reads and writes fail once it has been evicted, or has been silent for too long.
pub(crate) struct Connection {
    stream: Either<TcpStream, UnixStream>,
    peer: Arc<Peer>,
    unwanted: Fuse<BoxFuture<'static, ()>>,
    id: u64,
    connections: Arc<Connections>,
}

impl Connection {
    /// Polls the stream and, if that has to wait, whether the connection is still wanted.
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
