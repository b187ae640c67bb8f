//! Accepting connections on one socket, and binding a Unix socket again when its file has gone.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use proofbay_client::Address;
use tokio::net::{TcpListener, UnixListener};
use tokio::time::{Interval, MissedTickBehavior, interval, sleep};
use tokio_util::either::Either;

use super::Socket;
use super::bind::InUse;
use super::connections::{Caller, Connection, Connections, HttpPeer, RETRY_DELAY};
use super::private::{self, Purpose, is_own_user_or_root};
use crate::config::SocketAccess;

/// How often the daemon checks that a Unix socket's file is still there.
const FILE_INTERVAL: Duration = Duration::from_secs(1);

type Listener = Either<TcpListener, UnixListener>;

pub(crate) struct Acceptor {
    /// None once the daemon has stopped accepting.
    listener: Option<Listener>,
    /// None for the private socket on which a predecessor passes its calls on.
    socket: Option<FileWatch>,
    connections: Arc<Connections>,
}

struct FileWatch {
    socket: Arc<Socket>,
    access: SocketAccess,
    ticks: Interval,
    /// The inode of the file that is known to lead to the socket.
    inode: Option<u64>,
    /// Whether the daemon has already logged that the socket cannot be reached.
    has_complained: bool,
}

impl Acceptor {
    pub(crate) fn new(
        socket: &Arc<Socket>,
        access: SocketAccess,
        connections: &Arc<Connections>,
    ) -> io::Result<Self> {
        let mut ticks = interval(FILE_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let watch =
            FileWatch { socket: socket.clone(), access, ticks, inode: None, has_complained: false };
        let listener = Some(listener(socket)?);
        Ok(Self { listener, socket: Some(watch), connections: connections.clone() })
    }

    /// Accepts the calls that a predecessor at `address` passes on.
    pub(crate) async fn for_predecessor(
        address: &Address,
        connections: &Arc<Connections>,
    ) -> Option<Self> {
        let listener = Either::Right(private::listen(address, Purpose::Calls).await?);
        Some(Self { listener: Some(listener), socket: None, connections: connections.clone() })
    }

    /// The next connection. Once the daemon has stopped accepting, this never returns.
    pub(crate) async fn next(&mut self) -> Connection {
        let stop = self.connections.stop_accepting.clone();
        while let Some(listener) = &self.listener {
            let socket = self.socket.as_ref().map(|watch| watch.socket.clone());
            let tick = async { Some(self.socket.as_mut()?.ticks.tick().await) };
            tokio::select! {
                biased;
                () = stop.cancelled() => self.listener = None,
                connection = accept(listener, socket, &self.connections) => return connection,
                Some(_) = tick => {
                    if let Some(watch) = &mut self.socket
                        && let Some(rebound) = watch.rebind_if_gone().await
                    {
                        self.listener = Some(rebound);
                    }
                }
            }
        }
        std::future::pending().await
    }
}

impl FileWatch {
    async fn rebind_if_gone(&mut self) -> Option<Listener> {
        let address = &self.socket.address;
        let Address::Unix(path) = address else { return None };
        let inode = || path.symlink_metadata().ok().map(|file| file.ino());
        if self.inode.is_some() && self.inode == inode() {
            return None;
        }
        match self.socket.rebind(self.access).await {
            Ok(()) => {
                tracing::warn!(
                    "the file of {address} was removed, so the daemon has bound it again"
                );
                self.inode = inode();
                self.has_complained = false;
                return listener(&self.socket).ok();
            }
            // On the first check the inode is not known yet, and the listener that answers at the path is
            // this daemon's own.
            Err(error) if error.is::<InUse>() && self.inode.is_none() => self.inode = inode(),
            Err(error) if !std::mem::replace(&mut self.has_complained, true) => {
                tracing::error!("clients cannot reach this daemon at {address}: {error:#}");
            }
            Err(_) => {}
        }
        None
    }
}

fn listener(socket: &Socket) -> io::Result<Listener> {
    let fd = socket.fd()?;
    rustix::io::ioctl_fionbio(&fd, true)?;
    Ok(match socket.tcp_address {
        Some(_) => Either::Left(TcpListener::from_std(fd.into())?),
        None => Either::Right(UnixListener::from_std(fd.into())?),
    })
}

async fn accept(
    listener: &Listener,
    socket: Option<Arc<Socket>>,
    connections: &Arc<Connections>,
) -> Connection {
    loop {
        connections.make_room().await;
        let accepted = match listener {
            Either::Left(tcp) => tcp.accept().await.map(|(stream, address)| {
                let _ = stream.set_nodelay(true);
                (Either::Left(stream), Caller::Remote(address.ip().to_canonical()))
            }),
            Either::Right(unix) => unix.accept().await.and_then(|(stream, _)| {
                let peer = stream.peer_cred()?;
                Ok((Either::Right(stream), Caller::Local { user: peer.uid(), pid: peer.pid() }))
            }),
        };
        match accepted {
            Ok((_, Caller::Local { user, .. }))
                if socket.is_none() && !is_own_user_or_root(user) => {}
            Ok((stream, caller)) => return connections.add(stream, caller, socket),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                connections.log_limit(format_args!("cannot accept a connection: {error}"));
                connections.evict_one();
                sleep(RETRY_DELAY).await;
            }
        }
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

impl axum::extract::connect_info::Connected<axum::serve::IncomingStream<'_, Acceptor>>
    for HttpPeer
{
    fn connect_info(stream: axum::serve::IncomingStream<'_, Acceptor>) -> Self {
        Self(stream.io().peer())
    }
}
