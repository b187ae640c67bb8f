//! Jobs by id, from their submission until their results expire.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use proofbay_engine::Event;

use super::JobRecord;
use proofbay_client::proto::cuzk::AwaitProofResponse;

/// The most results that are kept. The oldest go first.
pub(super) const MAX_RESULTS: usize = 10_000;

pub(crate) struct JobTable {
    /// The start of every job id. It is random, so that an id from before a restart never finds another job's
    /// proof.
    pub(super) prefix: u32,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    issued: u64,
    records: HashMap<String, Arc<JobRecord>>,
    finished: VecDeque<(Instant, String)>,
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

    pub(crate) fn insert(&self, record: Arc<JobRecord>) {
        self.table.lock().records.insert(record.id.clone(), record);
    }

    pub(crate) fn observe(&self, event: &Event) {
        if let Some(record) = event.job().and_then(|id| self.find(id)) {
            record.observe(event);
        }
    }

    pub(crate) fn finish(&self, record: &JobRecord, result: AwaitProofResponse) {
        self.table.lock().finished.push_back((Instant::now(), record.id.clone()));
        record.finish(result);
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

    /// The last `count` jobs that have ended, newest first.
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
