//! The scheduler's decisions.

use proofbay_runtime::executor::KeyId;

use super::{CallId, DeviceId, JobId};
use crate::{Event, Failure, JobClass};

/// The types that the scheduler stores and hands out, but never inspects.
pub(crate) trait Payloads {
    /// A job's request, and all data that is made from it.
    type Job: Clone;
    /// A compiled circuit whose key has not been read yet.
    type Circuit;
    /// A key in the host's memory.
    type Key: Clone;
    /// A partition's witness and, after a call, its unverified proof.
    type Witness;
    /// What runs the backend on a device.
    type Executor: Clone;
}

/// One partition of a job, with its witness.
pub(crate) struct Task<P: Payloads> {
    pub(crate) job: P::Job,
    pub(crate) partition: usize,
    /// The number of this attempt at the partition, counted from 1.
    pub(crate) attempt: usize,
    pub(crate) witness: P::Witness,
}

/// A batch of tasks under one key, and the device that it goes to.
pub(crate) struct Dispatch<P: Payloads> {
    pub(crate) call: CallId,
    pub(crate) first_job: JobId,
    pub(crate) device: DeviceId,
    /// The device's ordinal.
    pub(crate) ordinal: u32,
    pub(crate) executor: P::Executor,
    pub(crate) key: P::Key,
    /// The class of the first task's job.
    pub(crate) class: JobClass,
    pub(crate) tasks: Vec<Task<P>>,
}

/// Something for the scheduler's caller to do. Where a variant's comment ends with a method's name, the
/// caller reports the result through that method of the scheduler.
pub(crate) enum Action<P: Payloads> {
    /// Decode and check a request: `job_decoded`.
    Decode { id: JobId, job: P::Job },
    /// Compile the circuit of a job's key, and find what the key costs: `key_estimated`.
    EstimateKey { key_id: KeyId, id: JobId, job: P::Job },
    /// Read a job's key from its file, compiling the circuit first if `circuit` is `None`: `key_read`.
    ReadKey { key_id: KeyId, job: P::Job, circuit: Option<P::Circuit> },
    /// Make a witness, reusing the memory of the `spent` witness if there is one: `witness_made`. With
    /// `may_begin`, the caller can instead only begin the witness: `witness_begun`.
    MakeWitness {
        id: JobId,
        job: P::Job,
        partition: usize,
        spent: Option<P::Witness>,
        may_begin: bool,
    },
    /// Call the backend on a batch: `call_ended`. If a witness is only begun, finish it meanwhile, and report
    /// that first: `witness_finished`.
    Prove(Dispatch<P>),
    /// Ask a call to return early.
    CancelCall(CallId),
    /// Verify a partition's proof: `proof_checked`.
    Verify { id: JobId, key: P::Key, task: Task<P> },
    /// Make a job's result from its verified proofs: `job_packed`.
    Pack { id: JobId, job: P::Job, key: P::Key },
    /// Tell the job's owner that the job has ended. This action comes exactly once for each job.
    Finish { job: P::Job, outcome: Result<(), Failure> },
    /// Drop a witness: `witness_freed`.
    FreeWitness { witness: P::Witness, bytes: u64 },
    /// Drop a circuit that no job needs.
    FreeCircuit(P::Circuit),
    /// Drop a key from these executors, and then from the host: `key_freed`.
    FreeKey { key_id: KeyId, key: P::Key, executors: Vec<P::Executor> },
    /// Shut down an executor that keeps failing, or is no longer wanted.
    ShutDown(P::Executor),
    /// Publish an event.
    Emit(Event),
    /// Publish an event that belongs to this job.
    EmitFor(P::Job, Event),
}
