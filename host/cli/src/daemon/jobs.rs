//! Jobs by id, from their submission until their results expire.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use proofbay_engine::{JobTimes, Ticket};
use proofbay_filecoin::Kind;
use tokio::sync::SetOnce;

use crate::rpc::cuzk::AwaitProofResponse;
use crate::rpc::cuzk::await_proof_response::Status;

/// The most results that are kept. The oldest go first.
const MAX_RESULTS: usize = 10_000;

pub(super) struct Jobs {
    /// Random, so that an id from before a restart never finds another job's proof.
    prefix: u32,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    issued: u64,
    records: HashMap<String, Arc<Record>>,
    finished: VecDeque<(Instant, String)>,
}

pub(super) struct Record {
    pub(super) id: String,
    /// The start of its `request_id`, which is a user's text.
    pub(super) label: String,
    pub(super) kind: Kind,
    /// On the engine's clock.
    pub(super) accepted: Duration,
    /// Given back when the job ends.
    ticket: Mutex<Option<Arc<Ticket>>>,
    /// Why it is no longer wanted.
    pub(super) cancelled: SetOnce<&'static str>,
    pub(super) result: SetOnce<AwaitProofResponse>,
}

impl Jobs {
    pub(super) fn new() -> Self {
        Self { prefix: rand::random(), table: Mutex::default() }
    }

    pub(super) fn new_id(&self) -> String {
        let mut table = self.table.lock();
        table.issued += 1;
        format!("{:08x}-{}", self.prefix, table.issued)
    }

    pub(super) fn open(
        &self,
        id: String,
        label: &str,
        kind: Kind,
        ticket: Arc<Ticket>,
    ) -> Arc<Record> {
        let (ticket, cancelled, result) =
            (Mutex::new(Some(ticket)), SetOnce::new(), SetOnce::new());
        let record = Arc::new(Record {
            id: id.clone(),
            label: label.into(),
            kind,
            accepted: proofbay_engine::clock(),
            ticket,
            cancelled,
            result,
        });
        self.table.lock().records.insert(id, record.clone());
        record
    }

    pub(super) fn close(&self, record: &Record, result: AwaitProofResponse) {
        record.ticket.lock().take();
        self.table.lock().finished.push_back((Instant::now(), record.id.clone()));
        let _ = record.result.set(result);
    }

    pub(super) fn expire(&self, keep: Duration) {
        let Table { records, finished, .. } = &mut *self.table.lock();
        while finished.len() > MAX_RESULTS
            || finished.front().is_some_and(|(end, _)| end.elapsed() > keep)
        {
            finished.pop_front().map(|(_, id)| records.remove(&id));
        }
    }

    pub(super) fn find(&self, id: &str) -> Option<Arc<Record>> {
        self.table.lock().records.get(id).cloned()
    }

    /// The last `count` that have ended.
    pub(super) fn latest(&self, count: usize) -> Vec<Arc<Record>> {
        let table = self.table.lock();
        table
            .finished
            .iter()
            .rev()
            .take(count)
            .filter_map(|(_, id)| table.records.get(id).cloned())
            .collect()
    }

    pub(super) fn unfinished(&self) -> Vec<Arc<Record>> {
        self.table
            .lock()
            .records
            .values()
            .filter(|job| !job.result.initialized())
            .cloned()
            .collect()
    }
}

impl Record {
    pub(super) fn is_running(&self) -> bool {
        self.ticket.lock().as_ref().is_some_and(|ticket| ticket.is_running())
    }

    /// An answer with the job's times so far.
    pub(super) fn response(&self, status: Status, error_message: String) -> AwaitProofResponse {
        let JobTimes { queue, key, witness, backend, total, .. } =
            self.ticket.lock().as_ref().map(|ticket| ticket.times()).unwrap_or_default();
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
