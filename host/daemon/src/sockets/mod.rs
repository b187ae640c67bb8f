//! The daemon's listening sockets: its own, systemd's, or those of the daemon that it replaces.

pub(crate) mod bind;
pub(crate) mod connections;
pub(crate) mod handover;

use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::net::UnixListener;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use self::bind::SocketFile;
use crate::Address;
use crate::config::StartupConfig;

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
    fd: OwnedFd,
    /// Whether systemd made it. Such a socket is served whatever the config says, and its file stays.
    is_activated: bool,
    /// Set while this daemon is the one to remove the socket's file.
    file: Option<SocketFile>,
}

impl Socket {
    /// The sockets that systemd has passed to this process.
    pub(crate) fn activated() -> Result<Vec<Self>> {
        let passed = sd_notify::listen_fds_with_names(false).context("cannot read LISTEN_FDS")?;
        let socket = |(fd, name): (_, String)| {
            // SAFETY: the protocol gives these descriptors to this process, which takes them once.
            let fd = unsafe { OwnedFd::from_raw_fd(fd) };
            ensure!(
                rustix::net::sockopt::socket_acceptconn(&fd) == Ok(true),
                "systemd has passed {name:?}, which is no listening socket; use ListenStream with Accept=no"
            );
            let role = if name == STATUS_NAME { Role::Status } else { Role::Grpc };
            Ok(Self { role, address: local_address(&fd)?, fd, is_activated: true, file: None })
        };
        passed.map(socket).collect()
    }

    /// The config's sockets. Those that are not among the `inherited` are bound now.
    pub(crate) async fn open_all(
        config: &StartupConfig,
        mut inherited: Vec<Self>,
    ) -> Result<Vec<Self>> {
        let mut sockets = Vec::new();
        let mut errors = Vec::new();
        let is_activated = inherited.iter().any(|s| s.is_activated && s.role == Role::Grpc);
        for (role, address) in configured(config, is_activated) {
            match inherited.iter().position(|socket| socket.is_at(&address)) {
                Some(index) => sockets.push(Self { role, address, ..inherited.remove(index) }),
                None => match bind::bind(&address).await {
                    Ok(fd) => {
                        let file = SocketFile::of(&address);
                        sockets.push(Self { role, address, fd, is_activated: false, file });
                    }
                    Err(error) => errors.push(format!("{error:#}")),
                },
            }
        }
        ensure!(errors.is_empty(), errors.join(". And "));
        sockets.extend(inherited.into_iter().filter(|socket| socket.is_activated));
        Ok(sockets)
    }

    /// With the port that the system chose, if it was asked to.
    pub(crate) fn bound_address(&self) -> Address {
        self.tcp_address().map_or(self.address.clone(), |tcp| Address::Tcp(tcp.to_string()))
    }

    pub(crate) fn tcp_address(&self) -> Option<SocketAddr> {
        rustix::net::getsockname(&self.fd).ok()?.try_into().ok()
    }

    /// Makes this daemon the one that removes the socket's file as it stops.
    pub(crate) fn adopt_file(&mut self) {
        if !self.is_activated && self.file.is_none() {
            self.file = SocketFile::of(&self.address);
        }
    }

    /// Leaves the socket's file to the daemon that has taken the socket over.
    pub(crate) fn disown_file(&mut self) {
        std::mem::forget(self.file.take());
    }

    fn is_at(&self, wanted: &Address) -> bool {
        let resolves_to_it = |name: &str| {
            let mut resolved = name.to_socket_addrs().into_iter().flatten();
            resolved.any(|address| Some(address) == self.tcp_address())
        };
        self.address.absolute() == wanted.absolute()
            || matches!(wanted, Address::Tcp(name) if resolves_to_it(name))
    }
}

/// The config's addresses. With none for gRPC, that has the default unless it `is_activated`.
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
