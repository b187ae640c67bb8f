//! A test rig: the real scheduler, with its surroundings faked.

use std::collections::VecDeque;
use std::time::Duration;

use proofbay_plugin_api::{Error, ErrorClass, Priority};
use proofbay_runtime::Fault;
use proofbay_runtime::executor::KeyId;

use crate::keys::{KeyCost, KeySpec};
use crate::scheduler::*;
use crate::{EngineSettings, Event, JobClass, Kind, device_name};

pub(super) const SEAL: Kind = Kind { name: "seal" };
pub(super) const UPDATE: Kind = Kind { name: "update" };
pub(super) const STANDBY: DeviceId = 1000;
pub(super) const KEY_BYTES: u64 = 1000;

fn class(name: &str, kind: Kind, priority: Priority) -> JobClass {
    let has_deadline = priority >= Priority::HIGH;
    let keeps_key = name.starts_with("winning ");
    let is_backed_up = keeps_key && has_deadline;
    let batches = !name.starts_with("window ");
    let usual = JobClass::new(kind.name);
    JobClass { priority, has_deadline, batches, is_backed_up, keeps_key, ..usual }
}

/// Payloads for tests: a job is its name, a circuit is the name of the job that asked for it, and a key
/// is its id.
pub(super) enum Names {}

impl Payloads for Names {
    type Job = &'static str;
    type Circuit = &'static str;
    type Key = KeyId;
    type Witness = ();
    type Executor = ();
}

/// A scheduler whose actions succeed at once. The actions that `hold` selects wait in `held` instead.
pub(super) struct Rig {
    pub(super) scheduler: Scheduler<Names>,
    pub(super) hold: fn(&Action<Names>) -> bool,
    pub(super) held: Vec<Action<Names>>,
    pub(super) cost: KeyCost,
    /// The duration that a successful call reports.
    pub(super) call_time: Duration,
    /// Each action that has been decided, in a few words.
    log: Vec<String>,
}

impl Rig {
    pub(super) fn new(devices: u32, configure: impl FnOnce(&mut EngineSettings)) -> Self {
        let mut settings = EngineSettings { budget: 1 << 20, ..EngineSettings::default() };
        configure(&mut settings);
        let mut rig = Self {
            scheduler: Scheduler::new(settings),
            hold: |_| false,
            held: Vec::new(),
            cost: KeyCost { bytes: KEY_BYTES, ..KeyCost::default() },
            call_time: Duration::ZERO,
            log: Vec::new(),
        };
        rig.swap(0, devices, 0);
        if rig.scheduler.add_standby(STANDBY) {
            rig.scheduler.executor_started(STANDBY, ());
        }
        rig
    }

    /// Installs devices whose ids begin at `first_id`.
    pub(super) fn swap(&mut self, first_id: DeviceId, devices: u32, canary: usize) {
        let limits = BackendLimits {
            cancels: true,
            takes_growing_witnesses: true,
            max_batch: 16,
            ..BackendLimits::default()
        };
        let device =
            |ordinal| DeviceState::new(first_id + u64::from(ordinal), ordinal, Vec::new(), Ok(()));
        self.scheduler.replace_devices(limits, (0..devices).map(device).collect(), canary);
        self.scheduler.set_handing_over(false);
        self.run(Vec::new());
    }

    pub(super) fn advance(&mut self, time: Duration) {
        self.scheduler.set_time(self.scheduler.now + time);
        self.run(Vec::new());
    }

    /// The oldest call that is held.
    pub(super) fn next_call(&mut self) -> Option<Dispatch<Names>> {
        match self
            .held
            .remove(self.held.iter().position(|action| matches!(action, Action::Prove(_)))?)
        {
            Action::Prove(call) => Some(call),
            _ => None,
        }
    }

    pub(super) fn fail(&mut self, call: Dispatch<Names>, class: ErrorClass) {
        let fault = Fault::Backend(Error::new(class, "no"));
        self.scheduler.call_ended(call.call, call.tasks, Err(fault), Some(&[]));
        self.run(Vec::new());
    }

    pub(super) fn accept(
        &mut self,
        name: &'static str,
        kind: Kind,
        priority: Priority,
    ) -> Option<(JobId, usize)> {
        self.scheduler.accept(name, name.into(), class(name, kind, priority)).ok()
    }

    /// Submits a job. Its name is the key's name, a space, and then the number of partitions; any other
    /// word there means one partition. Only a job under the key `winning` keeps its key and can be backed
    /// up. Only a job under the key `window` does not batch, and so can start early.
    pub(super) fn submit(&mut self, name: &'static str, priority: Priority) -> JobId {
        let (id, _) = self.accept(name, SEAL, priority).unwrap();
        self.scheduler.submit(id);
        self.run(Vec::new());
        id
    }

    /// Submits a trial, whose name has the same format as a job's.
    pub(super) fn try_key(&mut self, name: &'static str, priority: Priority) {
        self.scheduler.accept_trial(name, name.into(), class(name, SEAL, priority));
        self.run(Vec::new());
    }

    pub(super) fn preload(&mut self, key: &'static str, priority: Priority) {
        let class = class(key, SEAL, priority);
        self.scheduler.accept_preload(key, KeySpec { name: key.into(), class });
        self.run(Vec::new());
    }

    pub(super) fn release_held(&mut self) {
        self.hold = |_| false;
        let held = std::mem::take(&mut self.held);
        self.run(held);
    }

    pub(super) fn run(&mut self, actions: Vec<Action<Names>>) {
        let mut queue = VecDeque::from(actions);
        loop {
            for action in self.scheduler.decide() {
                self.log.extend(describe(&action));
                if (self.hold)(&action) { self.held.push(action) } else { queue.push_back(action) }
            }
            let Some(action) = queue.pop_front() else { return };
            self.succeed(action);
        }
    }

    fn succeed(&mut self, action: Action<Names>) {
        let scheduler = &mut self.scheduler;
        match action {
            Action::Decode { id, job } => {
                let (key, partitions) = job.split_once(' ').unwrap();
                let key = KeySpec { name: key.into(), class: scheduler.jobs[id].class };
                let partitions = partitions.parse().unwrap_or(1);
                scheduler.job_decoded(id, Ok(Needs { key, partitions, witness_bytes: 1 }));
            }
            Action::EstimateKey { key_id, id, job } => {
                scheduler.key_estimated(key_id, id, Ok((job, self.cost)));
            }
            Action::ReadKey { key_id, .. } => scheduler.key_read(key_id, Ok((key_id, None))),
            Action::MakeWitness { id, partition, may_begin: true, .. } => {
                scheduler.witness_begun(id, partition, Ok(((), Duration::ZERO)));
            }
            Action::MakeWitness { id, partition, .. } => {
                scheduler.witness_made(id, partition, Ok(((), Duration::ZERO)));
            }
            Action::Prove(Dispatch { call, first_job, tasks, .. }) => {
                if scheduler.calls[&call].started_early {
                    scheduler.witness_finished(first_job, tasks[0].partition, Ok(Duration::ZERO));
                }
                let times = CallTimes { loading: Duration::ZERO, proving: self.call_time };
                scheduler.call_ended(call, tasks, Ok(times), Some(&[]));
            }
            Action::Verify { id, task, .. } => scheduler.proof_checked(id, task, Verdict::Valid),
            Action::Pack { id, .. } => scheduler.job_packed(id, Ok(())),
            Action::FreeWitness { bytes, .. } => scheduler.witness_freed(bytes),
            Action::FreeKey { key_id, .. } => scheduler.key_freed(key_id),
            _ => {}
        }
    }

    /// The rest of each line of the log that begins with `verb`.
    pub(super) fn logged(&self, verb: &str) -> Vec<&str> {
        self.log.iter().filter_map(|line| line.strip_prefix(verb)?.strip_prefix(' ')).collect()
    }
}

fn describe(action: &Action<Names>) -> Option<String> {
    Some(match action {
        Action::Decode { job, .. } => format!("decode {job}"),
        Action::EstimateKey { job, .. } => format!("compile {job}"),
        Action::ReadKey { circuit, .. } => format!("read {}", circuit.unwrap_or("and compile")),
        Action::MakeWitness { job, may_begin: true, .. } => format!("begin {job}"),
        Action::Prove(call) => {
            format!("prove {} on {}", call.tasks.len(), device_name(call.ordinal))
        }
        Action::Pack { job, key, .. } => format!("pack {job} under {key}"),
        Action::EmitFor(_, Event::BackupStarted { reason, .. }) => format!("backup {reason}"),
        Action::EmitFor(job, Event::BackupWon { .. }) => format!("won {job}"),
        Action::EmitFor(job, _) => format!("event {job}"),
        Action::Finish { job, outcome: Ok(()) } => format!("complete {job}"),
        Action::Finish { outcome: Err(failure), .. } => format!("fail {failure}"),
        _ => return None,
    })
}
