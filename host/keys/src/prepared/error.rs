//! What can be wrong with a prepared file, and with making one.

use std::io;
use std::path::{Path, PathBuf};

use crate::KeyError;

/// A prepared file that cannot be used. The message gives the path, the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the prepared key {path:?}: {damage}; {}", damage.remedy())]
#[non_exhaustive]
pub struct PreparedError {
    /// The file.
    pub path: PathBuf,
    /// What is wrong with it.
    pub damage: PreparedDamage,
}

/// The cause of a [`PreparedError`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the variants mean")]
pub enum PreparedDamage {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is no prepared key, or its header is damaged")]
    Header,
    #[error("it has format {0}, of a later release")]
    Format(u32),
    #[error("it has {found} bytes of {expected}")]
    Length { found: u64, expected: u64 },
    #[error("its checksum is wrong, so it is damaged")]
    Checksum,
    #[error("its sections do not fit its circuit, so it is damaged")]
    Sections,
    #[error("it was made from another key than the one of {0:?}")]
    OtherKey(PathBuf),
    #[error("it was made for another circuit")]
    OtherCircuit,
    #[error("it was made from a file whose digest is not the manifest's")]
    OtherSource,
    #[error("it is in derived form, which this backend does not take")]
    Derived,
    #[error(transparent)]
    VerifyingKey(KeyError),
}

impl PreparedDamage {
    /// The error for this cause in the file at `path`.
    pub fn in_file(self, path: &Path) -> PreparedError {
        PreparedError { path: path.to_owned(), damage: self }
    }

    fn remedy(&self) -> &'static str {
        match self {
            Self::Io(_) => "check the file's permissions, its disk and the free memory",
            Self::Format(_) => "use that release, or run `proofbay params prepare` with this one",
            Self::Derived => {
                "keep the .params for this backend; `proofbay params fetch --all` gets it again"
            }
            Self::OtherSource => "run `proofbay params fetch`, and then `proofbay params prepare`",
            Self::OtherKey(_) => {
                "name this key's own folder of prepared keys; or delete it, and run `proofbay params prepare` again"
            }
            Self::Header => {
                "delete it, and run `proofbay params prepare` again, which needs the .params"
            }
            _ => "run `proofbay params prepare` again, which needs the .params; or delete it",
        }
    }
}

/// Why a key was not prepared.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the variants mean")]
pub enum PrepareError {
    #[error(transparent)]
    Source(#[from] KeyError),
    #[error("{0:?} does not have the manifest's digest; fetch it again")]
    SourceDigest(PathBuf),
    #[error("the backend has failed: {0}; once that is mended, the same command goes on")]
    Backend(#[from] proofbay_plugin_api::Error),
    #[error("{path:?} needs {bytes} bytes: {error}; make room, or choose another folder")]
    Room { path: PathBuf, bytes: u64, error: io::Error },
    #[error("cannot write {path:?}: {error}")]
    Write { path: PathBuf, error: io::Error },
    #[error(
        "{0:?} is the prepared file of another key, and may be its only copy; choose another folder, or delete that file"
    )]
    OtherKey(PathBuf),
    #[error("another process is writing {0:?}; wait for it")]
    Busy(PathBuf),
    #[error("{0:?} holds part of a derivation; go on with a backend that can derive, or delete it")]
    Begun(PathBuf),
    #[error(
        "the result does not match its source, so it has been deleted; check the device, the memory and the disk, and run this again"
    )]
    Mismatch,
    #[error("this key has no derived form, since a point of it would be at infinity")]
    Degenerate,
}
