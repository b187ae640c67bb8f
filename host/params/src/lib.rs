//! Downloading and checking Filecoin's production keys.
//!
//! A [`Manifest`] lists the files that circuits need. [`check`] compares a file with its digest,
//! and a [`Downloader`] replaces one that is missing or damaged. Nothing is printed: progress goes
//! to a callback, as [`Event`]s.

mod digest;
mod download;
mod error;
mod set_aside;
mod transfer;

use std::path::PathBuf;
use std::time::Duration;

pub use digest::check;
pub use download::Downloader;
pub use error::{CheckError, FetchError, TransferError};
pub use proofbay_filecoin::{Manifest, ManifestError};

/// The progress of work on one file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The file's digest is being computed.
    Hashing {
        /// The bytes that have been hashed.
        done: u64,
        /// The file's length.
        total: u64,
    },
    /// The file is being downloaded.
    Downloading {
        /// The position in the file that the server has reached.
        done: u64,
        /// The file's length, once the server has reported it.
        total: Option<u64>,
    },
    /// Another process is downloading the file, and this process waits for it to finish.
    Waiting,
    /// The server is busy, and has asked for this pause before the next request.
    Pausing(Duration),
    /// A gateway has failed with this message, and the next one is tried.
    GatewayFailed(String),
    /// A different key had the file's name, and has been moved to this path.
    SetAside(PathBuf),
}

/// The bytes that are hashed or downloaded between two events.
const BLOCK_BYTES: u64 = 1 << 20;
