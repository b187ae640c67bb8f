//! The latest phases, by job, for the status page.

use std::collections::{HashMap, VecDeque};

use parking_lot::Mutex;
use proofbay_engine::PhaseEvent;
use serde_json::{Value, json};

use crate::jobs::JobTable;
use crate::rpc::kind_name;

const MAX_PHASES: usize = 5000;
/// The most jobs shown: this many finished ones, and this many unfinished.
const MAX_JOBS: usize = 12;

#[derive(Default)]
pub(crate) struct Timeline(Mutex<VecDeque<PhaseEvent>>);

impl Timeline {
    pub(crate) fn record(&self, event: &PhaseEvent) {
        if event.job.is_some() {
            let mut phases = self.0.lock();
            if phases.len() == MAX_PHASES {
                phases.pop_front();
            }
            phases.push_back(event.clone());
        }
    }

    pub(crate) fn snapshot(&self, jobs: &JobTable) -> Value {
        let mut shown = jobs.unfinished();
        shown.sort_by_cached_key(|job| (!job.is_running(), job.accepted));
        shown.truncate(MAX_JOBS);
        shown.extend(jobs.latest(MAX_JOBS));
        shown.sort_by_key(|job| job.accepted);

        let phases = self.0.lock().clone();
        let mut by_job = HashMap::<_, Vec<_>>::new();
        for phase in &phases {
            by_job.entry(phase.job.as_deref()).or_default().push(phase);
        }
        let shown = shown.iter().map(|job| {
            let result = job.result.get();
            let phases = by_job.get(&Some(job.id.as_str())).into_iter().flatten();
            json!({
                "id": job.id,
                "request_id": job.label,
                "kind": kind_name(job.kind),
                "state": job.state(result),
                "error": result.map(|result| &result.error_message),
                "accepted_us": job.accepted.as_micros() as u64,
                "total_ms": result.map(|result| result.total_ms),
                "phases": phases.map(|phase| phase_json(phase)).collect::<Vec<_>>(),
            })
        });
        json!({"format": 1, "now_us": proofbay_runtime::clock().as_micros() as u64, "jobs": shown.collect::<Vec<_>>()})
    }
}

fn phase_json(event: &PhaseEvent) -> Value {
    json!({
        "phase": event.phase.to_string(),
        "start_us": event.start.as_micros() as u64,
        "us": event.duration.as_micros() as u64,
        "job": event.job.as_deref(),
        "partition": event.partition,
        "device": event.device,
    })
}
