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
/// The size of the test write at the start.
const FIRST_PROBE_BYTES: u64 = 1 << 20;
/// The worker pauses below this much free space. The largest real call has about 490 MB.
const MIN_FREE_BYTES: u64 = 512 << 20;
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

/// A call that this worker has taken up, with its record unless the file is damaged.
pub(super) type Claimed = (Entry, Option<Record>);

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

    /// Fails while the disk is nearly full. After a failed save, it also fails until a test write of that
    /// size succeeds, because the free space does not show a quota or a broken disk.
    pub(super) fn check(&self) -> Result<()> {
        let probe = || -> io::Result<()> {
            self.require_room(MIN_FREE_BYTES)?;
            let Some(bytes) = *self.shortage.lock() else { return Ok(()) };
            io::copy(&mut io::repeat(0).take(bytes), &mut tempfile::tempfile_in(&self.folder)?)?;
            self.shortage.lock().take_if(|latest| *latest == bytes);
            Ok(())
        };
        probe().with_context(|| format!("no call can be stored in {:?}", self.folder))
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

    /// Claims the calls of this miner that no running worker has. A damaged call comes without its record.
    /// A file that cannot be read gives an error, and the next scan tries that file again.
    pub(super) fn claim_abandoned(&self, actor: &str) -> io::Result<Vec<Result<Claimed>>> {
        let mut claimed = Vec::new();
        for (file_name, name, format) in self.list()? {
            if self.known.lock().contains(&file_name) {
                continue;
            }
            let path = self.folder.join(&file_name);
            let claim = || -> io::Result<Option<Claimed>> {
                let Some(file) = lock_abandoned(&path)? else { return Ok(None) };
                let problem = if format != FORMAT {
                    "is in the format of another release; run that release to finish it".into()
                } else if name.actor != actor {
                    format!("is for miner {}; start a worker for that miner", name.actor)
                } else {
                    let record = read(&file, &name)?;
                    return Ok(Some((Entry { file: Some(file), ..self.new_entry(name) }, record)));
                };
                tracing::error!("the stored call {path:?} {problem}");
                self.known.lock().insert(file_name);
                Ok(None)
            };
            let outcome = claim().with_context(|| format!("cannot read the stored call {path:?}"));
            claimed.extend(outcome.transpose());
        }
        Ok(claimed)
    }

    /// Counts the stored calls that no running worker has: those of `actor`, or without one, of any miner.
    pub(super) fn count_abandoned(&self, actor: Option<&str>) -> io::Result<usize> {
        let is_abandoned = |(file_name, name, _): &(String, Name, u32)| {
            actor.is_none_or(|actor| name.actor == actor)
                && !matches!(lock_abandoned(&self.folder.join(file_name)), Ok(None))
        };
        Ok(self.list()?.into_iter().filter(is_abandoned).count())
    }

    /// The file name, the parsed name and the format of each stored call.
    fn list(&self) -> io::Result<Vec<(String, Name, u32)>> {
        let mut calls = Vec::new();
        for file in self.folder.read_dir()? {
            if let Ok(file_name) = file?.file_name().into_string()
                && let Some((name, format)) = Name::parse(&file_name)
            {
                calls.push((file_name, name, format));
            }
        }
        Ok(calls)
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
        self.require_room(parts.iter().map(|part| part.len() as u64).sum())?;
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

    /// Makes the folder if it is missing, and fails unless its disk has `bytes` free.
    fn require_room(&self, bytes: u64) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let disk = rustix::fs::statvfs(&self.folder)?;
        let free = disk.f_bavail * disk.f_frsize;
        if free < bytes {
            let message = format!("its disk has less than {} MiB free", bytes.div_ceil(1 << 20));
            return Err(io::Error::new(ErrorKind::StorageFull, message));
        }
        Ok(())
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

/// Returns `None` if the file is damaged.
fn read(file: &File, name: &Name) -> io::Result<Option<Record>> {
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    let parts = bytes.split_at_checked(HASH_BYTES);
    let checked = parts.filter(|(stored_hash, message)| hash(name, message) == **stored_hash);
    Ok(checked.and_then(|(_, message)| Contents::decode(message).ok()?.record))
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
