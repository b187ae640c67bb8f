//! Helpers that the readers and the writers of key files share.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

/// When a file last changed. This is the inode's ctime, since a download can keep the server's mtime.
pub fn changed(path: &Path) -> Option<SystemTime> {
    let file = path.metadata().ok()?;
    let since_epoch = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32);
    Some(SystemTime::UNIX_EPOCH + since_epoch)
}

/// Preallocates a file, so that a full disk is reported before minutes of work.
pub fn reserve(file: &File, bytes: u64) -> io::Result<()> {
    match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, bytes) {
        Err(rustix::io::Errno::OPNOTSUPP) => Ok(()),
        outcome => Ok(outcome?),
    }
}

/// Whether the BLAKE2b-512 of the first `bytes` of a file begins with the hex digits `digest`.
pub fn has_digest(path: &Path, bytes: u64, digest: &str) -> bool {
    let mut state = blake2b_simd::State::new();
    let read = File::open(path).and_then(|file| io::copy(&mut file.take(bytes), &mut state));
    read.is_ok() && state.finalize().to_hex().starts_with(&digest.to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_is_of_the_first_bytes_only() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "abc and more").unwrap();
        // RFC 7693, appendix A.
        let abc = "ba80a53f981c4d0d6a2797b69f12f6e9";
        assert!(has_digest(file.path(), 3, abc));
        assert!(!has_digest(file.path(), u64::MAX, abc));
    }
}
