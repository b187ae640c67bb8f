//! Jobs by id, from their submission until their results expire.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use proofbay_engine::{JobHandle, JobTimes};
use proofbay_filecoin::Kind;
use tokio::sync::SetOnce;

use crate::rpc::cuzk::AwaitProofResponse;
use crate::rpc::cuzk::await_proof_response::Status;

/// The most results that are kept. The oldest go first.
const MAX_RESULTS: usize = 10_000;

pub(crate) struct JobTable {
    /// Random, so that an id from before a restart never finds another job's proof.
    prefix: u32,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    issued: u64,
    records: HashMap<String, Arc<JobRecord>>,
    finished: VecDeque<(Instant, String)>,
}

pub(crate) struct JobRecord {
    pub(crate) id: String,
    /// The start of its `request_id`, which is a user's text.
    pub(crate) label: String,
    pub(crate) kind: Kind,
    /// On the clock of the engine's events.
    pub(crate) accepted: Duration,
    /// Dropped when the job ends, which frees its queue slot and its memory reservation.
    handle: Mutex<Option<Arc<JobHandle>>>,
    /// Set to cancel the job, with the reason.
    pub(crate) cancelled: SetOnce<&'static str>,
    pub(crate) result: SetOnce<AwaitProofResponse>,
}

impl JobTable {
    pub(crate) fn new() -> Self {
        Self { prefix: rand::random(), table: Mutex::default() }
    }

    pub(crate) fn new_id(&self) -> String {
        let mut table = self.table.lock();
        table.issued += 1;
        format!("{:08x}-{}", self.prefix, table.issued)
    }

    pub(crate) fn insert(
        &self,
        id: String,
        label: &str,
        kind: Kind,
        handle: Arc<JobHandle>,
    ) -> Arc<JobRecord> {
        let record = Arc::new(JobRecord {
            id: id.clone(),
            label: label.into(),
            kind,
            accepted: proofbay_runtime::clock(),
            handle: Mutex::new(Some(handle)),
            cancelled: SetOnce::new(),
            result: SetOnce::new(),
        });
        self.table.lock().records.insert(id, record.clone());
        record
    }

    pub(crate) fn finish(&self, record: &JobRecord, result: AwaitProofResponse) {
        record.handle.lock().take();
        self.table.lock().finished.push_back((Instant::now(), record.id.clone()));
        let _ = record.result.set(result);
    }

    pub(crate) fn expire(&self, keep: Duration) {
        let Table { records, finished, .. } = &mut *self.table.lock();
        while finished.len() > MAX_RESULTS
            || finished.front().is_some_and(|(end, _)| end.elapsed() > keep)
        {
            finished.pop_front().map(|(_, id)| records.remove(&id));
        }
    }

    pub(crate) fn find(&self, id: &str) -> Option<Arc<JobRecord>> {
        self.table.lock().records.get(id).cloned()
    }

    /// The last `count` that have ended.
    pub(crate) fn latest(&self, count: usize) -> Vec<Arc<JobRecord>> {
        let table = self.table.lock();
        table
            .finished
            .iter()
            .rev()
            .take(count)
            .filter_map(|(_, id)| table.records.get(id).cloned())
            .collect()
    }

    pub(crate) fn unfinished(&self) -> Vec<Arc<JobRecord>> {
        self.table
            .lock()
            .records
            .values()
            .filter(|job| !job.result.initialized())
            .cloned()
            .collect()
    }
}

impl JobRecord {
    pub(crate) fn is_running(&self) -> bool {
        self.handle.lock().as_ref().is_some_and(|handle| handle.is_running())
    }

    /// An answer with the job's times so far.
    pub(crate) fn response(&self, status: Status, error_message: String) -> AwaitProofResponse {
        let JobTimes { queue, key, witness, backend, total, .. } =
            self.handle.lock().as_ref().map(|handle| handle.times()).unwrap_or_default();
        let [queue_wait_ms, srs_load_ms, synthesis_ms, gpu_compute_ms, total_ms] =
            [queue, key, witness, backend, total].map(|time| time.as_millis() as u64);
        AwaitProofResponse {
            job_id: self.id.clone(),
            status: status.into(),
            proof: Vec::new(),
            error_message,
            queue_wait_ms,
            srs_load_ms,
            synthesis_ms,
            gpu_compute_ms,
            total_ms,
        }
    }
}
