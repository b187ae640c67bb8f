//! What must hold of the scheduler's decisions, judged from the simulation's own records.

use proofbay_plugin_api::Priority;

use super::Simulation;
use super::actions::DAMAGED_KEY;
use super::model::{DeviceRecord, JobRecord, JobStep, PartitionRecord, PartitionStep, Simulated};
use crate::Failure;
use crate::keys::KeyState;
use crate::scheduler::Dispatch;

impl Simulation {
    /// A job completes only with a verified proof of every partition, and fails only for a reason.
    pub(super) fn check_outcome(&mut self, job: &JobRecord, outcome: Result<(), Failure>) {
        let (what, is_justified) = match outcome {
            Ok(()) => {
                let proved = job.partitions.iter().all(|p| p.step == PartitionStep::Proved);
                ("completed", proved && job.step == JobStep::Packed)
            }
            Err(Failure::Cancelled) => ("cancelled", job.is_cancelled),
            Err(Failure::Other(text)) => ("damaged", job.is_doomed || text == DAMAGED_KEY),
            Err(Failure::Attempts { partition, .. }) => {
                ("out of attempts", job.partitions[partition].failed_on.len() >= 4)
            }
            Err(Failure::NeverFits { .. }) => {
                // Only the smallest budget is too small, and only for the largest keys.
                ("never fits", self.settings.budget == 5000 && job.circuit.cost.bytes > 4000)
            }
            Err(Failure::AllRetired(_)) => {
                let mut able = self.devices.iter().filter(|device| device.takes(job));
                ("no device", able.all(|d| self.scheduler.device(d.id).unwrap().is_retired()))
            }
            Err(failure) => panic!("job {}: {failure}", job.number),
        };
        assert!(is_justified, "job {} ended as {what}", job.number);
        self.count(what);
    }

    pub(super) fn check_decoding_order(&self, number: usize) {
        let passed = self.ahead_of(&self.jobs[&number]).find(|job| job.step == JobStep::Submitted);
        assert!(passed.is_none(), "job {number} was decoded out of order");
    }

    /// No job starts while a job that precedes it, and has the same circuit, is still queued.
    pub(super) fn check_admission_order(&mut self) {
        let admitted = self
            .jobs
            .values()
            .filter(|job| job.step == JobStep::Decoded && self.scheduler.is_running(job.id));
        for number in admitted.map(|job| job.number).collect::<Vec<_>>() {
            let job = &self.jobs[&number];
            let was_passed = |other: &JobRecord| {
                other.circuit.name == job.circuit.name
                    && other.step == JobStep::Decoded
                    && !self.scheduler.is_running(other.id)
            };
            assert!(!self.ahead_of(job).any(was_passed), "job {number} started out of order");
            self.jobs.entry(number).and_modify(|job| job.step = JobStep::Admitted);
        }
    }

    /// A call is within the backend's limits, and overtakes no partition that could have used the device.
    pub(super) fn check_dispatch(&self, dispatch: &Dispatch<Simulated>) {
        let device = self.devices.iter().find(|device| device.id == dispatch.executor.device);
        let device = device.expect("a call goes to a device of the backend that serves");
        assert!(dispatch.tasks.len() <= self.limits.max_batch);
        assert!(!self.handing_over || dispatch.class.priority == Priority::CRITICAL);
        for running in self.calls.values().filter(|call| call.executor.device == device.id) {
            assert!(running.priority < dispatch.class.priority && dispatch.class.has_deadline);
            assert!(self.limits.overlaps || self.limits.cancels);
        }
        for task in &dispatch.tasks {
            let job = &self.jobs[&task.job.0];
            assert!(device.takes(job) && job.circuit.name == dispatch.key.0.name);
        }

        let first = &self.jobs[&dispatch.tasks[0].job.0];
        for job in self.ahead_of(first) {
            let first_attempts = job.partitions.iter().filter(|p| p.failed_on.is_empty());
            let is_passed = first_attempts.clone().any(|p| self.could_start(job, p, device));
            assert!(!is_passed, "job {} went before job {}", first.number, job.number);
        }
    }

    /// All memory that really exists is counted, and all counted memory was granted within some budget.
    pub(super) fn check_budget(&mut self) {
        let counted = self.counted_bytes();
        let working_share = |budget: u64| budget - budget / 8;
        // After a reload has lowered the budget, what was granted before it may only shrink.
        self.memory_ceiling =
            self.memory_ceiling.min(counted).max(working_share(self.settings.budget));
        assert!(
            self.memory.bytes() <= counted,
            "{} bytes are not counted",
            self.memory.bytes() - counted
        );
        assert!(counted <= self.memory_ceiling, "{counted} bytes are over the budget");
    }

    /// No device is idle while there is a partition that it could prove, or a witness that could be made
    /// for it.
    pub(super) fn check_no_device_idles(&self) {
        let is_idle = |device: &&DeviceRecord| {
            device.executor.as_ref().is_some_and(|executor| executor.is_alive.get())
                && !self.calls.values().any(|call| call.executor.device == device.id)
                && !self.handing_over
        };
        for device in self.devices.iter().filter(is_idle) {
            for job in self.jobs.values().filter(|job| job.step >= JobStep::Decoded) {
                let has_work = job.partitions.iter().any(|p| self.could_start(job, p, device))
                    || device.takes(job) && self.could_make_witness(job);
                assert!(!has_work, "device {} idles while job {} waits", device.id, job.number);
            }
        }
    }

    pub(super) fn counted_bytes(&self) -> u64 {
        self.scheduler.keys.total_bytes() + self.scheduler.budget.witness_bytes()
    }

    fn ahead_of<'a>(&'a self, job: &'a JobRecord) -> impl Iterator<Item = &'a JobRecord> {
        self.jobs.values().filter(move |other| other.precedes(job, self.settings.sort_by_type))
    }

    fn could_start(
        &self,
        job: &JobRecord,
        partition: &PartitionRecord,
        device: &DeviceRecord,
    ) -> bool {
        let may_batch = job.circuit.class(job.priority).batches && job.priority <= Priority::NORMAL;
        let waits_for_others =
            self.settings.max_batch > 1 && self.now < job.accepted + self.settings.max_batch_wait;
        let waits_for_its_own = job.circuit.cost.streams && self.is_host_busy();
        partition.step == PartitionStep::Ready
            && device.takes(job)
            && !partition.failed_on.contains(&device.id)
            && self.now >= partition.may_pause_until
            && !self.waits_for_key(job)
            && !(may_batch
                && partition.failed_on.is_empty()
                && (waits_for_others || waits_for_its_own))
    }

    fn could_make_witness(&self, job: &JobRecord) -> bool {
        let mut partitions = self.jobs.values().flat_map(|job| &job.partitions);
        // The jobs ahead get memory first, as long as some memory can still be freed for them.
        let yields_memory = self
            .ahead_of(job)
            .any(|other| other.step == JobStep::Decoded && self.lacks_room(other))
            && self.may_free_memory();
        job.has(PartitionStep::Unstarted)
            && !self.is_host_busy()
            && !self.waits_for_key(job)
            && !self.lacks_room(job)
            && !yields_memory
            && !partitions.any(|partition| self.now < partition.may_pause_until)
    }

    /// Whether a witness is being made or verified, even for a job that has ended.
    fn is_host_busy(&self) -> bool {
        self.scheduler.jobs.all().any(|(_, job)| job.is_synthesizing())
            || self.calls.values().any(|call| call.tasks[0].witness.is_begun)
            || self.jobs.values().any(|job| job.has(PartitionStep::Verifying))
    }

    fn may_free_memory(&self) -> bool {
        self.scheduler.jobs.all().any(|(_, job)| job.lease.is_some())
            || self.scheduler.keys.freeing_bytes() + self.scheduler.budget.freeing_witness_bytes > 0
            || self.scheduler.keys.current().any(|(_, key)| matches!(key.state, KeyState::Reading))
    }

    fn key_state(&self, job: &JobRecord) -> &KeyState<impl Sized, impl Sized> {
        let leased = self.scheduler.jobs[job.id].lease.map(|lease| lease.key);
        let key = leased.or_else(|| self.scheduler.keys.find(job.circuit.name));
        &self.scheduler.keys[key.expect("a decoded job's key is estimated at once")].state
    }

    fn waits_for_key(&self, job: &JobRecord) -> bool {
        matches!(self.key_state(job), KeyState::Estimating | KeyState::Reading)
    }

    fn lacks_room(&self, job: &JobRecord) -> bool {
        let is_unread = matches!(self.key_state(job), KeyState::Estimated(_));
        let needed = job.circuit.witness_bytes + if is_unread { job.circuit.cost.bytes } else { 0 };
        let budget = self.settings.budget;
        let reserve = if job.priority == Priority::CRITICAL { 0 } else { budget / 32 };
        self.counted_bytes() + needed > budget - budget / 8 - reserve
    }
}
