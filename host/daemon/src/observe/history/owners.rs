//! Which daemons still run, and so may yet finish their jobs.
//!
//! A job's id begins with its daemon's random prefix. Each daemon locks one byte of an empty file, at the
//! offset equal to its prefix. The kernel releases the lock when the daemon ends, even after a crash. These
//! are open file description (OFD) locks, so closing another descriptor of the file in the same process does
//! not release them.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};

pub(super) const FILE: &str = "history.lock";

/// A lock that shows, until it is dropped, that the daemon with a given prefix is running.
pub(super) struct Claim {
    _locked: File,
}

impl Claim {
    pub(super) fn new(folder: &Path, prefix: u32) -> Result<Self> {
        let path = folder.join(FILE);
        let claim = || {
            let mut options = File::options();
            let file = options.read(true).append(true).create(true).mode(0o600).open(&path)?;
            // The lock is shared because a daemon that reopens its history makes the new claim before it
            // drops the old claim.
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

/// Sets or queries a lock on one byte, and returns `l_type` as the call leaves it. After a query, that is the
/// type of a conflicting lock, or `F_UNLCK` if there is none.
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
