//! The events that no action causes: new jobs, cancellations, crashes, reloads and swaps.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use proofbay_plugin_api::Priority;
use proofbay_runtime::Fault;
use rand::Rng;
use rand::seq::{IteratorRandom, SliceRandom};

use super::model::{CIRCUITS, DeviceRecord, Executor, JobRecord, JobStep, PartitionRecord};
use super::{JOBS_PER_SEED, Simulation};
use crate::EngineSettings;
use crate::scheduler::{BackendLimits, DeviceId, DeviceState};

/// The budgets are chosen to hold no large key, one large key, two, or all of them.
pub(super) fn random_settings(sort_by_type: bool, rng: &mut impl Rng) -> EngineSettings {
    EngineSettings {
        budget: *[5000, 6400, 6400, 10_500, 10_500, 20_000].choose(rng).unwrap(),
        eviction_min_idle: Duration::from_secs(*[0, 2, 20].choose(rng).unwrap()),
        max_batch: *[1, 1, 2, 4].choose(rng).unwrap(),
        max_batch_wait: Duration::from_millis(rng.gen_range(0..3000)),
        batch_ready: rng.r#gen(),
        sort_by_type,
        lookahead: rng.gen_range(0..3),
        max_queue: rng.gen_range(4..24),
        ..EngineSettings::default()
    }
}

impl Simulation {
    /// Sends a job, and plans the next: soon, or after a lull in which the queue may drain.
    pub(super) fn client(&mut self) {
        let circuit = CIRCUITS.choose(&mut self.rng).unwrap();
        let priorities = [Priority::LOW, Priority::NORMAL, Priority::HIGH, Priority::CRITICAL];
        let priority = match self.one_in(5) {
            true => *priorities.choose(&mut self.rng).unwrap(),
            false => circuit.priority,
        };
        let number = self.accepted;
        let bytes = self.rng.gen_range(1..80);
        let accepted = self.scheduler.budget.reserve_request(bytes, priority).and_then(|()| {
            assert!(self.scheduler.budget.request_bytes <= self.settings.budget / 8);
            let job = self.scheduler.accept((number, circuit), "".into(), circuit.class(priority));
            job.inspect_err(|_| self.scheduler.budget.release_request(bytes))
        });
        match accepted {
            Ok((id, _)) => {
                self.scheduler.submit(id);
                self.accepted += 1;
                let record = JobRecord {
                    id,
                    number,
                    circuit,
                    priority,
                    request_bytes: bytes,
                    accepted: self.now,
                    step: JobStep::Submitted,
                    partitions: vec![PartitionRecord::default(); circuit.partitions],
                    is_doomed: false,
                    is_cancelled: false,
                };
                self.jobs.insert(number, record);
            }
            Err(_) => self.count("refused"),
        }
        if self.accepted < JOBS_PER_SEED {
            let delay = if self.one_in(12) { 0..30_000 } else { 0..1500 };
            self.after(delay, Self::client);
        }
    }

    pub(super) fn disturbance(&mut self) {
        match self.rng.gen_range(0..12) {
            0..5 => {
                if let Some(job) = self.jobs.values_mut().choose(&mut self.rng) {
                    job.is_cancelled = true;
                    self.scheduler.cancel(job.id);
                }
            }
            5..8 => {
                let executors = self.devices.iter().filter_map(|device| device.executor.clone());
                if let Some(executor) = executors.choose(&mut self.rng) {
                    self.count("crash");
                    self.exit(&executor, Fault::Died("crashed".into()));
                }
            }
            8..10 => self.reload(),
            10 if !self.handing_over => self.swap(),
            _ => drop(self.scheduler.keys.evict(CIRCUITS.choose(&mut self.rng).unwrap().name)),
        }
        if self.accepted < JOBS_PER_SEED {
            self.after(0..20_000, Self::disturbance);
        }
    }

    fn reload(&mut self) {
        self.count("reload");
        self.settings = random_settings(self.settings.sort_by_type, &mut self.rng);
        self.scheduler.configure(self.settings);
        self.scheduler.put_retired_devices_on_trial();
        if self.one_in(3) {
            self.scheduler.keys.invalidate_all();
        }
    }

    /// Installs one to three devices. The last may be reserved for PoSts, and any may be broken.
    pub(super) fn swap(&mut self) {
        self.count("swap");
        self.limits = BackendLimits {
            overlaps: self.rng.r#gen(),
            takes_growing_witnesses: self.rng.r#gen(),
            cancels: self.rng.r#gen(),
            max_batch: self.rng.gen_range(1..6),
        };
        self.devices.clear();
        let mut states = Vec::new();
        let count = self.rng.gen_range(1..=3);
        for ordinal in 0..count {
            self.planned += 1;
            let id = self.planned;
            let is_reserved = ordinal > 0 && ordinal == count - 1 && self.one_in(2);
            let reserved_for = if is_reserved { vec!["window", "winning"] } else { Vec::new() };
            let is_broken = self.one_in(12);
            let executor = new_executor(id, is_broken);
            states.push(DeviceState::new(id, ordinal, reserved_for.clone(), Ok(executor.clone())));
            self.devices.push(DeviceRecord {
                id,
                reserved_for,
                executor: Some(executor),
                is_broken,
            });
        }
        let old = self.scheduler.replace_devices(self.limits, states, 0);
        self.handing_over = true;
        self.after(0..2000, move |simulation| {
            old.iter().for_each(|(_, executor)| simulation.exit(executor, Fault::ShutDown));
            simulation.handing_over = false;
            simulation.scheduler.set_handing_over(false);
        });
    }

    /// Makes an executor exit. Its calls and its supervisor learn of the exit in a random order.
    pub(super) fn exit(&mut self, executor: &Rc<Executor>, fault: Fault) {
        if !executor.is_alive.replace(false) {
            return;
        }
        let calls = self.calls.iter().filter(|(_, call)| Rc::ptr_eq(&call.executor, executor));
        for call in calls.map(|(&id, _)| id).collect::<Vec<_>>() {
            let fault = fault.clone();
            self.after(0..3, move |simulation| simulation.end_call(call, Err(fault)));
        }
        let device = executor.device;
        self.after(0..3, move |simulation| {
            simulation.scheduler.executor_exited(device, None);
            simulation.device(device).map(|device| device.executor.take());
            simulation.after(100..3000, move |simulation| simulation.restart(device));
        });
    }

    fn restart(&mut self, id: DeviceId) {
        let Some(device) = self.device(id) else { return };
        let executor = new_executor(id, device.is_broken);
        if self.scheduler.executor_started(id, executor.clone()) {
            self.device(id).unwrap().executor = Some(executor);
        } else {
            // The device is retired. Assume that somebody repairs it before its next trial.
            self.after(5000..10_000, move |simulation| {
                if let Some(device) = simulation.device(id) {
                    device.is_broken = false;
                }
                simulation.scheduler.device_mut(id).map(DeviceState::recall_from_retirement);
                simulation.restart(id);
            });
        }
    }

    fn device(&mut self, id: DeviceId) -> Option<&mut DeviceRecord> {
        self.devices.iter_mut().find(|device| device.id == id)
    }
}

fn new_executor(device: DeviceId, lies: bool) -> Rc<Executor> {
    Rc::new(Executor { device, is_alive: Cell::new(true), lies })
}
