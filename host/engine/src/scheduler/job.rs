//! What the scheduler knows of a job and its partitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use proofbay_runtime::executor::KeyId;

use super::state::{Attempt, Backups, Failures};
use super::{JobClass, JobId, Payloads};
use crate::keys::KeySpec;

/// Where a job's time went. Partitions overlap, so the parts can add up to more than the whole.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct JobTimes {
    /// Waiting for other jobs, until this job first reached a device.
    pub queue: Duration,
    /// Waiting for the job's key to be read and put on devices, and for any other files that the job
    /// reads.
    pub key: Duration,
    /// Making witnesses.
    pub witness: Duration,
    /// Time in the backend's calls that produced the job's proofs. The jobs of a batch split that call's
    /// time.
    pub backend: Duration,
    /// The time since the job was accepted.
    pub total: Duration,
}

/// What a job is waiting for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitReason {
    /// Other jobs are ahead of this job, or hold the memory that it needs.
    Queue,
    /// The key of this name is being read, or its circuit compiled.
    Key(String),
    /// The key of this name is over [`Engine::limit_key_size`](crate::Engine::limit_key_size).
    KeySizeLimit(String),
    /// [`DecodedRequest::read_files`](crate::DecodedRequest::read_files) has not returned.
    Files,
    /// No device that accepts the job's kind is working now.
    Device,
}

/// What a request turns out to need, once it is decoded.
#[derive(Clone)]
pub(crate) struct Needs {
    pub(crate) key: KeySpec,
    pub(crate) partitions: usize,
    /// The size of one partition's witness.
    pub(crate) witness_bytes: u64,
}

pub(super) struct ScheduledJob<P: Payloads> {
    pub(super) payload: P::Job,
    /// The job's id in logs.
    pub(super) name: Arc<str>,
    pub(super) class: JobClass,
    pub(super) accepted: Duration,
    /// The original, if this is a [backup](super::backup).
    pub(super) backup_of: Option<JobId>,
    pub(super) backups: Backups,
    /// How many attempts each partition has begun, including the attempts of the job's backups.
    pub(super) attempts: BTreeMap<usize, usize>,
    pub(super) purpose: Purpose,
    pub(super) stage: Stage,
    /// Known from [`Stage::Queued`] on.
    pub(super) needs: Option<Needs>,
    /// Held from [`Stage::Running`] on, until none of the job's work is left.
    pub(super) lease: Option<Lease>,
    /// The partitions that have memory for a witness, and no verified proof yet.
    pub(super) partitions: BTreeMap<usize, Partition<P::Witness>>,
    /// The first partition that has not been given memory.
    pub(super) next_partition: usize,
    pub(super) has_reached_a_device: bool,
    /// Whether the job has ended. No new work starts for it, but work under way still has to return.
    pub(super) has_ended: bool,
    /// Whether the job's owner has released it, so that it can be removed once its work has returned.
    pub(super) is_released: bool,
    /// The times so far, without the current wait. `total` is not kept here.
    pub(super) times: JobTimes,
    /// What the job is waiting for, and since when.
    pub(super) wait: Option<(Wait, Duration)>,
}

/// What a job is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// An ordinary job, whose result a caller is waiting for.
    Proof,
    /// A preload has no partitions, and ends when its key has been read.
    Preload,
    /// A [trial](crate::Engine::try_key) has one partition, and ends when its proof has verified.
    Trial,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// The job has a place in the queue, but no request yet.
    Accepted,
    /// The job's request waits to be decoded.
    Submitted,
    Decoding,
    /// The job is reading files of its own, which blocks no other job.
    ReadingFiles,
    /// The job waits for its turn, and for memory.
    Queued,
    Running,
    Packing,
    Packed,
}

/// A job's hold on its key, which keeps the key from being evicted.
#[derive(Clone, Copy)]
pub(super) struct Lease {
    pub(super) key: KeyId,
    /// Whether this job overtook an older job that waits for a key to be idle long enough to be evicted.
    /// If so, this job's use of its key does not restart the key's idle time.
    pub(super) is_backfill: bool,
    /// Whether the key has been forgotten since the job got it. The job then queues again for a fresh
    /// key, unless it has already reached a device.
    pub(super) is_stale: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    Queue,
    Key,
}

pub(super) struct Partition<W> {
    pub(super) state: PartitionState<W>,
    pub(super) failures: Failures,
    /// Whether the witness is only [begun](super::early_start), so that its first call has to finish it.
    pub(super) is_begun: bool,
}

pub(super) enum PartitionState<W> {
    /// The partition waits for the host's threads. It may hold an earlier partition's spent witness, for
    /// reuse.
    Pending(Option<W>),
    Synthesizing,
    /// The witness is made, and waits for a device.
    Ready(W),
    Proving,
    Verifying(Attempt),
}

impl<W> PartitionState<W> {
    /// The witness, unless running work has it.
    pub(super) fn into_witness(self) -> Option<W> {
        match self {
            Self::Pending(spent) => spent,
            Self::Ready(witness) => Some(witness),
            Self::Synthesizing | Self::Proving | Self::Verifying(_) => None,
        }
    }
}

impl<P: Payloads> ScheduledJob<P> {
    pub(super) fn new(payload: P::Job, name: Arc<str>, class: JobClass, now: Duration) -> Self {
        Self {
            payload,
            name,
            class,
            accepted: now,
            backup_of: None,
            backups: Backups::default(),
            attempts: BTreeMap::new(),
            purpose: Purpose::Proof,
            stage: Stage::Accepted,
            needs: None,
            lease: None,
            partitions: BTreeMap::new(),
            next_partition: 0,
            has_reached_a_device: false,
            has_ended: false,
            is_released: false,
            times: JobTimes::default(),
            wait: None,
        }
    }

    /// Whether the engine's user asked for this job's proof: it is not a preload, a trial or a backup.
    pub(super) fn is_requested(&self) -> bool {
        self.purpose == Purpose::Proof && self.backup_of.is_none()
    }

    pub(super) fn is_trial(&self) -> bool {
        self.purpose == Purpose::Trial
    }

    pub(super) fn needs(&self) -> &Needs {
        self.needs.as_ref().expect("the job has been decoded")
    }

    pub(super) fn key(&self) -> KeyId {
        self.lease.expect("the job is running").key
    }

    pub(super) fn has_unstarted_partitions(&self) -> bool {
        self.next_partition < self.needs().partitions
    }

    /// Gives the next partition the memory of a `spent` witness, or new memory.
    pub(super) fn start_partition(&mut self, spent: Option<P::Witness>) {
        let state = PartitionState::Pending(spent);
        self.partitions.insert(
            self.next_partition,
            Partition { state, failures: Failures::default(), is_begun: false },
        );
        self.next_partition += 1;
    }

    pub(super) fn partition(&mut self, index: usize) -> &mut Partition<P::Witness> {
        self.partitions.get_mut(&index).expect("a partition stays while its work is under way")
    }

    /// Sets a partition's state, and returns the previous state.
    pub(super) fn set_state(
        &mut self,
        partition: usize,
        state: PartitionState<P::Witness>,
    ) -> PartitionState<P::Witness> {
        std::mem::replace(&mut self.partition(partition).state, state)
    }

    pub(super) fn find_partition(
        &self,
        matches: impl Fn(&PartitionState<P::Witness>) -> bool,
    ) -> Option<usize> {
        self.partitions.iter().find(|(_, partition)| matches(&partition.state)).map(|(&k, _)| k)
    }

    pub(super) fn is_synthesizing(&self) -> bool {
        self.find_partition(|state| matches!(state, PartitionState::Synthesizing)).is_some()
    }

    pub(super) fn has_work_under_way(&self) -> bool {
        let is_idle =
            |state: &_| matches!(state, PartitionState::Pending(_) | PartitionState::Ready(_));
        self.find_partition(|state| !is_idle(state)).is_some()
    }

    /// Whether a partition has yet to go to a device.
    pub(super) fn needs_more_calls(&self) -> bool {
        let is_waiting =
            |state: &_| !matches!(state, PartitionState::Proving | PartitionState::Verifying(_));
        self.find_partition(is_waiting).is_some()
    }

    /// Whether another of the job's witnesses will become ready without any more work by a device.
    pub(super) fn has_witness_coming(&self) -> bool {
        self.partitions.values().any(|partition| match partition.state {
            PartitionState::Pending(_) | PartitionState::Synthesizing => true,
            PartitionState::Verifying(_) => self.has_unstarted_partitions(),
            PartitionState::Ready(_) | PartitionState::Proving => false,
        })
    }

    pub(super) fn times(&self, now: Duration) -> JobTimes {
        let mut times = JobTimes { total: now - self.accepted, ..self.times };
        match self.wait {
            Some((Wait::Queue, since)) => times.queue += now - since,
            Some((Wait::Key, since)) => times.key += now - since,
            None => {}
        }
        times
    }
}
