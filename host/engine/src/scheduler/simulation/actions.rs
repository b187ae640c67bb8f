//! Carrying out the scheduler's actions, each with a random delay and now and then a fault.

use std::rc::Rc;
use std::time::Duration;

use proofbay_plugin_api::{Error, ErrorClass};
use proofbay_runtime::Fault;

use super::Simulation;
use super::model::{CallRecord, Circuit, JobStep, PartitionStep, Simulated, Witness};
use crate::scheduler::{Action, CallId, CallTimes, Dispatch, JobId, Needs, Task, Verdict};
use crate::{Event, Failure, Rejection};

impl Simulation {
    pub(super) fn perform(&mut self, action: Action<Simulated>) {
        match action {
            Action::Decode { id, job: (number, circuit) } => self.decode(id, number, circuit),
            Action::EstimateKey { key_id, id, job: (number, circuit) } => {
                self.after(1..100, move |s| {
                    let outcome = s.rarely_doom(number).map(|()| (circuit, circuit.cost));
                    s.scheduler.key_estimated(key_id, id, outcome);
                })
            }
            Action::ReadKey { key_id, job: (_, circuit), .. } => {
                let locked = self.scheduler.keys[key_id].lockable_bytes;
                let key = Rc::new((circuit, self.memory.allocate(circuit.cost.bytes + locked)));
                self.after(100..3000, move |s| {
                    let outcome = match s.one_in(100) {
                        true => Err(Failure::Other(DAMAGED_KEY.into())),
                        false => Ok((key, None)),
                    };
                    s.scheduler.key_read(key_id, outcome);
                });
            }
            Action::MakeWitness { id, job: (number, circuit), partition, spent, may_begin } => {
                self.step(number, partition, PartitionStep::Unstarted, PartitionStep::Synthesizing);
                let memory = spent.map(|spent| spent.memory);
                let memory = memory.unwrap_or_else(|| self.memory.allocate(circuit.witness_bytes));
                self.after(1..100, move |s| {
                    s.step(number, partition, PartitionStep::Synthesizing, PartitionStep::Ready);
                    let witness = Witness { memory, has_right_proof: false, is_begun: may_begin };
                    let outcome = s.rarely_doom(number).map(|()| (witness, Duration::ZERO));
                    match may_begin {
                        true => s.scheduler.witness_begun(id, partition, outcome),
                        false => s.scheduler.witness_made(id, partition, outcome),
                    }
                });
            }
            Action::Prove(dispatch) => self.start_call(dispatch),
            Action::CancelCall(call) => self.cancel_call(call),
            Action::Verify { id, key, task } => self.after(1..10, move |s| {
                drop(key);
                s.verify(id, task);
            }),
            Action::Pack { id, job: (number, _), key } => self.after(1..20, move |s| {
                drop(key);
                s.jobs.entry(number).and_modify(|job| job.step = JobStep::Packed);
                s.scheduler.job_packed(id, Ok(()));
            }),
            Action::Finish { job: (number, _), outcome } => {
                let job = self.jobs.remove(&number).expect("a job ends once");
                self.count("ended");
                self.check_outcome(&job, outcome);
                self.after(0..5, move |s| {
                    s.scheduler.release(job.id);
                    s.scheduler.budget.release_request(job.request_bytes);
                });
            }
            Action::FreeWitness { witness, bytes } => self.after(1..50, move |s| {
                drop(witness);
                s.scheduler.witness_freed(bytes);
            }),
            Action::FreeKey { key_id, key, .. } => self.after(1..500, move |s| {
                assert!(Rc::into_inner(key).is_some(), "a key was freed while it was in use");
                s.scheduler.key_freed(key_id);
            }),
            Action::ShutDown(executor) => self.exit(&executor, Fault::ShutDown),
            Action::Emit(Event::KeyEvicted { name, .. }) => {
                assert_ne!(name, "winning");
                self.count("eviction");
            }
            Action::Emit(Event::DeviceRetired { .. }) => self.count("retirement"),
            Action::Emit(_) | Action::EmitFor(..) | Action::FreeCircuit(_) => {}
        }
    }

    fn decode(&mut self, id: JobId, number: usize, circuit: &'static Circuit) {
        self.check_decoding_order(number);
        self.jobs.entry(number).and_modify(|job| job.step = JobStep::Decoding);
        self.after(1..60, move |s| {
            s.jobs.entry(number).and_modify(|job| job.step = JobStep::Decoded);
            let Circuit { partitions, witness_bytes, .. } = *circuit;
            let needs = Needs { key: circuit.key(), partitions, witness_bytes };
            let outcome = s.rarely_doom(number).map(|()| needs);
            s.scheduler.job_decoded(id, outcome);
        });
    }

    fn start_call(&mut self, dispatch: Dispatch<Simulated>) {
        self.check_dispatch(&dispatch);
        let Dispatch { call, first_job, executor, key, class, tasks, .. } = dispatch;
        let priority = class.priority;
        for task in &tasks {
            self.step(task.job.0, task.partition, PartitionStep::Ready, PartitionStep::Proving);
        }
        if tasks.len() > 1 {
            self.count("batch");
            assert!(!tasks.iter().any(|task| task.witness.is_begun), "a begun witness goes alone");
        } else if tasks[0].witness.is_begun {
            self.count("early start");
            self.after(1..300, move |s| s.finish_witness(call, first_job));
        }
        let outcome = if !executor.is_alive.get() {
            Err(Fault::Died("had crashed".into()))
        } else if self.one_in(80) {
            self.count("out of device memory");
            Err(Fault::Backend(Error::new(ErrorClass::OUT_OF_MEMORY, "full")))
        } else {
            Ok(())
        };
        let delay = if outcome.is_ok() { 200..600 } else { 0..3 };
        self.calls.insert(call, CallRecord { executor, tasks, priority, _key: key });
        self.after(delay, move |s| s.end_call(call, outcome));
    }

    fn finish_witness(&mut self, call: CallId, id: JobId) {
        let task = &mut self.calls.get_mut(&call).expect("the call waits for its witness").tasks[0];
        task.witness.is_begun = false;
        let (number, partition) = (task.job.0, task.partition);
        let outcome = self.rarely_doom(number).map(|()| Duration::ZERO);
        self.scheduler.witness_finished(id, partition, outcome);
    }

    fn cancel_call(&mut self, call: CallId) {
        if self.calls[&call].tasks.iter().any(|task| self.jobs.contains_key(&task.job.0)) {
            self.count("preemption");
        }
        if self.limits.cancels {
            let fault = Fault::Backend(Error::new(ErrorClass::CANCELLED, "cancelled"));
            self.after(0..50, move |s| s.end_call(call, Err(fault)));
        }
    }

    /// Ends a call. Several ends may be planned for one call, such as a result and a cancellation; the
    /// first wins. No call ends before its witness is finished.
    pub(super) fn end_call(&mut self, call: CallId, outcome: Result<(), Fault>) {
        if self.calls.get(&call).is_some_and(|record| record.tasks[0].witness.is_begun) {
            return self.after(10..11, move |s| s.end_call(call, outcome));
        }
        let Some(CallRecord { executor, mut tasks, .. }) = self.calls.remove(&call) else { return };
        for task in &mut tasks {
            task.witness.has_right_proof = !executor.lies && !self.one_in(100);
            let next =
                if outcome.is_ok() { PartitionStep::Verifying } else { PartitionStep::Ready };
            self.step(task.job.0, task.partition, PartitionStep::Proving, next);

            let Some(job) = self.jobs.get_mut(&task.job.0) else { continue };
            let partition = &mut job.partitions[task.partition];
            let has_failed = match &outcome {
                Ok(()) => !task.witness.has_right_proof,
                Err(Fault::ShutDown) => false,
                Err(fault) => fault.class() != ErrorClass::CANCELLED,
            };
            partition.failed_on.extend(has_failed.then_some(executor.device));
            if outcome.as_ref().is_err_and(|fault| fault.class() == ErrorClass::OUT_OF_MEMORY) {
                partition.may_pause_until = self.now + Duration::from_secs(5);
            }
        }
        let times =
            outcome.map(|()| CallTimes { loading: Duration::ZERO, proving: Duration::ZERO });
        self.scheduler.call_ended(call, tasks, times, executor.is_alive.get().then_some(&[]));
    }

    fn verify(&mut self, id: JobId, task: Task<Simulated>) {
        let (next, verdict) = match task.witness.has_right_proof {
            true => (PartitionStep::Proved, Verdict::Valid),
            false => {
                self.count("wrong proof");
                (PartitionStep::Ready, Verdict::Rejected(Rejection::WrongProof))
            }
        };
        self.step(task.job.0, task.partition, PartitionStep::Verifying, next);
        self.scheduler.proof_checked(id, task, verdict);
    }

    /// Advances a partition from the step `from` to the step `to`, unless its job has ended. The
    /// assertion shows that no partition is worked on twice at once, or again after it was proved.
    fn step(&mut self, job: usize, partition: usize, from: PartitionStep, to: PartitionStep) {
        if let Some(job) = self.jobs.get_mut(&job) {
            assert_eq!(std::mem::replace(&mut job.partitions[partition].step, to), from);
        }
    }

    fn rarely_doom(&mut self, job: usize) -> Result<(), Failure> {
        if self.one_in(200) {
            self.jobs.entry(job).and_modify(|job| job.is_doomed = true);
            return Err(Failure::Other("doomed".into()));
        }
        Ok(())
    }
}

/// The error of a key that cannot be read, which fails whichever jobs hold it.
pub(super) const DAMAGED_KEY: &str = "damaged key";
