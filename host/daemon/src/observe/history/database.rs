//! The table of jobs, in SQLite. Its schema's version is the file's `user_version`.

use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Row, TransactionBehavior};

use proofbay_client::proto::control::Job;

pub(super) const FILE: &str = "history.sqlite";

/// `MIGRATIONS[n]` upgrades the schema from version n to version n + 1. Never change a migration that has
/// been released.
const MIGRATIONS: [&str; 1] = ["
    CREATE TABLE jobs (
        sequence INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        -- The Job of control.proto, as JSON.
        job TEXT NOT NULL,
        state TEXT AS (job ->> 'state')
    );
    CREATE INDEX unproved ON jobs (sequence) WHERE state != 'completed';
"];

/// Replaces the first release's index. That index made SQLite parse each job's JSON, so one damaged row
/// failed every statement that touched it. The new index only searches the text. No string value can match by
/// accident, because JSON escapes the quotes within a string. Either release works with either index, so the
/// schema's version is unchanged.
const INDEX: &str = r#"
    DROP INDEX IF EXISTS unproved;
    CREATE INDEX IF NOT EXISTS not_completed ON jobs (sequence) WHERE instr(job, '"state":"completed"') = 0;
"#;
/// The condition that selects the rows of the `not_completed` index.
const NOT_COMPLETED: &str = r#"instr(job, '"state":"completed"') = 0"#;

/// How many of the oldest jobs are deleted at a time, while the file is over its size limit.
const DELETE_BATCH: u32 = 16;

pub(super) struct Database {
    connection: Connection,
    path: PathBuf,
    /// The inode of the file that was opened, for [`Self::has_moved`].
    inode: u64,
}

impl Database {
    /// Opens the folder's database. Creates it, or upgrades its schema, if necessary.
    pub(super) fn create(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        // Create the file with private permissions. An existing file must not be opened here, because closing
        // any descriptor of a file drops the process's POSIX locks on it, including SQLite's.
        let _ = File::options().write(true).create_new(true).mode(0o600).open(&path);
        let mut connection = Connection::open(&path)?;
        let inode = path.metadata()?.ino();
        version(&connection)?;
        // With a write-ahead log, an old daemon and its successor can both write.
        connection.execute_batch(
            "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
             PRAGMA wal_autocheckpoint = 256; PRAGMA journal_size_limit = 1048576;",
        )?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for (from, migration) in MIGRATIONS.iter().enumerate().skip(version(&transaction)?) {
            transaction.execute_batch(migration)?;
            transaction.pragma_update(None, "user_version", from as u32 + 1)?;
        }
        transaction.execute_batch(INDEX)?;
        transaction.commit()?;
        Ok(Self { connection, path, inode })
    }

    pub(super) fn open_existing(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let open = || {
            let connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            version(&connection)?;
            anyhow::Ok(Self { connection, path: path.clone(), inode: path.metadata()?.ino() })
        };
        open().with_context(|| {
            format!("cannot read {path:?}; name the daemon's state folder, and be its user")
        })
    }

    /// Whether the file has been renamed or removed, so that nobody would read what is written to it.
    pub(super) fn has_moved(&self) -> bool {
        !self.path.metadata().is_ok_and(|file| file.ino() == self.inode)
    }

    /// Renames a damaged database to `history.damaged.sqlite`, or to the first free numbered name, and
    /// returns the new path.
    pub(super) fn set_aside(folder: &Path) -> Result<PathBuf> {
        let numbered = (2u64..).map(|number| format!("history.damaged.{number}.sqlite"));
        let mut names = std::iter::once("history.damaged.sqlite".into()).chain(numbered);
        let is_free = |name: &String| folder.join(name).symlink_metadata().is_err();
        let kept = names.find(is_free).expect("the numbers never end");
        // The write-ahead log has the latest jobs, so it is kept too. It is renamed first, or a new database
        // could pick it up as its own.
        let _ =
            std::fs::rename(folder.join(format!("{FILE}-wal")), folder.join(format!("{kept}-wal")));
        let _ = std::fs::remove_file(folder.join(format!("{FILE}-shm")));
        std::fs::rename(folder.join(FILE), folder.join(&kept))?;
        Ok(folder.join(kept))
    }

    /// Writes a job, and deletes the oldest until the file is within `max_bytes`.
    pub(super) fn put(&self, job: &Job, max_bytes: u64) -> Result<()> {
        let mut upsert = self.connection.prepare_cached(
            "INSERT INTO jobs (id, job) VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET job = excluded.job",
        )?;
        upsert.execute((&job.id, serde_json::to_string(job)?))?;
        let mut size = self.connection.prepare_cached(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
        )?;
        let delete = "DELETE FROM jobs WHERE sequence IN (SELECT sequence FROM jobs ORDER BY sequence LIMIT ?)";
        while size.query_row([], |row| row.get::<_, i64>(0))? as u64 > max_bytes
            && self.connection.execute(delete, [DELETE_BATCH])? > 0
        {}
        Ok(())
    }

    /// The last `count` jobs that come before `sequence`, newest first, each with its own sequence.
    pub(super) fn before(
        &self,
        sequence: i64,
        skip_completed: bool,
        count: u32,
    ) -> Result<Vec<(i64, Job)>> {
        let filter = if skip_completed { NOT_COMPLETED } else { "true" };
        let mut select = self.connection.prepare_cached(&format!(
            "SELECT id, job, sequence FROM jobs WHERE sequence < ? AND {filter} ORDER BY sequence DESC LIMIT ?"
        ))?;
        let rows = select.query_map((sequence, count), |row| Ok((row.get(2)?, parse(row))))?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    pub(super) fn find(&self, id: &str) -> Result<Option<Job>> {
        let select = "SELECT id, job FROM jobs WHERE id = ?";
        Ok(self.connection.query_row(select, [id], |row| Ok(parse(row))).optional()?)
    }
}

pub(super) fn is_damaged(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code);
    matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

/// Returns the schema's version. Fails if a later release wrote the schema, so that such a database is left
/// unchanged.
fn version(connection: &Connection) -> Result<usize> {
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(
        version as usize <= MIGRATIONS.len(),
        "a later release has written it, with schema {version}; use that release, or move {FILE} away"
    );
    Ok(version as usize)
}

/// Parses a row whose first columns are `id` and `job`. A row that cannot be parsed becomes a job in the
/// state `damaged`.
fn parse(row: &Row<'_>) -> Job {
    let bytes = |column| row.get_ref(column).ok().and_then(|value| value.as_bytes().ok());
    let id = String::from_utf8_lossy(bytes(0).unwrap_or_default()).into_owned();
    match serde_json::from_slice::<Job>(bytes(1).unwrap_or_default()) {
        Ok(job) if job.id == id && !job.state.is_empty() => job,
        _ => Job {
            id,
            state: "damaged".into(),
            error: "its record is damaged; check the state folder's storage".into(),
            ..Job::default()
        },
    }
}
