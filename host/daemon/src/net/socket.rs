//! The daemon's listening sockets: its own, systemd's, or those of the daemon that it replaces.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use proofbay_client::Address;
use serde::{Deserialize, Serialize};

use super::bind::{self, SocketFile};
use crate::config::{SocketAccess, StartupConfig};

/// The `FileDescriptorName` of a socket from systemd that is for the status page.
const STATUS_NAME: &str = "status";

/// What a socket serves.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Role {
    Grpc,
    Status,
}

pub(crate) struct Socket {
    pub(crate) role: Role,
    /// As it was configured, so a port of 0 stays 0.
    pub(crate) address: Address,
    /// The bound address, with the port that the system chose. `None` for a Unix socket.
    pub(crate) tcp_address: Option<SocketAddr>,
    /// Whether systemd created the socket. The daemon serves such a socket whatever the config says, and
    /// never removes its file.
    pub(crate) is_activated: bool,
    /// `None` once the daemon has closed the socket.
    fd: Mutex<Option<OwnedFd>>,
    /// Set while this daemon is the one to remove the socket's file.
    file: Mutex<Option<SocketFile>>,
    /// Whether a client has ever sent anything to this socket, under this daemon or an earlier one.
    is_used: AtomicBool,
}

impl Socket {
    pub(super) fn new(role: Role, address: Address, fd: OwnedFd, is_activated: bool) -> Self {
        Self {
            role,
            address,
            tcp_address: rustix::net::getsockname(&fd).ok().and_then(|it| it.try_into().ok()),
            is_activated,
            fd: Some(fd).into(),
            file: None.into(),
            is_used: false.into(),
        }
    }

    /// The sockets that systemd has passed to this process. Only the first call gets them.
    pub(crate) fn activated() -> Result<Vec<Self>> {
        static ARE_TAKEN: AtomicBool = AtomicBool::new(false);
        if ARE_TAKEN.swap(true, Ordering::Relaxed) {
            return Ok(Vec::new());
        }
        let passed = sd_notify::listen_fds_with_names(false).context("cannot read LISTEN_FDS")?;
        let socket = |(fd, name): (_, String)| {
            // SAFETY: socket activation passes these open descriptors to this process. Only one call
            // gets here, so nothing else owns them.
            let fd = unsafe { OwnedFd::from_raw_fd(fd) };
            ensure!(
                rustix::net::sockopt::socket_acceptconn(&fd) == Ok(true),
                "systemd has passed {name:?}, which is no listening socket; use ListenStream with Accept=no"
            );
            let role = if name == STATUS_NAME { Role::Status } else { Role::Grpc };
            Ok(Self::new(role, local_address(&fd)?, fd, true))
        };
        passed.map(socket).collect()
    }

    /// Returns the sockets to serve. A configured address that is not among the `inherited` sockets is bound
    /// now. Fails if the config leaves out a socket that the predecessor bound and its clients use.
    pub(crate) async fn open_all(
        config: &StartupConfig,
        mut inherited: Vec<Self>,
    ) -> Result<Vec<Arc<Self>>> {
        let mut sockets = Vec::new();
        let mut errors = Vec::new();
        let is_activated = inherited.iter().any(|s| s.is_activated && s.role == Role::Grpc);
        for (role, address) in configured(config, is_activated) {
            match inherited.iter().position(|socket| socket.is_at(&address)) {
                Some(index) => sockets.push(Self { role, address, ..inherited.remove(index) }),
                None => match bind::bind(&address, config.socket_access).await {
                    Ok(fd) => sockets.push_mut(Self::new(role, address, fd, false)).adopt_file(),
                    Err(error) => errors.push(format!("{error:#}")),
                },
            }
        }
        for socket in inherited {
            if socket.is_activated {
                sockets.push(socket);
            } else if socket.is_used() {
                errors.push(format!(
                    "the old daemon serves on, since its clients use {} and this config leaves that out; add it, or to give it up stop the old daemon first",
                    socket.address
                ));
            }
        }
        ensure!(errors.is_empty(), errors.join(". And "));
        Ok(sockets.into_iter().map(Arc::new).collect())
    }

    /// The socket's address. If port 0 was configured, this has the port that the system chose.
    pub(crate) fn bound_address(&self) -> Address {
        self.tcp_address.map_or(self.address.clone(), |tcp| Address::Tcp(tcp.to_string()))
    }

    /// Takes ownership of a socket from the predecessor, and gives its file the mode and group in this
    /// daemon's config.
    pub(crate) fn adopt(&self, access: SocketAccess) {
        self.adopt_file();
        if let (Address::Unix(path), false) = (&self.address, self.is_activated)
            && let Err(error) = bind::set_access(path, access)
        {
            tracing::error!("{}: {error:#}", self.address);
        }
    }

    /// Makes this daemon responsible for removing the socket's file when it stops.
    fn adopt_file(&self) {
        if !self.is_activated {
            let mut file = self.file.lock();
            std::mem::forget(file.take());
            *file = SocketFile::of(&self.address);
        }
    }

    /// Closes this daemon's descriptor. Also removes the socket's file, unless a successor has the socket.
    pub(crate) fn close(&self, has_successor: bool) {
        let file = self.file.lock().take();
        if has_successor {
            std::mem::forget(file);
        }
        self.fd.lock().take();
    }

    /// Binds the address again, after the socket's file has gone.
    pub(super) async fn rebind(&self, access: SocketAccess) -> Result<()> {
        *self.fd.lock() = Some(bind::bind(&self.address, access).await?);
        self.adopt_file();
        Ok(())
    }

    pub(super) fn fd(&self) -> io::Result<OwnedFd> {
        self.fd.lock().as_ref().ok_or(io::ErrorKind::NotConnected)?.try_clone()
    }

    pub(super) fn is_used(&self) -> bool {
        self.is_used.load(Ordering::Relaxed)
    }

    pub(super) fn mark_used(&self) {
        self.is_used.store(true, Ordering::Relaxed);
    }

    fn is_at(&self, wanted: &Address) -> bool {
        let resolves_to_it = |name: &str| {
            let mut resolved = name.to_socket_addrs().into_iter().flatten();
            resolved.any(|address| Some(address) == self.tcp_address)
        };
        self.address.absolute() == wanted.absolute()
            || matches!(wanted, Address::Tcp(name) if resolves_to_it(name))
    }
}

/// The config's addresses. If the config has no gRPC address, the default is added, unless systemd supplies a
/// gRPC socket (`is_activated`).
pub(crate) fn configured(config: &StartupConfig, is_activated: bool) -> Vec<(Role, Address)> {
    let default = (config.listen.is_empty() && !is_activated).then(Address::default);
    let grpc = config.listen.iter().cloned().chain(default).map(|address| (Role::Grpc, address));
    grpc.chain(config.status_listen.clone().map(|tcp| (Role::Status, Address::Tcp(tcp)))).collect()
}

fn local_address(fd: &OwnedFd) -> Result<Address> {
    if let Ok(tcp) = SocketAddr::try_from(rustix::net::getsockname(fd)?) {
        return Ok(Address::Tcp(tcp.to_string()));
    }
    let unix = UnixListener::from(fd.try_clone()?).local_addr()?;
    Ok(Address::Unix(unix.as_pathname().context("a passed socket has no path")?.into()))
}
