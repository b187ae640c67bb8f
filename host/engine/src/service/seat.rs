//! One device: its worker, the calls that it is running, and its record.

use std::sync::Arc;
use std::time::Duration;

use proofbay_plugin_api::Priority;
use tokio::sync::Notify;

use super::backend::Placement;
use super::call::Incident;
use super::{Kind, Ticket};
use crate::worker::{Fault, Worker};

/// A device is retired at so many failures without a good proof between them.
pub(super) const MAX_STRIKES: u32 = 6;

pub(super) struct Seat {
    /// No other seat has this number, under any backend.
    pub(super) id: u64,
    pub(super) placement: Placement,
    pub(super) worker: Option<Arc<Worker>>,
    /// The least urgent comes first.
    pub(super) calls: Vec<RunningCall>,
    /// Less than any limit, once a batch has run out of memory.
    pub(super) largest_batch: usize,
    pub(super) strikes: u32,
    pub(super) last_incident: Option<Incident>,
    /// The last thing that went wrong.
    pub(super) trouble: Option<String>,
    pub(super) restarts: u64,
    pub(super) proofs: u64,
    /// The time in which it has had a call, without the present stretch.
    pub(super) busy: Duration,
    pub(super) busy_since: Option<tokio::time::Instant>,
}

pub(super) struct RunningCall {
    pub(super) ticket: Arc<Ticket>,
    /// Asks it to make way, and to put its partitions back.
    pub(super) withdraw: Arc<Notify>,
}

/// Whether a device can work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Condition {
    /// It has a worker that gave the known answer.
    Ready,
    /// Its worker is being replaced.
    Restarting,
    /// It kept failing, and gets no work until its next trial.
    Retired,
}

/// A device at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say what the rest are")]
pub struct DeviceStatus {
    pub ordinal: u32,
    pub name: String,
    pub uuid: String,
    pub condition: Condition,
    /// The last thing that went wrong on it.
    pub trouble: Option<String>,
    pub worker_pid: Option<u32>,
    pub reserved_for: Vec<&'static str>,
    pub memory_bytes: u64,
    pub held_bytes: u64,
    pub free_bytes: u64,
    /// The id and kind of the most urgent job that it is working on.
    pub job: Option<(String, Kind)>,
    pub restarts: u64,
    /// Its partition proofs that verified.
    pub proofs: u64,
    /// The time in which it has had a call.
    pub busy: Duration,
}

impl Seat {
    pub(super) fn new(id: u64, placement: Placement, worker: Result<Arc<Worker>, Fault>) -> Self {
        Self {
            id,
            placement,
            calls: Vec::new(),
            largest_batch: usize::MAX,
            last_incident: None,
            strikes: if worker.is_ok() { 0 } else { MAX_STRIKES },
            trouble: worker.as_ref().err().map(Fault::to_string),
            worker: worker.ok(),
            restarts: 0,
            proofs: 0,
            busy: Duration::ZERO,
            busy_since: None,
        }
    }

    pub(super) fn is_retired(&self) -> bool {
        self.strikes >= MAX_STRIKES
    }

    pub(super) fn ready_worker(&self) -> Option<&Arc<Worker>> {
        self.worker.as_ref().filter(|worker| worker.is_alive() && !self.is_retired())
    }

    pub(super) fn takes(&self, kind: Kind) -> bool {
        self.placement.kinds.is_empty() || self.placement.kinds.contains(&kind.name)
    }

    /// Whether a call of this priority may start now. Only a PoSt's urgency is worth interrupting for.
    pub(super) fn is_free_for(&self, priority: Priority, can_interrupt: bool) -> bool {
        self.calls.last().is_none_or(|running| {
            can_interrupt && priority >= Priority::HIGH && priority > running.ticket.priority()
        })
    }

    /// Counts a failure against it. One may be chance; after the second the worker is replaced.
    pub(super) fn strike(&mut self, trouble: String) {
        let (device, was_retired) = (self.placement.ordinal, self.is_retired());
        self.strikes = MAX_STRIKES.min(self.strikes + 1);
        if self.is_retired() && !was_retired {
            tracing::error!(device, "retiring the device, which keeps failing: {trouble}");
        }
        if self.strikes > 1 {
            self.worker.as_ref().inspect(|worker| worker.end(Fault::Dismissed));
        }
        self.trouble = Some(trouble);
    }

    /// Gives a retired device one more chance.
    pub(super) fn put_on_trial(&mut self) {
        self.strikes = self.strikes.min(MAX_STRIKES - 1);
    }

    pub(super) fn status(&self) -> DeviceStatus {
        let (Placement { ordinal, hardware, kinds }, worker) =
            (&self.placement, self.ready_worker());
        let holdings = worker.map(|worker| worker.holdings()).unwrap_or_default();
        DeviceStatus {
            ordinal: *ordinal,
            name: hardware.name.clone(),
            uuid: hardware.uuid.clone(),
            condition: match worker {
                Some(_) => Condition::Ready,
                None if self.is_retired() => Condition::Retired,
                None => Condition::Restarting,
            },
            trouble: self.trouble.clone(),
            worker_pid: worker.map(|worker| worker.pid),
            reserved_for: kinds.clone(),
            memory_bytes: hardware.memory_bytes,
            held_bytes: holdings.held_bytes,
            free_bytes: holdings.free_bytes,
            job: self.calls.last().map(|call| (call.ticket.id.clone(), call.ticket.kind)),
            restarts: self.restarts,
            proofs: self.proofs,
            busy: self.busy + self.busy_since.map_or(Duration::ZERO, |since| since.elapsed()),
        }
    }
}
