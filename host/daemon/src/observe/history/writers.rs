//! The work of the history's two threads. Each writes its files, and carries on after an error.

use anyhow::Result;
use prometheus::IntCounter;

use super::Archive;
use super::database::{self, Database};
use super::owners::Claim;
use super::requests::Requests;
use crate::config::StateConfig;
use crate::files::create_private_folder;
use proofbay_client::proto::control::Job;

pub(super) struct JobWriter {
    config: StateConfig,
    job_prefix: u32,
    /// Made before the first job is written, and kept while the database is closed.
    claim: Option<Claim>,
    /// `None` until the database is opened, and again after an error.
    archive: Option<Archive>,
    failures: Failures,
}

impl JobWriter {
    pub(super) fn new(config: StateConfig, job_prefix: u32, errors: IntCounter) -> Self {
        let failures = Failures::new("the history", &config, errors);
        Self { config, job_prefix, claim: None, archive: None, failures }
    }

    pub(super) fn open(&mut self) {
        self.write(|_| Ok(()));
    }

    /// Closes the database. When the last connection closes, SQLite merges the write-ahead log into the
    /// database file.
    pub(super) fn close(&mut self) {
        self.archive = None;
    }

    pub(super) fn put(&mut self, job: &Job) {
        let max_bytes = self.config.history_bytes;
        self.write(|archive| archive.database.put(job, max_bytes));
    }

    fn write(&mut self, write: impl Fn(&Archive) -> Result<()>) {
        let outcome = self.with_archive(write);
        if outcome.is_err() {
            self.close();
        }
        self.failures.note(outcome);
    }

    /// Runs `task` on the archive. If the database is damaged, sets it aside and runs `task` again on a new
    /// database.
    pub(super) fn with_archive<T>(&mut self, task: impl Fn(&Archive) -> Result<T>) -> Result<T> {
        let error = match self.archive().and_then(&task) {
            Err(error) if database::is_damaged(&error) => error,
            outcome => return outcome,
        };
        self.failures.errors.inc();
        // Another daemon may have met the same damage, and begun the new database already.
        if !self.archive.take().is_some_and(|archive| archive.database.has_moved()) {
            let kept = Database::set_aside(&self.config.folder)?;
            tracing::error!(
                "the history is damaged ({error:#}); it is kept as {kept:?}, and a new one begins"
            );
        }
        self.archive().and_then(&task)
    }

    fn archive(&mut self) -> Result<&Archive> {
        let folder = &self.config.folder;
        let archive = match self.archive.take().filter(|archive| !archive.database.has_moved()) {
            Some(archive) => archive,
            None => {
                create_private_folder(folder)?;
                // Claim again at each opening: if the folder was removed, the earlier claim's lock file went
                // with it.
                self.claim = Some(Claim::new(folder, self.job_prefix)?);
                Archive::new(folder, Database::create(folder)?)
            }
        };
        Ok(self.archive.insert(archive))
    }
}

pub(super) struct RequestWriter {
    requests: Requests,
    quota: u64,
    failures: Failures,
}

impl RequestWriter {
    pub(super) fn new(config: &StateConfig, errors: IntCounter) -> Self {
        Self {
            requests: Requests::new(&config.folder),
            quota: config.request_bytes,
            failures: Failures::new("the folder of failed jobs' requests", config, errors),
        }
    }

    pub(super) fn put(&mut self, id: &str, contents: &[u8]) {
        self.failures.note(self.requests.write(id, contents, self.quota));
    }

    pub(super) fn read(&self, id: &str) -> Result<Vec<u8>> {
        self.requests.read(id)
    }
}

/// Counts every failed write. Logs only the first of a series of failures, and the recovery.
struct Failures {
    subject: &'static str,
    folder: std::path::PathBuf,
    errors: IntCounter,
    is_failing: bool,
}

impl Failures {
    fn new(subject: &'static str, config: &StateConfig, errors: IntCounter) -> Self {
        Self { subject, folder: config.folder.clone(), errors, is_failing: false }
    }

    fn note(&mut self, outcome: Result<()>) {
        let Self { subject, folder, errors, is_failing } = self;
        let was_failing = std::mem::replace(is_failing, outcome.is_err());
        match outcome {
            Ok(()) if was_failing => tracing::info!("{subject} is written again"),
            Ok(()) => {}
            Err(error) => {
                errors.inc();
                if !was_failing {
                    let error = crate::observe::ulimit::explain(format!("{error:#}"));
                    tracing::error!(
                        "cannot write {subject} in {folder:?}; jobs go on without it: {error}"
                    );
                }
            }
        }
    }
}
