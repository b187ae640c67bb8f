//! The latest phases, by job, for the status page.

use std::collections::{HashMap, VecDeque};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::jobs::Jobs;
use crate::logging::Timing;
use crate::rpc::kind_name;

const MAX_PHASES: usize = 5000;
/// Of the jobs that have ended, and of those that have not.
const MAX_JOBS: usize = 12;

#[derive(Default)]
pub(super) struct Timeline(Mutex<VecDeque<Timing>>);

impl Timeline {
    pub(super) fn record(&self, timing: &Timing) {
        if timing.job.is_some() && !timing.phase.is_empty() {
            let mut phases = self.0.lock();
            if phases.len() == MAX_PHASES {
                phases.pop_front();
            }
            phases.push_back(Timing { line: String::new(), ..timing.clone() });
        }
    }

    pub(super) fn snapshot(&self, jobs: &Jobs) -> Value {
        let mut shown = jobs.unfinished();
        shown.sort_by_cached_key(|job| (!job.is_running(), job.accepted));
        shown.truncate(MAX_JOBS);
        shown.extend(jobs.latest(MAX_JOBS));
        shown.sort_by_key(|job| job.accepted);

        let (phases, mut by_job) = (self.0.lock().clone(), HashMap::<_, Vec<_>>::new());
        phases.iter().for_each(|phase| by_job.entry(phase.job.as_deref()).or_default().push(phase));
        let shown = shown.iter().map(|job| {
            let result = job.result.get();
            let waiting = if job.is_running() { "running" } else { "pending" };
            json!({
                "id": job.id,
                "request_id": job.label,
                "kind": kind_name(job.kind),
                "state": result.map_or(waiting.into(), |result| result.status().as_str_name().to_lowercase()),
                "error": result.map(|result| &result.error_message),
                "accepted_us": job.accepted.as_micros() as u64,
                "total_ms": result.map(|result| result.total_ms),
                "phases": by_job.get(&Some(job.id.as_str())).unwrap_or(&Vec::new()),
            })
        });
        json!({"format": 1, "now_us": proofbay_engine::clock().as_micros() as u64, "jobs": shown.collect::<Vec<_>>()})
    }
}
