//! Reads the history in a state folder, whether or not a daemon is running.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::database::Database;
use super::requests::Requests;
use super::{owners, prefix_of};
use proofbay_client::proto::control::Job;

/// How many jobs are read at a time.
const PAGE_JOBS: u32 = 100;

/// The jobs and the failed jobs' requests that a state folder holds.
pub struct Archive {
    pub(super) database: Database,
    requests: Requests,
    folder: PathBuf,
}

impl Archive {
    /// Opens the history in `folder`, read-only.
    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self::new(folder, Database::open_existing(folder)?))
    }

    pub(super) fn new(folder: &Path, database: Database) -> Self {
        Self { database, requests: Requests::new(folder), folder: folder.into() }
    }

    /// The latest `limit` jobs, newest first, without their attempts and phases. With `failed`, only jobs
    /// that ended without a proof.
    pub fn list(&self, failed: bool, limit: usize) -> Result<Vec<Job>> {
        let mut jobs = Vec::new();
        let mut before = i64::MAX;
        while jobs.len() < limit {
            let page = self.database.before(before, failed, PAGE_JOBS)?;
            let Some(&(oldest, _)) = page.last() else { break };
            before = oldest;
            for (_, stored) in page {
                let job = self.complete(stored)?;
                if !failed || job.state != "completed" && !is_unfinished(&job) {
                    jobs.push(Job { attempts: Vec::new(), phases: Vec::new(), ..job });
                }
            }
        }
        jobs.truncate(limit);
        Ok(jobs)
    }

    /// The job with this id.
    pub fn job(&self, id: &str) -> Result<Option<Job>> {
        self.database.find(id)?.map(|job| self.complete(job)).transpose()
    }

    /// The contents of a failed job's request file.
    pub fn request(&self, id: &str) -> Result<Vec<u8>> {
        self.requests.read(id)
    }

    /// Adds what is not stored with a job: whether it was interrupted, and whether its request is kept.
    fn complete(&self, mut job: Job) -> Result<Job> {
        if is_unfinished(&job) && !self.has_daemon(&job)? {
            // The daemon may have finished the job, and exited, since the job was read.
            job = self.database.find(&job.id)?.unwrap_or(job);
            if is_unfinished(&job) {
                job.state = "interrupted".into();
                job.error = "the daemon was gone before the job ended".into();
            }
        }
        job.has_request = job.state == "failed" && self.requests.has(&job.id);
        Ok(job)
    }

    fn has_daemon(&self, job: &Job) -> Result<bool> {
        prefix_of(&job.id).map_or(Ok(false), |prefix| owners::is_claimed(&self.folder, prefix))
    }
}

fn is_unfinished(job: &Job) -> bool {
    ["pending", "running"].contains(&&*job.state)
}
