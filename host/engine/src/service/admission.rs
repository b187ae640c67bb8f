//! What a job waits for before it starts: its turn, its memory and its key.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use proofbay_plugin_api::Priority;
use tokio::time::Instant;

use super::budget::Charge;
use super::gate::{Gate, Pass};
use super::key::{Cost, Key};
use super::residents::Need;
use super::{Assignment, Engine, Failure, KeySource, Kind, Ticket};

/// What a job has been given.
pub(super) struct Admission {
    pub(super) key: Arc<Key>,
    /// One for each witness that it may have at once. The first has been granted.
    pub(super) slots: Vec<Pass>,
    pub(super) witness_charge: Arc<Charge>,
    /// How many of its own partitions should share a call.
    pub(super) own_batch: usize,
}

/// How a job shares the devices.
struct Plan {
    /// The gate of the witnesses that feed them. A kind with devices of its own has its own.
    gate: Gate,
    /// How many witnesses there may be: those on the devices, and those made ahead.
    capacity: usize,
    own_batch: usize,
}

impl Engine {
    pub(super) async fn admit(
        &self,
        ticket: &Ticket,
        assignment: &dyn Assignment,
        witness_bytes: u64,
    ) -> Result<Admission, Failure> {
        let (source, priority, residents) =
            (assignment.key(), ticket.priority(), &self.0.residents);
        let has_deadline = priority >= Priority::HIGH;
        if has_deadline {
            self.last_resort(ticket.kind);
        }
        self.0.board.read(|state| state.has_hope(ticket.kind))?;
        let cost = for_key(ticket, self.price(&source)).await?;

        let partitions = assignment.statement().partitions();
        let Plan { gate, capacity, own_batch } = self.plan(ticket.kind, partitions, cost.streams);
        let need = Need {
            source: &source,
            key_bytes: cost.bytes,
            witness_bytes,
            most_witnesses: partitions.min(capacity),
            priority,
            // A deadline outweighs the cost of reading another key again.
            min_idle: if has_deadline { Duration::ZERO } else { self.settings().eviction_min_idle },
        };
        residents.could_fit(&need)?;

        // All its places are taken at once, so that no younger job comes between them.
        let mut slots: Vec<_> =
            (0..need.most_witnesses).map(|_| gate.queue(ticket.order, capacity)).collect();
        let first = ticket.queued(slots.remove(0).granted()).await;
        slots.insert(0, first);
        let read = |charge| self.read_key(&source, charge);
        let (key, charge) = ticket.queued(residents.admit(ticket.order, &need, read)).await?;
        ticket.running.store(true, Ordering::Relaxed);
        slots.truncate((charge.bytes() / witness_bytes.max(1)).max(1) as usize);

        let key = for_key(ticket, key).await?;
        Ok(Admission {
            key,
            own_batch: own_batch.min(slots.len()),
            slots,
            witness_charge: Arc::new(charge),
        })
    }

    /// A key's cost. One that has never worked, and whose file has changed, is forgotten first.
    async fn price(&self, source: &Arc<dyn KeySource>) -> Result<Cost, Failure> {
        let (name, modified) = (source.name(), source.modified());
        self.0.residents.discard(|key| {
            key.name == name && key.modified != modified && !key.has_worked.load(Ordering::Relaxed)
        });
        self.key_cost(source).await
    }

    fn plan(&self, kind: Kind, partitions: usize, streams: bool) -> Plan {
        let (reserved, devices, batch, largest) = self.0.board.read(|state| {
            let seats = state.seats_for(kind);
            let reserved = seats.clone().any(|seat| !seat.placement.kinds.is_empty());
            (reserved, seats.count().max(1), state.batch_size(), state.backend.max_batch())
        });
        let own_batch = if streams { partitions.div_ceil(devices).min(largest) } else { 1 };
        let capacity = devices * batch.max(own_batch) * (self.settings().lookahead + 1);
        let gate = self.0.slots.lock().entry(reserved.then_some(kind.name)).or_default().clone();
        Plan { gate, capacity, own_batch }
    }
}

/// Awaits something, and counts that as the job's time for its key.
async fn for_key<T>(ticket: &Ticket, wait: impl Future<Output = T>) -> T {
    let start = Instant::now();
    let output = wait.await;
    ticket.times.lock().key += start.elapsed();
    output
}
