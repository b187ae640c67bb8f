//! The folder of stored calls: a file for each call whose result the miner does not have yet.
//!
//! A file's name is `MINER-SECTOR-UUID.METHOD.ACTOR.vFORMAT`, such as
//! `1000-9-67e55044-10b1-426f-9247-bb680e5fe0c8.SealCommit2.f01000.v1`. The name alone is enough to
//! tell the miner that a call has failed, so even a damaged file leaves no sector waiting.
//!
//! In format 1 a file holds a BLAKE2b-512 hash and then a protobuf message, [`Contents`]. The hash
//! covers the file's name and the message. The message is the request at first, and later the result.
//!
//! A worker holds a `flock` on the file of each call that it works on. So any number of workers can share
//! a folder, and a file that nobody has locked is free for any worker of its miner to finish.

use std::collections::HashSet;
use std::fmt;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use blake2b_simd::OUTBYTES as HASH_BYTES;
use parking_lot::Mutex;
use prost::Message;

use super::miner::is_actor;
use super::task::{CallId, SectorId, Task};
use crate::proto::MAX_REQUEST_BYTES;
use crate::proto::cuzk::SubmitProofRequest;

const FORMAT: u32 = 1;
/// Ends the name of a file that is being written.
const PARTIAL: &str = ".partial";
/// How much a folder must take at the start, before the size of a call is known.
const FIRST_PROBE_BYTES: u64 = 1 << 20;
/// A request, with room for its hash and its framing.
const MAX_FILE_BYTES: u64 = MAX_REQUEST_BYTES as u64 + (1 << 20);

#[derive(Message)]
struct Contents {
    #[prost(oneof = "Record", tags = "1, 2, 3")]
    record: Option<Record>,
}

/// How far a call has come.
#[derive(prost::Oneof)]
pub(super) enum Record {
    #[prost(message, tag = "1")]
    Request(Box<SubmitProofRequest>),
    #[prost(bytes, tag = "2")]
    Proof(Vec<u8>),
    #[prost(message, tag = "3")]
    Failure(Failure),
}

/// Lotus's `CallError`.
#[derive(Message)]
pub(super) struct Failure {
    #[prost(uint32, tag = "1")]
    pub(super) code: u32,
    #[prost(string, tag = "2")]
    pub(super) message: String,
}

/// What a file's name says.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Name {
    pub(super) id: CallId,
    pub(super) task: Task,
    /// The miner that waits for the result. Two networks can each have a miner of one number.
    pub(super) actor: String,
}

pub(super) struct Store {
    folder: PathBuf,
    /// The size of the largest write that has failed, until that much can be written again.
    shortage: Mutex<Option<u64>>,
    /// The files that this process has claimed or has given up on, which a scan passes over.
    known: Mutex<HashSet<String>>,
}

/// A call's file, which this worker alone may change.
pub(super) struct Entry {
    pub(super) name: Name,
    /// Holds the lock. It is missing until a file has been made.
    file: Option<File>,
}

impl Store {
    /// Makes the folder. The default is systemd's folder for the unit, or else one under `XDG_STATE_HOME`.
    /// It does not depend on the worker's address, so that a worker that is moved still finds its calls.
    pub(super) fn open(folder: Option<PathBuf>) -> Result<Self> {
        let of_unit = std::env::var_os("STATE_DIRECTORY").unwrap_or_default();
        let folder = folder
            .or_else(|| std::env::split_paths(&of_unit).find(|folder| folder.is_absolute()))
            .or_else(|| Some(dirs::state_dir()?.join("proofbay/lotus-worker")))
            .context("this user has no home folder to store calls in; give --state-dir")?;
        let store = Self {
            folder: std::path::absolute(folder)?,
            shortage: Mutex::new(Some(FIRST_PROBE_BYTES)),
            known: Mutex::default(),
        };
        // A disk that is full must not keep stored calls from being finished.
        match store.check() {
            Err(error) if !store.folder.is_dir() || is_denied(&error) => {
                bail!("{error:#}; give --state-dir a folder that this user can write in")
            }
            _ => Ok(store),
        }
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Fails while a write that has failed would fail again.
    pub(super) fn check(&self) -> Result<()> {
        let Some(bytes) = *self.shortage.lock() else { return Ok(()) };
        let probe = || {
            self.make_folder()?;
            io::copy(&mut io::repeat(0).take(bytes), &mut tempfile::tempfile_in(&self.folder)?)
        };
        probe().with_context(|| format!("no call can be stored in {:?}", self.folder))?;
        self.shortage.lock().take_if(|latest| *latest == bytes);
        Ok(())
    }

    /// The entry for a new call. It has no file until it is saved.
    pub(super) fn new_entry(&self, name: Name) -> Entry {
        self.known.lock().insert(name.to_string());
        Entry { name, file: None }
    }

    /// Replaces a call's file, whole or not at all, and syncs it.
    pub(super) fn save(&self, entry: &mut Entry, record: &Record) -> io::Result<()> {
        let mut message = Vec::with_capacity(record.encoded_len());
        record.encode(&mut message);
        let hash = hash(&entry.name, &message);
        self.replace(entry, &[hash.as_bytes(), &message]).inspect_err(|_| {
            let mut shortage = self.shortage.lock();
            *shortage = (*shortage).max(Some((HASH_BYTES + message.len()) as u64));
            drop(shortage);
            // A full disk usually still takes an empty file, whose name keeps the call's id.
            if entry.file.is_none() {
                let _ = self.replace(entry, &[]);
            }
        })
    }

    /// Deletes the file of a call whose result the miner has.
    pub(super) fn remove(&self, entry: Entry) -> io::Result<()> {
        let name = entry.name.to_string();
        match fs::remove_file(self.folder.join(&name)) {
            // The name stays known, or else each scan would deliver the result again.
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => self.known.lock().remove(&name),
        };
        Ok(())
    }

    /// Claims the calls of this miner that no running worker has. A damaged one comes without its record.
    pub(super) fn claim_abandoned(&self, actor: &str) -> io::Result<Vec<(Entry, Option<Record>)>> {
        let mut claimed = Vec::new();
        for file in self.folder.read_dir()? {
            let Ok(file_name) = file?.file_name().into_string() else { continue };
            let Some((name, format)) = Name::parse(&file_name) else { continue };
            if self.known.lock().contains(&file_name) {
                continue;
            }
            let path = self.folder.join(&file_name);
            let problem = match lock_abandoned(&path) {
                Ok(None) => continue,
                Err(error) => format!("cannot be opened: {error}; correct that, and restart"),
                Ok(_) if format != FORMAT => {
                    "is in the format of another release; run that release to finish it".into()
                }
                Ok(_) if name.actor != actor => {
                    format!("is for miner {}; start a worker for that miner", name.actor)
                }
                Ok(Some(file)) => {
                    let record = read(&file, &name);
                    claimed.push((Entry { file: Some(file), ..self.new_entry(name) }, record));
                    continue;
                }
            };
            tracing::error!("the stored call {path:?} {problem}");
            self.known.lock().insert(file_name);
        }
        Ok(claimed)
    }

    /// Deletes the files that workers were writing when they were killed.
    pub(super) fn remove_partial_files(&self) {
        for file in self.folder.read_dir().into_iter().flatten().flatten() {
            let file_name = file.file_name();
            let stem = file_name.to_str().and_then(|it| it.strip_suffix(PARTIAL)?.rsplit_once('.'));
            if stem.is_some_and(|(name, _random)| Name::parse(name).is_some())
                && let Ok(Some(_lock)) = lock_abandoned(&file.path())
            {
                let _ = fs::remove_file(file.path());
            }
        }
    }

    /// The new file is locked before it takes the name, so no other worker ever finds it free.
    fn replace(&self, entry: &mut Entry, parts: &[&[u8]]) -> io::Result<()> {
        self.make_folder()?;
        let name = entry.name.to_string();
        let prefix = format!("{name}.");
        // Only its owner can read a temporary file.
        let mut partial =
            tempfile::Builder::new().prefix(&prefix).suffix(PARTIAL).tempfile_in(&self.folder)?;
        if !try_lock(partial.as_file()) {
            return Err(ErrorKind::WouldBlock.into());
        }
        parts.iter().try_for_each(|part| partial.as_file_mut().write_all(part))?;
        partial.as_file().sync_all()?;
        entry.file = Some(partial.persist(self.folder.join(name))?);
        File::open(&self.folder)?.sync_all()
    }

    fn make_folder(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)
    }
}

impl Name {
    /// The name and the format, if this is exactly what a worker would call a file.
    fn parse(file_name: &str) -> Option<(Self, u32)> {
        let [id, method, actor, format] = file_name.split('.').collect::<Vec<_>>()[..] else {
            return None;
        };
        let [miner, number, uuid] = id.splitn(3, '-').collect::<Vec<_>>()[..] else { return None };
        let sector = SectorId { miner: miner.parse().ok()?, number: number.parse().ok()? };
        let name = Self {
            id: CallId { sector, uuid: uuid.parse().ok()? },
            task: Task::ALL.into_iter().find(|task| task.method() == method)?,
            actor: actor.into(),
        };
        let number: u32 = format.strip_prefix('v')?.parse().ok()?;
        let is_exact = name.id.to_string() == id && format!("v{number}") == format;
        (is_exact && is_actor(actor)).then_some((name, number))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}.v{FORMAT}", self.id, self.task.method(), self.actor)
    }
}

fn hash(name: &Name, message: &[u8]) -> blake2b_simd::Hash {
    blake2b_simd::State::new().update(name.to_string().as_bytes()).update(message).finalize()
}

fn read(file: &File, name: &Name) -> Option<Record> {
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    let (stored_hash, message) = bytes.split_at_checked(HASH_BYTES)?;
    (hash(name, message) == *stored_hash).then(|| Contents::decode(message).ok()?.record)?
}

/// Opens and locks a regular file, unless a worker has it, or has just replaced or deleted it.
fn lock_abandoned(path: &Path) -> io::Result<Option<File>> {
    let lock = || {
        if !path.symlink_metadata()?.is_file() {
            return Ok(None);
        }
        // NFS locks only a file that is open for writing.
        let file = File::options().read(true).write(true).open(path)?;
        Ok((try_lock(&file) && file.metadata()?.nlink() > 0).then_some(file))
    };
    lock().or_else(|error: io::Error| match error.kind() {
        ErrorKind::NotFound => Ok(None),
        _ => Err(error),
    })
}

/// On a file system without locks this succeeds. At worst two workers then prove the same call.
fn try_lock(file: &File) -> bool {
    !matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

fn is_denied(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    matches!(kind, Some(ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem))
}

#[cfg(test)]
mod tests;
