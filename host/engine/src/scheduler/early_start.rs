//! Early start: a device that would wait for a long witness gets that witness while it is being written.
//!
//! The host then only *begins* the witness, which makes its partition ready at once. The partition's first call
//! finishes the witness on the host's threads while the backend reads it, and ends only when both are done. So
//! a witness is never written outside a step that the scheduler knows of, and a retry gets a whole witness.

use std::time::Duration;

use super::job::{PartitionState, ScheduledJob};
use super::{JobId, Payloads, Scheduler};
use crate::Failure;

impl<P: Payloads> Scheduler<P> {
    /// Whether the job's next witness would go to a device at once, and alone. A key that streams does not
    /// start early, because its points would have to pass to the device a second time.
    pub(super) fn may_start_early(&self, id: JobId) -> bool {
        let job = &self.jobs[id];
        let key = &self.keys[job.key()];
        self.limits.takes_growing_witnesses
            && !job.class.batches
            && !job.class.is_backed_up
            && key.resident().is_some()
            && !key.cost.streams
            && self.has_idle_device(job.class.kind, job.key())
    }

    /// As [`Self::witness_made`], for a witness that is only begun.
    pub(crate) fn witness_begun(
        &mut self,
        id: JobId,
        partition: usize,
        outcome: Result<(P::Witness, Duration), Failure>,
    ) {
        self.jobs[id].partition(partition).is_begun = true;
        self.witness_made(id, partition, outcome);
    }

    /// Records that a call has finished its begun witness in the given time, or has failed to.
    pub(crate) fn witness_finished(
        &mut self,
        id: JobId,
        partition: usize,
        outcome: Result<Duration, Failure>,
    ) {
        self.jobs[id].partition(partition).is_begun = false;
        match outcome {
            Ok(time) => self.jobs[id].times.witness += time,
            Err(failure) => self.end(id, Err(failure)),
        }
    }
}

impl<P: Payloads> ScheduledJob<P> {
    pub(super) fn is_finishing_a_witness(&self) -> bool {
        let mut begun = self.partitions.values().filter(|partition| partition.is_begun);
        begun.any(|partition| matches!(partition.state, PartitionState::Proving))
    }
}
