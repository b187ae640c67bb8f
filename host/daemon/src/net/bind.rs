//! Binds an address. There is no lock file: if an existing socket accepts a connection, a live daemon owns
//! it.

use std::fs::Permissions;
use std::io::{self, ErrorKind};
use std::net::{TcpListener, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use proofbay_client::Address;
use tokio::net::{TcpSocket, UnixSocket, UnixStream};

use crate::config::SocketAccess;
use crate::files;

/// How many connections can wait to be accepted, while the daemon is starting or has run out of descriptors.
const BACKLOG: u32 = 4096;

/// The error for an address at which another program listens.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct InUse(String);

/// A Unix socket's file. Dropping this removes the file, unless another daemon has replaced it with its own.
pub(super) struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl SocketFile {
    pub(super) fn of(address: &Address) -> Option<Self> {
        let Address::Unix(path) = address else { return None };
        Some(Self { path: path.clone(), inode: path.metadata().ok()?.ino() })
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.path.metadata().is_ok_and(|metadata| metadata.ino() == self.inode) {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

/// A socket that listens at `address`.
pub(super) async fn bind(address: &Address, access: SocketAccess) -> Result<OwnedFd> {
    let path = match address {
        Address::Tcp(address) => return Ok(bind_tcp(address)?.into()),
        Address::Unix(path) => path,
    };
    let bind = async {
        if check_unix(path).await? {
            std::fs::remove_file(path)?;
        }
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let socket = UnixSocket::new_stream()?;
        socket.bind(path)?;
        // The file is created with the umask's permissions. Nobody can connect before `listen`, so setting
        // the permissions here leaves no gap.
        set_access(path, access).inspect_err(|_| drop(std::fs::remove_file(path)))?;
        anyhow::Ok(socket.listen(BACKLOG)?.into_std()?.into())
    };
    bind.await.with_context(|| format!("cannot listen on {address}"))
}

/// Gives a socket's file the mode and the group of the config.
pub(super) fn set_access(path: &Path, SocketAccess { mode, group }: SocketAccess) -> Result<()> {
    if group.is_some() {
        std::os::unix::fs::chown(path, None, group).context(
            "cannot give it to daemon.socket_group; add the daemon's user to that group",
        )?;
    }
    Ok(mode.map_or(Ok(()), |mode| std::fs::set_permissions(path, Permissions::from_mode(mode)))?)
}

/// Fails where [`bind`] would, and leaves nothing behind.
pub(crate) async fn check(address: &Address) -> Result<()> {
    match address {
        Address::Tcp(address) => bind_tcp(address).map(drop),
        Address::Unix(path) => {
            check_unix(path).await.map(drop).with_context(|| format!("cannot listen on {address}"))
        }
    }
}

fn bind_tcp(address: &str) -> Result<TcpListener> {
    let bind = |address: std::net::SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)?.into_std()
    };
    let unresolved = Err(io::Error::other("the name has no address"));
    let bound = address.to_socket_addrs().and_then(|resolved| {
        resolved.fold(unresolved, |bound, address| bound.or_else(|_| bind(address)))
    });
    bound.map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => anyhow!(InUse(format!(
            "{address} is in use; stop the program that has it, choose another, or replace a proofbay there with --take-over"
        ))),
        _ => anyhow!("cannot listen on {address}: {error}"),
    })
}

/// Returns whether a dead daemon has left its socket at `path`.
async fn check_unix(path: &Path) -> Result<bool> {
    SocketAddr::from_pathname(path)?;
    let is_stale = match path.symlink_metadata() {
        Err(_) => false,
        Ok(file) => {
            ensure!(
                file.file_type().is_socket(),
                "a file that is no socket is there; choose another path"
            );
            match UnixStream::connect(path).await {
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => true,
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
                _ => bail!(InUse(
                    "another daemon is listening there; stop it first, choose another path, or replace it with --take-over".into()
                )),
            }
        }
    };
    files::check_writable_folder(&std::path::absolute(path)?.with_file_name(""))?;
    Ok(is_stale)
}
