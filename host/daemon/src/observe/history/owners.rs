//! Which daemons still run, and so may yet finish their jobs.
//!
//! A job's id begins with its daemon's random prefix. Each daemon locks the byte at that offset of an
//! empty file, and the kernel unlocks it when the daemon ends, however it ends. The locks belong to
//! the open file, so closing another descriptor of that file in the same process does not drop them.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};

pub(super) const FILE: &str = "history.lock";

/// Says, until it is dropped, that the daemon with some prefix runs.
pub(super) struct Claim {
    _locked: File,
}

impl Claim {
    pub(super) fn new(folder: &Path, prefix: u32) -> Result<Self> {
        let path = folder.join(FILE);
        let claim = || {
            let mut options = File::options();
            let file = options.read(true).append(true).create(true).mode(0o600).open(&path)?;
            // A shared lock, since a second claim is made before the first is dropped.
            lock_byte(&file, libc::F_OFD_SETLK, libc::F_RDLCK, prefix)?;
            io::Result::Ok(Self { _locked: file })
        };
        claim().with_context(|| format!("cannot lock {path:?}"))
    }
}

/// Whether any process has a [`Claim`] to this prefix.
pub(super) fn is_claimed(folder: &Path, prefix: u32) -> Result<bool> {
    let path = folder.join(FILE);
    let obstacle = File::open(&path)
        .and_then(|file| lock_byte(&file, libc::F_OFD_GETLK, libc::F_WRLCK, prefix));
    match obstacle {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        found => Ok(found.with_context(|| format!("cannot read {path:?}"))? != libc::F_UNLCK),
    }
}

/// Returns the lock's kind as the call leaves it: after a query, that of a lock that is in the way.
fn lock_byte(file: &File, command: i32, kind: i32, offset: u32) -> io::Result<i32> {
    let mut lock = libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: offset.into(),
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: the descriptor is open, and both commands of this module take a pointer to a `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock.l_type.into()),
    }
}
