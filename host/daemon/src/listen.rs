//! The daemon's sockets. There is no lock file: a socket that answers is a live daemon's.

use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tokio::net::{TcpListener, UnixListener, UnixStream};

use crate::address::Address;

pub(crate) enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener, SocketFile),
}

/// Removes a socket's file when it is dropped, unless another daemon has put its own there.
pub(crate) struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl Listener {
    pub(crate) async fn bind(address: &Address) -> Result<Self> {
        match address {
            Address::Tcp(address) => bind_tcp(address).await.map(Self::Tcp),
            Address::Unix(path) => {
                bind_unix(path).await.with_context(|| format!("cannot listen on {address}"))
            }
        }
    }

    /// With the port that the system chose, if it was asked to.
    pub(crate) fn address(&self) -> Result<Address> {
        Ok(match self {
            Self::Tcp(listener) => Address::Tcp(listener.local_addr()?.to_string()),
            Self::Unix(_, file) => Address::Unix(file.path.clone()),
        })
    }
}

pub(crate) async fn bind_tcp(address: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow::anyhow!("{address} is in use; stop the program that has it, or choose another")
        }
        _ => anyhow::anyhow!("cannot listen on {address}: {error}"),
    })
}

async fn bind_unix(path: &Path) -> Result<Listener> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    if let Ok(metadata) = path.symlink_metadata() {
        ensure!(
            metadata.file_type().is_socket(),
            "a file that is no socket is there; choose another path"
        );
        match UnixStream::connect(path).await {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                std::fs::remove_file(path)?
            }
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
            _ => bail!("another daemon is listening there; stop it first, or choose another path"),
        }
    }
    let listener = UnixListener::bind(path)?;
    Ok(Listener::Unix(listener, SocketFile { path: path.into(), inode: path.metadata()?.ino() }))
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.path.metadata().is_ok_and(|metadata| metadata.ino() == self.inode) {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}
