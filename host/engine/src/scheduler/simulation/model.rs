//! The simulated things: circuits, memory, and the simulation's own records of jobs, devices and calls.

use std::cell::Cell;
use std::cmp::Reverse;
use std::rc::Rc;
use std::time::Duration;

use proofbay_plugin_api::Priority;

use crate::keys::{KeyCost, KeySpec};
use crate::scheduler::{DeviceId, JobId, Payloads, Task};
use crate::{JobClass, Kind};

pub(super) enum Simulated {}

impl Payloads for Simulated {
    /// The job's number in the order of arrival, and its circuit.
    type Job = (usize, &'static Circuit);
    type Circuit = &'static Circuit;
    type Key = Rc<(&'static Circuit, Allocation)>;
    type Witness = Witness;
    type Executor = Rc<Executor>;
}

#[derive(Debug)]
pub(super) struct Circuit {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    pub(super) priority: Priority,
    pub(super) partitions: usize,
    pub(super) cost: KeyCost,
    pub(super) witness_bytes: u64,
}

/// Circuits like Filecoin's, with sizes in units of about 10 MB. The first circuit's key is streamed.
pub(super) static CIRCUITS: [Circuit; 5] = [
    circuit("porep", "seal", Priority::NORMAL, 5, (4400, true), 10),
    circuit("small-porep", "seal", Priority::NORMAL, 1, (100, false), 2),
    circuit("snap", "update", Priority::NORMAL, 3, (3200, false), 6),
    circuit("wpost", "window", Priority::HIGH, 1, (4800, false), 400),
    circuit("winning", "winning", Priority::CRITICAL, 1, (20, false), 1),
];

const fn circuit(
    name: &'static str,
    kind: &'static str,
    priority: Priority,
    partitions: usize,
    (bytes, streams): (u64, bool),
    witness_bytes: u64,
) -> Circuit {
    let kind = Kind { name: kind };
    let mapped_bytes = if streams { bytes / 4 } else { 0 };
    let cost = KeyCost { bytes, mapped_bytes, streams, least_device_bytes: 1 };
    Circuit { name, kind, priority, partitions, cost, witness_bytes }
}

impl Circuit {
    pub(super) fn key(&self) -> KeySpec {
        KeySpec { name: self.name.into(), class: self.class(self.priority) }
    }

    /// The class of a job for which its client has chosen `priority`.
    pub(super) fn class(&self, priority: Priority) -> JobClass {
        let has_deadline = priority >= Priority::HIGH;
        let batches = self.priority == Priority::NORMAL;
        let keeps_key = self.priority == Priority::CRITICAL;
        let is_backed_up = keeps_key && has_deadline;
        let usual = JobClass::new(self.kind.name);
        JobClass { priority, has_deadline, batches, is_backed_up, keeps_key, ..usual }
    }
}

/// The sum of all [`Allocation`]s that exist.
#[derive(Default)]
pub(super) struct Memory(Rc<Cell<u64>>);

pub(super) struct Allocation {
    total: Rc<Cell<u64>>,
    bytes: u64,
}

impl Memory {
    pub(super) fn bytes(&self) -> u64 {
        self.0.get()
    }

    pub(super) fn allocate(&self, bytes: u64) -> Allocation {
        self.0.update(|total| total + bytes);
        Allocation { total: self.0.clone(), bytes }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.total.update(|total| total - self.bytes);
    }
}

pub(super) struct Witness {
    pub(super) memory: Allocation,
    /// Whether the proof from the last call on this witness is correct.
    pub(super) has_right_proof: bool,
    /// Whether a call has yet to finish this witness.
    pub(super) is_begun: bool,
}

pub(super) struct Executor {
    pub(super) device: DeviceId,
    pub(super) is_alive: Cell<bool>,
    /// Whether every proof that it gives is wrong.
    pub(super) lies: bool,
}

pub(super) struct DeviceRecord {
    pub(super) id: DeviceId,
    pub(super) reserved_for: Vec<&'static str>,
    /// The device's executor. It is kept here until the scheduler has been told of its exit.
    pub(super) executor: Option<Rc<Executor>>,
    pub(super) is_broken: bool,
}

pub(super) struct CallRecord {
    pub(super) executor: Rc<Executor>,
    pub(super) tasks: Vec<Task<Simulated>>,
    pub(super) priority: Priority,
    pub(super) _key: Rc<(&'static Circuit, Allocation)>,
}

#[derive(Debug)]
pub(super) struct JobRecord {
    pub(super) id: JobId,
    pub(super) number: usize,
    pub(super) circuit: &'static Circuit,
    pub(super) priority: Priority,
    pub(super) request_bytes: u64,
    pub(super) accepted: Duration,
    pub(super) step: JobStep,
    pub(super) partitions: Vec<PartitionRecord>,
    /// Whether the simulation has failed one of this job's own steps, which justifies failing the job.
    pub(super) is_doomed: bool,
    pub(super) is_cancelled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum JobStep {
    Submitted,
    Decoding,
    Decoded,
    Admitted,
    Packed,
}

#[derive(Clone, Debug, Default)]
pub(super) struct PartitionRecord {
    pub(super) step: PartitionStep,
    pub(super) failed_on: Vec<DeviceId>,
    /// After a lack of device memory, the partition may be held back until this time.
    pub(super) may_pause_until: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum PartitionStep {
    #[default]
    Unstarted,
    Synthesizing,
    Ready,
    Proving,
    Verifying,
    Proved,
}

impl DeviceRecord {
    pub(super) fn takes(&self, job: &JobRecord) -> bool {
        self.reserved_for.is_empty() || self.reserved_for.contains(&job.circuit.kind.name)
    }
}

impl JobRecord {
    /// Whether this job must be served before `other`. When jobs are sorted by kind, the scheduler's ids
    /// give the order within a priority.
    pub(super) fn precedes(&self, other: &Self, sort_by_type: bool) -> bool {
        match sort_by_type && self.priority == other.priority {
            true => self.id < other.id,
            false => {
                (Reverse(self.priority), self.number) < (Reverse(other.priority), other.number)
            }
        }
    }

    pub(super) fn has(&self, step: PartitionStep) -> bool {
        self.partitions.iter().any(|partition| partition.step == step)
    }
}
