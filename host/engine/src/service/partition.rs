//! One partition, attempted until its proof verifies, and who is blamed when it does not.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use proofbay_groth16::Proof;
use proofbay_plugin_api::{ErrorClass, Priority};
use tokio::time::Instant;

use super::Failure;
use super::call::{Attempt, Task};
use super::job::{Job, Witness};
use crate::accept::{Rejection, accept};
use crate::worker::Fault;

const MAX_ATTEMPTS: usize = 4;
/// How long a partition waits for a device's memory to come free. That costs no attempts.
const MEMORY_PATIENCE: Duration = Duration::from_secs(600);

/// How long a partition waits for the witnesses of its job's others, where a key is streamed.
const SIBLING_WAIT: Duration = Duration::from_millis(1500);

impl Job<'_> {
    pub(super) async fn prove_partition(
        &self,
        partition: usize,
        witness: &Arc<Witness>,
    ) -> Result<Proof, Failure> {
        let Self { engine, ticket, key, .. } = self;
        let (board, posted) = (&engine.0.board, Instant::now());
        let (mut failed_on, mut attempts, mut memory_wait) = (Vec::new(), 0, Duration::ZERO);
        loop {
            // A retry goes alone: that needs the least memory, and risks no other job's attempt.
            let is_first = failed_on.is_empty();
            let task = |reply| Task {
                ticket: Arc::clone(ticket),
                partition,
                key: key.clone(),
                witness: witness.clone(),
                failed_on: failed_on.clone(),
                batch: self.batch().filter(|_| is_first),
                needs_room: !memory_wait.is_zero() && ticket.priority() >= Priority::HIGH,
                reply,
            };
            let Attempt { seat, ordinal, started, incident, outcome } = board.attempt(task).await?;
            if partition == 0 && is_first {
                ticket.times.lock().queue += started - posted;
            }

            let (class, trouble) = match outcome {
                Ok((raw, time)) => match self.verify(raw, partition, witness).await? {
                    Ok(proof) => {
                        ticket.times.lock().backend += time;
                        key.has_worked.store(true, Ordering::Relaxed);
                        key.is_shunned.store(false, Ordering::Relaxed);
                        board.update_seat(seat, |seat| {
                            (seat.strikes, seat.proofs) = (0, seat.proofs + 1)
                        });
                        return Ok(proof);
                    }
                    Err(wrong @ Rejection::WrongProof) => (ErrorClass::INTERNAL, wrong.to_string()),
                    Err(rejection) => {
                        return Err(Failure::Rejected(partition, rejection.to_string()));
                    }
                },
                Err(Fault::Backend(error)) => (error.class, error.to_string()),
                Err(fault) => (ErrorClass::DEVICE_LOST, fault.to_string()),
            };
            tracing::warn!(
                job = ticket.id,
                partition,
                device = ordinal,
                "an attempt failed: {trouble}"
            );
            failed_on.push(seat);

            if class == ErrorClass::OUT_OF_MEMORY && memory_wait < MEMORY_PATIENCE {
                let pause =
                    (memory_wait / 2).clamp(Duration::from_millis(50), Duration::from_secs(5));
                memory_wait += pause;
                tokio::time::sleep(pause).await;
                continue;
            }
            // Under a key that has never worked the fault may be the key's, so a whole job counts once.
            attempts += 1;
            let declined =
                [ErrorClass::BAD_INPUT, ErrorClass::UNSUPPORTED, ErrorClass::OUT_OF_MEMORY];
            if !declined.contains(&class)
                && (key.has_worked.load(Ordering::Relaxed) || attempts == MAX_ATTEMPTS)
            {
                board.update_seat(seat, |seat| {
                    if seat.last_incident.replace(incident) != Some(incident) {
                        seat.strike(trouble.clone());
                    }
                });
            }
            if attempts == MAX_ATTEMPTS {
                return Err(Failure::Attempts { partition, attempts, ordinal, trouble });
            }
        }
    }

    /// The batch that a partition should go in, and how long it waits for that to fill.
    fn batch(&self) -> Option<(usize, Instant)> {
        let (ticket, settings) = (self.ticket, self.engine.settings());
        if !ticket.kind.batches || ticket.priority() > Priority::NORMAL {
            return None;
        }
        Some(match self.own_batch > settings.max_batch {
            true => (self.own_batch, Instant::now() + SIBLING_WAIT),
            false => (settings.max_batch.max(1), ticket.accepted + settings.max_batch_wait),
        })
    }

    async fn verify(
        &self,
        raw: proofbay_plugin_api::Proof,
        partition: usize,
        witness: &Arc<Witness>,
    ) -> Result<Result<Proof, Rejection>, Failure> {
        let (assignment, key, witness) =
            (self.assignment.clone(), self.key.clone(), witness.clone());
        let verify = move || {
            let statement = assignment.statement();
            accept(&raw, &key.verifier, key.circuit(), statement, partition, &witness.packed)
        };
        Ok(self.engine.compute(self.ticket.span("verify", Some(partition)), verify).await?.0)
    }
}
