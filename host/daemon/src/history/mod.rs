//! The record of jobs under `daemon.state_dir`: `history.sqlite`, and failed jobs' `requests`.
//!
//! Only a thread of its own touches the folder. If that falls behind or fails, records are lost and
//! counted, and no job notices.

mod database;
mod requests;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use prometheus::IntCounter;
use proofbay_filecoin::Request;
use tokio::sync::Semaphore;

use self::database::Database;
use self::requests::Requests;
use crate::config::StateConfig;
use crate::rpc::control::Job;
use crate::rpc::payload_bytes;
use crate::writer_thread::WriterThread;

/// The requests that wait to be written are outside the memory budget, so they may take only this
/// much. A larger one goes alone.
const MAX_PENDING_MIB: usize = 256;
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
/// A request can be large, and can be waiting to be written.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// What a state folder holds, read without a daemon.
pub struct Archive {
    database: Database,
    requests: Requests,
}

impl Archive {
    /// This changes no record.
    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self { database: Database::open_existing(folder)?, requests: Requests::new(folder) })
    }

    /// The latest jobs, or the latest that ended without a proof; newest first.
    pub fn list(&self, failed: bool, limit: usize) -> Result<Vec<Job>> {
        Ok(self.database.list(failed, limit)?.into_iter().map(|job| self.complete(job)).collect())
    }

    /// The job with this id.
    pub fn job(&self, id: &str) -> Result<Option<Job>> {
        Ok(self.database.find(id)?.map(|job| self.complete(job)))
    }

    /// The file of a failed job's request.
    pub fn request(&self, id: &str) -> Result<Vec<u8>> {
        self.requests.read(id)
    }

    fn complete(&self, job: Job) -> Job {
        Job { has_request: job.state == "failed" && self.requests.has(&job.id), ..job }
    }
}

/// The daemon's handle to its history.
pub(crate) struct History {
    thread: WriterThread<Writer>,
    pending_mib: Arc<Semaphore>,
    errors: IntCounter,
}

struct Writer {
    config: StateConfig,
    /// None until it is opened, and after an error.
    archive: Option<Archive>,
    /// Whether the jobs that an earlier daemon left unfinished have been marked.
    has_recovered: bool,
    /// Whether the last write failed. Only the first of a run of failures is logged.
    is_failing: bool,
    errors: IntCounter,
}

impl History {
    pub(crate) fn start(config: StateConfig, errors: IntCounter) -> Result<Self> {
        let writer = Writer {
            config,
            archive: None,
            has_recovered: false,
            is_failing: false,
            errors: errors.clone(),
        };
        let thread = WriterThread::spawn("history", writer).context("cannot start a thread")?;
        thread.try_run(|writer| writer.write(|_, _| Ok(())));
        Ok(Self { thread, pending_mib: Arc::new(Semaphore::new(MAX_PENDING_MIB)), errors })
    }

    /// Adds a job, or replaces what was recorded of it. This never waits.
    pub(crate) fn record(&self, job: Job) {
        self.queue(move |archive, config| archive.database.put(&job, config.history_bytes));
    }

    /// Keeps a failed job's request. This never waits.
    pub(crate) fn keep_request(&self, id: String, request: Arc<Request>) {
        let mib = payload_bytes(&request).div_ceil(1 << 20).min(MAX_PENDING_MIB);
        let Ok(permit) = self.pending_mib.clone().try_acquire_many_owned(mib as u32) else {
            return self.errors.inc();
        };
        self.queue(move |archive, config| {
            let _held_until_written = &permit;
            archive.requests.write(&id, &request.to_file(), config.request_bytes)
        });
    }

    pub(crate) async fn list(&self, failed: bool, limit: usize) -> Result<Vec<Job>> {
        self.query(QUERY_TIMEOUT, move |archive| archive.list(failed, limit)).await
    }

    pub(crate) async fn job(&self, id: String) -> Result<Option<Job>> {
        self.query(QUERY_TIMEOUT, move |archive| archive.job(&id)).await
    }

    pub(crate) async fn request(&self, id: String) -> Result<Vec<u8>> {
        self.query(REQUEST_TIMEOUT, move |archive| archive.request(&id)).await
    }

    pub(crate) async fn flush(&self) {
        self.thread.ask(|writer| writer.archive = None).await;
    }

    fn queue(&self, write: impl Fn(&Archive, &StateConfig) -> Result<()> + Send + 'static) {
        if !self.thread.try_run(|writer| writer.write(write)) {
            self.errors.inc();
        }
    }

    async fn query<T: Send + 'static>(
        &self,
        limit: Duration,
        query: impl Fn(&Archive) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let answer =
            self.thread.ask(move |writer| writer.with_archive(|archive, _| query(archive)));
        let answer = tokio::time::timeout(limit, answer).await.ok().flatten();
        answer.context("the state folder does not answer in time; check its storage")?
    }
}

impl Writer {
    fn write(&mut self, write: impl Fn(&Archive, &StateConfig) -> Result<()>) {
        let outcome = self.with_archive(write);
        let was_failing = std::mem::replace(&mut self.is_failing, outcome.is_err());
        match outcome {
            Ok(()) if was_failing => tracing::info!("the history is written again"),
            Ok(()) => {}
            Err(error) => {
                self.errors.inc();
                self.archive = None;
                if !was_failing {
                    let error = crate::ulimit::explain(format!("{error:#}"));
                    let folder = &self.config.folder;
                    tracing::error!(
                        "cannot write the history in {folder:?}; jobs go on without it: {error}"
                    );
                }
            }
        }
    }

    /// A damaged database is set aside, and a new one begun.
    fn with_archive<T>(&mut self, task: impl Fn(&Archive, &StateConfig) -> Result<T>) -> Result<T> {
        match self.try_with_archive(&task) {
            Err(error) if database::is_damaged(&error) => {
                self.errors.inc();
                self.archive = None;
                let kept = Database::set_aside(&self.config.folder)?;
                tracing::error!(
                    "the history is damaged ({error:#}); it is kept as {kept:?}, and a new one begins"
                );
                self.try_with_archive(&task)
            }
            outcome => outcome,
        }
    }

    fn try_with_archive<T>(
        &mut self,
        task: impl Fn(&Archive, &StateConfig) -> Result<T>,
    ) -> Result<T> {
        let folder = &self.config.folder;
        let archive = match self.archive.take() {
            Some(archive) => archive,
            None => {
                Archive { database: Database::create(folder)?, requests: Requests::new(folder) }
            }
        };
        if !self.has_recovered {
            archive.database.mark_interrupted()?;
            self.has_recovered = true;
        }
        task(self.archive.insert(archive), &self.config)
    }
}
