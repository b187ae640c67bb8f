//! The errors of this crate.

#![allow(missing_docs, reason = "the messages say what the variants mean")]

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;

/// Why a file is not the one that the manifest lists.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CheckError {
    #[error("it is missing; run `proofbay params fetch`")]
    Missing,
    #[error(
        "its digest is not the manifest's, so it is damaged or a development key; `proofbay params fetch` gets the right one"
    )]
    WrongDigest,
    #[error("{0}; check its permissions and its disk")]
    Io(io::Error),
}

/// Why a file could not be fetched.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FetchError {
    #[error("the gateway {0:?} must begin with http:// or https://")]
    Gateway(String),
    #[error("cannot make the folder {path:?}: {error}")]
    Folder { path: PathBuf, error: io::Error },
    #[error("cannot read {path:?}: {error}")]
    Read { path: PathBuf, error: io::Error },
    #[error("cannot write {path:?}: {error}")]
    Write { path: PathBuf, error: io::Error },
    #[error("cannot fetch {url}: {error}")]
    Transfer { url: String, error: TransferError },
    #[error(
        "{0}; make room, or use a folder on another disk, and run this again to go on from there"
    )]
    Disk(TransferError),
    #[error("{url} gave a file with another digest than the manifest's")]
    WrongDigest { url: String },
    /// Each gateway's [`Self::Transfer`] or [`Self::WrongDigest`], in the order in which they were tried.
    #[error(
        "{}. Run this again to go on from there, or set IPFS_GATEWAY to another gateway",
        .0.iter().map(Self::to_string).collect::<Vec<_>>().join(". Then ")
    )]
    Gateways(Vec<Self>),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Why one HTTP request did not complete a file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TransferError {
    #[error("the server has sent nothing for {0:?}")]
    Timeout(Duration),
    #[error("the server answers {0}")]
    Status(ureq::http::StatusCode),
    #[error("the server is busy, and asks for another pause of {} s", .0.as_secs())]
    Busy(Duration),
    #[error(
        "no known authority has signed its certificate; add the authority to this machine's, or name its PEM file in SSL_CERT_FILE{}",
        .unread.iter().map(|cause| format!(" ({cause})")).collect::<String>()
    )]
    UnknownAuthority {
        /// Why some of the machine's certificate authorities could not be read.
        unread: Vec<String>,
    },
    #[error("the server sends text, such as an error page, that begins {0:?}")]
    Text(String),
    #[error("the server's answer ends too soon")]
    Truncated,
    #[error("it needs {} more, and its disk has {} free", ByteSize(*needed), ByteSize(*free))]
    DiskFull { needed: u64, free: u64 },
    #[error("cannot write it: {0}")]
    Write(io::Error),
    /// The network failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl TransferError {
    /// Whether the local disk is at fault, so that another request or gateway would fail in the same way.
    pub(crate) fn is_disk_fault(&self) -> bool {
        matches!(self, Self::DiskFull { .. } | Self::Write(_))
    }
}
