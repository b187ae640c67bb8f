//! The latest phases, by job, for the status page.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use proofbay_engine::PhaseEvent;
use serde_json::{Value, json};

const MAX_PHASES: usize = 5000;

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

    /// The phases of each job that has any, as the page draws them.
    pub(crate) fn by_job(&self) -> HashMap<Arc<str>, Vec<Value>> {
        let phases = self.0.lock().clone();
        let mut by_job = HashMap::<_, Vec<_>>::new();
        for (job, phase) in phases.iter().filter_map(|phase| Some((phase.job.clone()?, phase))) {
            by_job.entry(job).or_default().push(phase_json(phase));
        }
        by_job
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
