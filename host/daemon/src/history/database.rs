//! The table of jobs, in SQLite. Its schema's version is the file's `user_version`.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Row, TransactionBehavior};

use crate::files::create_private_folder;
use crate::rpc::control::Job;

pub(super) const FILE: &str = "history.sqlite";

/// Each takes the schema from the version of its index to the next. A released one never changes.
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

/// How many of the oldest jobs go at a time, when the file is over its size.
const DELETE_BATCH: u32 = 16;

pub(super) struct Database(Connection);

impl Database {
    /// Opens the folder's database, after making either or bringing the schema up to date.
    pub(super) fn create(folder: &Path) -> Result<Self> {
        create_private_folder(folder)?;
        // Closing a descriptor would drop SQLite's locks, so an existing file is not opened here.
        let _ = File::options().write(true).create_new(true).mode(0o600).open(folder.join(FILE));
        let mut connection = Connection::open(folder.join(FILE))?;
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
        transaction.commit()?;
        Ok(Self(connection))
    }

    pub(super) fn open_existing(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let open = || {
            let connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            version(&connection).map(|_| Self(connection))
        };
        open().with_context(|| {
            format!("cannot read {path:?}; name the daemon's state folder, and be its user")
        })
    }

    /// Renames a damaged database, and returns its new path.
    pub(super) fn set_aside(folder: &Path) -> Result<PathBuf> {
        let kept = folder.join("history.damaged.sqlite");
        std::fs::rename(folder.join(FILE), &kept)?;
        for suffix in ["-wal", "-shm"] {
            let _ = std::fs::remove_file(folder.join(format!("{FILE}{suffix}")));
        }
        Ok(kept)
    }

    /// If such a job's daemon is still finishing it, its result replaces this mark.
    pub(super) fn mark_interrupted(&self) -> Result<()> {
        self.0.execute(
            "UPDATE jobs SET job = json_set(job, '$.state', 'interrupted', '$.error', ?)
             WHERE state != 'completed' AND state IN ('pending', 'running')",
            ["the daemon was gone before the job ended"],
        )?;
        Ok(())
    }

    /// Writes a job, and deletes the oldest until the file is within `max_bytes`.
    pub(super) fn put(&self, job: &Job, max_bytes: u64) -> Result<()> {
        let mut upsert = self.0.prepare_cached(
            "INSERT INTO jobs (id, job) VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET job = excluded.job",
        )?;
        upsert.execute((&job.id, serde_json::to_string(job)?))?;
        let mut size = self.0.prepare_cached(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
        )?;
        let delete = "DELETE FROM jobs WHERE sequence IN (SELECT sequence FROM jobs ORDER BY sequence LIMIT ?)";
        while size.query_row([], |row| row.get::<_, i64>(0))? as u64 > max_bytes
            && self.0.execute(delete, [DELETE_BATCH])? > 0
        {}
        Ok(())
    }

    pub(super) fn list(&self, failed: bool, limit: usize) -> Result<Vec<Job>> {
        let filter = if failed {
            "WHERE state != 'completed' AND state NOT IN ('pending', 'running')"
        } else {
            ""
        };
        let mut select = self.0.prepare(&format!(
            "SELECT json_remove(job, '$.attempts', '$.phases') FROM jobs {filter} ORDER BY sequence DESC LIMIT ?"
        ))?;
        select.query_and_then([limit as i64], parse)?.collect()
    }

    pub(super) fn find(&self, id: &str) -> Result<Option<Job>> {
        let select = "SELECT job FROM jobs WHERE id = ?";
        self.0.query_row(select, [id], |row| Ok(parse(row))).optional()?.transpose()
    }
}

pub(super) fn is_damaged(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code);
    matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

/// Fails for a schema that is newer than this release's, which is then left as it is.
fn version(connection: &Connection) -> Result<usize> {
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(
        version as usize <= MIGRATIONS.len(),
        "a later release has written it, with schema {version}; use that release, or move {FILE} away"
    );
    Ok(version as usize)
}

fn parse(row: &Row<'_>) -> Result<Job> {
    Ok(serde_json::from_str(&row.get::<_, String>(0)?)?)
}
