//! What can be wrong with a key file.

use std::io;
use std::path::{Path, PathBuf};

/// A key file that cannot be used. The message gives the path, the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the key file {path:?}: {damage}; {}", damage.remedy())]
pub struct KeyError {
    /// The file.
    pub path: PathBuf,
    /// What is wrong with it.
    pub damage: KeyDamage,
}

/// The cause of a [`KeyError`].
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say what the variants mean")]
pub enum KeyDamage {
    #[error("it does not exist")]
    Missing,
    #[error("{0}")]
    Io(io::Error),
    #[error("there is no memory for its points: {0}")]
    Memory(io::Error),
    #[error("it is empty")]
    Empty,
    #[error("it holds text, such as a server's error page, that begins {0:?}")]
    Text(String),
    #[error("it is cut short, at {found} bytes, where at least {expected} are needed")]
    Short { found: u64, expected: u64 },
    #[error("it ends too soon")]
    Ended,
    #[error(
        "it has {found} {query} points where {expected} are needed, so it is damaged or belongs to another circuit"
    )]
    Count { query: &'static str, found: usize, expected: usize },
    #[error("{query} point {index}, at byte {offset}, is not on the curve")]
    Point { query: &'static str, index: usize, offset: u64 },
    #[error("its verifying key holds a point that is not in the group")]
    VerifyingKey,
    #[error(
        "it does not match the verifying key {0:?}, so one of the two is damaged or comes from another setup"
    )]
    Unpaired(PathBuf),
}

impl KeyDamage {
    /// The error for this cause in the file at `path`.
    pub fn in_file(self, path: &Path) -> KeyError {
        KeyError { path: path.to_owned(), damage: self }
    }

    fn remedy(&self) -> &'static str {
        match self {
            Self::Missing => {
                "name the folder that holds it, fetch it with `proofbay params fetch`, or make a development key with `proofbay setup`"
            }
            Self::Io(_) => "check the file's permissions and its disk",
            Self::Memory(_) => "free some memory, or raise this process's limit",
            Self::Count { .. } => {
                "check the path and the circuit, and if those are right, fetch it again"
            }
            _ => {
                "delete it, then fetch it again; for a development key, delete its .vk too and run `proofbay setup` again"
            }
        }
    }
}

impl From<io::Error> for KeyDamage {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::Missing,
            io::ErrorKind::UnexpectedEof => Self::Ended,
            _ => Self::Io(error),
        }
    }
}
