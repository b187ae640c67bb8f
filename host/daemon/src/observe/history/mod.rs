//! The record of jobs in the state folder: `history.sqlite`, and failed jobs' `requests`.
//!
//! The database and the requests each have their own writer thread, so that writing large requests never
//! causes a job's record to be lost. If a thread falls behind or fails, its writes are dropped and counted,
//! and no job is affected.
//!
//! Several daemons can share the folder, as they do in a take-over. Each writes only its own jobs. The state
//! `interrupted` is never stored: a reader infers it when `owners` shows that an unfinished job's daemon has
//! gone.

mod archive;
mod database;
mod owners;
mod requests;
#[cfg(test)]
mod tests;
mod writers;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use prometheus::IntCounter;
use proofbay_filecoin::Request;
use tokio::sync::Semaphore;

pub use self::archive::Archive;
use self::writers::{JobWriter, RequestWriter};
use super::writer_thread::WriterThread;
use crate::config::StateConfig;
use proofbay_client::proto::control::Job;

/// The most bytes of requests that may wait to be written. They need their own limit because they are outside
/// the memory budget. A larger request is accepted only while no other is waiting.
const MAX_PENDING_BYTES: usize = 256 << 20;
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
/// Reading a request has a longer timeout than a query, because the request can be large and may still be
/// queued for writing.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// The daemon's handle to its history.
pub(crate) struct History {
    jobs: WriterThread<JobWriter>,
    requests: WriterThread<RequestWriter>,
    /// The jobs whose requests wait to be written. Listings already report these requests as kept.
    pending_ids: Arc<Mutex<HashSet<String>>>,
    pending_bytes: Arc<Semaphore>,
    errors: IntCounter,
}

impl History {
    /// Starts the writer threads. `job_prefix` is the number with which the ids of this daemon's jobs begin.
    /// The daemon's unfinished jobs count as interrupted once the `History` is dropped or the process has
    /// ended.
    pub(crate) fn start(config: StateConfig, job_prefix: u32, errors: IntCounter) -> Result<Self> {
        let requests = RequestWriter::new(&config, errors.clone());
        let jobs = JobWriter::new(config, job_prefix, errors.clone());
        let history = Self {
            jobs: WriterThread::spawn("history", jobs).context("cannot start a thread")?,
            requests: WriterThread::spawn("requests", requests).context("cannot start a thread")?,
            pending_ids: Arc::default(),
            pending_bytes: Arc::new(Semaphore::new(MAX_PENDING_BYTES)),
            errors,
        };
        history.jobs.try_run(JobWriter::open);
        Ok(history)
    }

    /// Adds a job, or replaces what was recorded of it. This never waits.
    pub(crate) fn record(&self, job: Job) {
        if !self.jobs.try_run(move |writer| writer.put(&job)) {
            self.errors.inc();
        }
    }

    /// Keeps a failed job's request. This never waits.
    pub(crate) fn keep_request(&self, id: String, request: Arc<Request>) {
        let bytes = request.payload_bytes().min(MAX_PENDING_BYTES);
        let Ok(permit) = self.pending_bytes.clone().try_acquire_many_owned(bytes as u32) else {
            return self.errors.inc();
        };
        self.pending_ids.lock().insert(id.clone());
        let write = {
            let id = id.clone();
            let pending_ids = self.pending_ids.clone();
            move |writer: &mut RequestWriter| {
                writer.put(&id, &request.to_file());
                pending_ids.lock().remove(&id);
                drop(permit);
            }
        };
        if !self.requests.try_run(write) {
            self.pending_ids.lock().remove(&id);
            self.errors.inc();
        }
    }

    pub(crate) async fn list(&self, failed: bool, limit: usize) -> Result<Vec<Job>> {
        self.query(move |archive| archive.list(failed, limit)).await
    }

    pub(crate) async fn job(&self, id: String) -> Result<Option<Job>> {
        Ok(self.query(move |archive| Ok(Vec::from_iter(archive.job(&id)?))).await?.pop())
    }

    pub(crate) async fn request(&self, id: String) -> Result<Vec<u8>> {
        within(REQUEST_TIMEOUT, self.requests.ask(move |writer| writer.read(&id))).await
    }

    /// Waits until all that is queued has been written.
    pub(crate) async fn flush(&self) {
        tokio::join!(self.jobs.ask(JobWriter::close), self.requests.ask(|_| ()));
    }

    async fn query(
        &self,
        query: impl Fn(&Archive) -> Result<Vec<Job>> + Send + 'static,
    ) -> Result<Vec<Job>> {
        // Copy the pending ids before the query. A request that is written in between is then seen either in
        // this copy or on disk.
        let pending_ids = self.pending_ids.lock().clone();
        let answer = self.jobs.ask(move |writer| writer.with_archive(query));
        let mut jobs = within(QUERY_TIMEOUT, answer).await?;
        jobs.iter_mut().for_each(|job| job.has_request |= pending_ids.contains(&job.id));
        Ok(jobs)
    }
}

async fn within<T>(limit: Duration, answer: impl Future<Output = Option<Result<T>>>) -> Result<T> {
    let answer = tokio::time::timeout(limit, answer).await.ok().flatten();
    answer.context("the state folder does not answer in time; check its storage")?
}

/// The daemon's prefix in an id such as `3fa9c2d1-17`. `None` if the text is not a well-formed job id.
fn prefix_of(id: &str) -> Option<u32> {
    let (prefix, number) = id.split_once('-')?;
    let prefix = u32::from_str_radix(prefix, 16).ok()?;
    let number: u64 = number.parse().ok()?;
    (format!("{prefix:08x}-{number}") == id).then_some(prefix)
}
