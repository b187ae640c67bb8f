//! Lists jobs for `proofbay jobs` and the status page: the jobs in memory, and older jobs from the history.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use proofbay_engine::WaitReason;
use tonic::Status;

use super::table::MAX_RESULTS;
use super::{JobRecord, Jobs};
use crate::lifecycle::machine::{Admission, Machine};
use proofbay_client::proto::control::{Job, JobList};
use proofbay_client::proto::cuzk::await_proof_response::Status as JobStatus;

impl Jobs {
    /// Lists up to `limit` jobs, newest first. With `failed`, lists only jobs that ended without a proof.
    pub(crate) async fn list(&self, failed: bool, limit: usize) -> JobList {
        let limit = limit.min(MAX_RESULTS);
        let stored = match &self.history {
            Some(history) => history.list(failed, limit).await,
            None => Ok(Vec::new()),
        };
        let warning = stored.as_ref().err().map_or(String::new(), |error| {
            format!("only this run's latest jobs are listed: {error:#}")
        });
        let mut stored = stored.unwrap_or_default();

        let mut records = self.table.latest(if failed { MAX_RESULTS } else { limit });
        records.extend(self.table.unfinished());
        records.retain(|record| {
            !failed
                || record.result.get().is_some_and(|result| result.status() != JobStatus::Completed)
        });
        records.sort_by_key(|record| Reverse(record.accepted));
        records.dedup_by_key(|record| record.id.clone());
        let kept: HashMap<_, _> =
            stored.iter().map(|job| (job.id.clone(), job.has_request)).collect();
        let in_memory = records.iter().take(limit).map(|record| Job {
            has_request: kept.get(&record.id) == Some(&true),
            attempts: Vec::new(),
            phases: Vec::new(),
            ..self.describe_job(record)
        });
        let mut jobs: Vec<_> = in_memory.collect();

        let listed: HashSet<_> = jobs.iter().map(|job| job.id.clone()).collect();
        stored.retain(|job| !listed.contains(&job.id));
        jobs.extend(stored);
        jobs.sort_by_key(|job| Reverse(job.accepted_unix_ms));
        jobs.truncate(limit);
        JobList { jobs, warning }
    }

    pub(crate) async fn find(&self, id: &str) -> tonic::Result<Job> {
        let stored = match &self.history {
            Some(history) => history.job(id.into()).await,
            None => Ok(None),
        };
        match (self.table.find(id), stored) {
            (Some(record), stored) => {
                let has_request = stored.is_ok_and(|job| job.is_some_and(|job| job.has_request));
                Ok(Job { has_request, ..self.describe_job(&record) })
            }
            (None, Ok(Some(job))) => Ok(job),
            (None, Ok(None)) => Err(Status::not_found(format!(
                "there is no job {:?}; `proofbay jobs` lists them",
                id.chars().take(40).collect::<String>()
            ))),
            (None, Err(error)) => Err(Status::unavailable(format!("{error:#}"))),
        }
    }

    /// What a job waits for, in words that follow "it waits for".
    pub(crate) fn waiting_for(&self, record: &JobRecord) -> Option<String> {
        if record.result.initialized() {
            return None;
        } else if !record.is_in_engine() {
            return Some(match self.lifecycle.read(|machine| machine.admission(record.kind)) {
                Admission::Hold(cause) => cause.into(),
                Admission::Take => "room in the queue".into(),
                _ => "the next daemon".into(),
            });
        }
        let config = self.lifecycle.config();
        let from_folder = |what: &str| match self.lifecycle.read(Machine::folder_problem) {
            Some(silence) => format!("{what}, but {silence}"),
            None => format!("{what} to be read from {:?}", config.params),
        };
        Some(match record.wait_reason()? {
            WaitReason::Key(name) => from_folder(&format!("the {name} key")),
            WaitReason::Files => from_folder("the SRS"),
            WaitReason::KeySizeLimit(name) => {
                format!("another daemon to free the memory, before the {name} key is read")
            }
            WaitReason::Device => "a device that can work".into(),
            _ => "its turn".into(),
        })
    }

    fn describe_job(&self, record: &JobRecord) -> Job {
        let waiting_for = self.waiting_for(record).unwrap_or_default();
        Job { waiting_for, ..record.describe(record.result.get()) }
    }
}
