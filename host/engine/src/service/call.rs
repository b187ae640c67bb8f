//! One call to a worker, for one partition or a batch.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use proofbay_plugin_api::{ErrorClass, Proof};
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::board::{Board, Place};
use super::job::Witness;
use super::key::Key;
use super::timing::{Span, clock};
use super::{Failure, Ticket};
use crate::worker::{Fault, Proved, Timed, Worker};

/// A partition that waits for a device.
pub(super) struct Task {
    pub(super) ticket: Arc<Ticket>,
    pub(super) partition: usize,
    pub(super) key: Arc<Key>,
    pub(super) witness: Arc<Witness>,
    /// The seats on which it has failed.
    pub(super) failed_on: Vec<u64>,
    /// The size of the batch that it would go in, and when it stops waiting for that to fill.
    pub(super) batch: Option<(usize, Instant)>,
    /// Whether less urgent calls must leave the device first, to give it their memory.
    pub(super) needs_room: bool,
    pub(super) reply: oneshot::Sender<Result<Attempt, Failure>>,
}

impl Task {
    pub(super) fn place(&self) -> Place {
        (self.ticket.order, self.partition)
    }
}

/// A worker's process id, and the start of the call unless that worker died.
pub(super) type Incident = (u32, Option<Instant>);

/// What a device made of a partition.
pub(super) struct Attempt {
    pub(super) seat: u64,
    pub(super) ordinal: u32,
    pub(super) started: Instant,
    /// The same for all partitions that one fault has cost their attempts.
    pub(super) incident: Incident,
    /// The proof, unchecked, with its share of the time in the backend.
    pub(super) outcome: Result<(Proof, Duration), Fault>,
}

pub(super) async fn run(
    board: Arc<Board>,
    (seat, ordinal): (u64, u32),
    worker: Arc<Worker>,
    mut tasks: Vec<Task>,
    withdraw: Arc<Notify>,
) {
    let Task { ticket, partition, key, .. } = &tasks[0];
    let (ticket, partition, key, started) =
        (ticket.clone(), *partition, key.clone(), Instant::now());
    let span =
        |name: &str| Span::new(name, Some(ticket.clone()), Some(partition)).on_device(ordinal);

    let mut withdrawn = false;
    let outcome = {
        let lent: Vec<_> = tasks.iter().map(|task| task.witness.clone()).collect();
        let witnesses: Vec<_> = lent.iter().map(|witness| &witness.packed).collect();
        let cancel = async {
            tokio::select! {
                _ = join_all(tasks.iter_mut().map(|task| task.reply.closed())) => {}
                () = withdraw.notified() => withdrawn = true,
            }
        };
        let on_phase = |phase: Timed| span(&phase.name).emit(phase.end, phase.length);
        worker.prove(key.lend(&worker), &witnesses, ticket.priority(), cancel, on_phase).await
    };
    if let Ok(Proved { proving, .. }) = outcome {
        span("backend").emit(clock(), proving);
    }

    let goes_back = match &outcome {
        Err(Fault::Backend(error)) => withdrawn && error.class == ErrorClass::CANCELLED,
        Err(fault) => matches!(fault, Fault::Dismissed),
        Ok(_) => false,
    };
    board.update(|state| {
        if let Some(seat) = state.seats.iter_mut().find(|known| known.id == seat) {
            seat.calls.retain(|call| !Arc::ptr_eq(&call.withdraw, &withdraw));
            if outcome.as_ref().is_err_and(Fault::is_out_of_memory) && tasks.len() > 1 {
                seat.largest_batch = tasks.len() / 2;
            }
            let stretch = seat.busy_since.take_if(|_| seat.calls.is_empty());
            seat.busy += stretch.map_or(Duration::ZERO, |since| since.elapsed());
        }
        if goes_back {
            let wanted = tasks.drain(..).filter(|task| !task.reply.is_closed());
            state.tasks.extend(wanted.map(|task| (task.place(), task)));
        }
    });

    let incident = (worker.pid, worker.is_alive().then_some(started));
    let (count, mut last_job) = (tasks.len() as u32, None);
    for (index, Task { ticket, witness, reply, .. }) in tasks.into_iter().enumerate() {
        // The job writes its next witness into this one's memory.
        drop(witness);
        let outcome = outcome.as_ref().map_err(Fault::clone).and_then(|proved| {
            if last_job.replace(ticket.order) != Some(ticket.order) {
                ticket.times.lock().key += proved.loading;
            }
            let proof = proved.proofs().get(index).copied();
            Ok((proof.ok_or(Fault::Died("sent too few proofs".into()))?, proved.proving / count))
        });
        let _ = reply.send(Ok(Attempt { seat, ordinal, started, incident, outcome }));
    }
}
