//! Particular orders of events. The [simulation](super::simulation) covers the rest.

use std::collections::VecDeque;

use proofbay_plugin_api::{Error, ErrorClass, Priority};
use proofbay_runtime::Fault;

use super::queue::MAX_GROUP;
use super::*;
use crate::Failure;
use crate::keys::{KeyCost, KeySpec};

const SEAL: Kind = Kind { name: "seal", batches: true };
const UPDATE: Kind = Kind { name: "update", batches: true };
const KEY_BYTES: u64 = 1000;

/// A job is its name, and circuits and keys are the name of the job that asked for them.
enum Names {}

impl Payloads for Names {
    type Job = &'static str;
    type Circuit = &'static str;
    type Key = ();
    type Witness = ();
    type Executor = ();
}

/// A scheduler whose actions succeed at once, unless `hold` picks them.
struct Rig {
    scheduler: Scheduler<Names>,
    hold: fn(&Action<Names>) -> bool,
    held: Vec<Action<Names>>,
    streams: bool,
    /// Each action that has been decided, in a few words.
    log: Vec<String>,
}

impl Rig {
    fn new(devices: u32, configure: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings { budget: 1 << 20, ..Settings::default() };
        configure(&mut settings);
        let mut scheduler = Scheduler::new(settings);
        let limits = BackendLimits { overlaps: false, cancels: true, max_batch: 16 };
        let device = |ordinal: u32| DeviceState::new(ordinal.into(), ordinal, Vec::new(), Ok(()));
        scheduler.replace_devices(limits, (0..devices).map(device).collect());
        scheduler.set_handing_over(false);
        Self { scheduler, hold: |_| false, held: Vec::new(), streams: false, log: Vec::new() }
    }

    fn accept(
        &mut self,
        name: &'static str,
        kind: Kind,
        priority: Priority,
    ) -> Option<(JobId, usize)> {
        self.scheduler.accept(name, name.into(), kind, priority, 0).ok()
    }

    /// A job's name is its key's name, a space, and its number of partitions or any other word.
    fn submit(&mut self, name: &'static str, priority: Priority) {
        let (id, _) = self.accept(name, SEAL, priority).unwrap();
        self.scheduler.submit(id);
        self.run(Vec::new());
    }

    fn release_held(&mut self) {
        self.hold = |_| false;
        let held = std::mem::take(&mut self.held);
        self.run(held);
    }

    fn run(&mut self, actions: Vec<Action<Names>>) {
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
                let key = KeySpec { name: key.into(), kind: SEAL, evictable: true, modified: None };
                let partitions = partitions.parse().unwrap_or(1);
                scheduler.job_decoded(id, Ok(Needs { key, partitions, witness_bytes: 1 }));
            }
            Action::MeasureKey { key_id, id, job } => {
                let cost = KeyCost { bytes: KEY_BYTES, streams: self.streams };
                scheduler.key_measured(key_id, id, Ok((job, cost)));
            }
            Action::ReadKey { key_id, .. } => scheduler.key_read(key_id, Ok(((), None))),
            Action::MakeWitness { id, partition, .. } => {
                scheduler.witness_made(id, partition, Ok(((), Duration::ZERO)));
            }
            Action::Prove(Dispatch { call, tasks, .. }) => {
                let times = CallTimes { loading: Duration::ZERO, proving: Duration::ZERO };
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
    fn logged(&self, verb: &str) -> Vec<&str> {
        self.log.iter().filter_map(|line| line.strip_prefix(verb)?.strip_prefix(' ')).collect()
    }
}

fn describe(action: &Action<Names>) -> Option<String> {
    Some(match action {
        Action::Decode { job, .. } => format!("decode {job}"),
        Action::MeasureKey { job, .. } => format!("compile {job}"),
        Action::ReadKey { circuit, .. } => format!("read {}", circuit.unwrap_or("and compile")),
        Action::Prove(call) => format!("prove {} on {}", call.tasks.len(), call.ordinal),
        Action::Finish { job, outcome: Ok(()) } => format!("complete {job}"),
        Action::Finish { outcome: Err(failure), .. } => format!("fail {failure}"),
        _ => return None,
    })
}

#[test]
fn the_oldest_goes_first_and_the_urgent_never_wait_for_the_rest() {
    let mut rig = Rig::new(1, |_| ());
    rig.hold = |action| matches!(action, Action::Decode { .. });
    rig.submit("k first", Priority::NORMAL);
    rig.submit("k low", Priority::LOW);
    let [older, younger] =
        ["k older", "k younger"].map(|name| rig.accept(name, SEAL, Priority::NORMAL));
    rig.scheduler.submit(younger.unwrap().0);
    rig.scheduler.submit(older.unwrap().0);
    rig.submit("k urgent", Priority::CRITICAL);
    assert_eq!(rig.logged("decode"), ["k first", "k urgent"]);
    rig.release_held();
    assert_eq!(rig.logged("decode")[2..], ["k older", "k younger", "k low"]);
    assert_eq!(rig.logged("complete"), ["k urgent", "k first", "k older", "k younger", "k low"]);
}

#[test]
fn sorting_by_kind_lets_only_a_few_pass_an_older_job() {
    for (sort_by_type, passed) in [(false, 0), (true, MAX_GROUP - 1)] {
        let mut rig = Rig::new(1, |settings| settings.sort_by_type = sort_by_type);
        let mut accept = |kind| rig.accept("", kind, Priority::NORMAL).unwrap().0;
        accept(SEAL);
        let older = accept(UPDATE);
        assert_eq!((0..20).filter(|_| accept(SEAL) < older).count(), passed);
    }
}

#[test]
fn a_full_queue_still_takes_a_more_urgent_job() {
    let mut rig = Rig::new(1, |settings| settings.max_queue = 1);
    let ahead = |priority| rig.accept("", SEAL, priority).map(|(_, ahead)| ahead);
    let priorities = [Priority::NORMAL, Priority::NORMAL, Priority::LOW, Priority::CRITICAL];
    assert_eq!(priorities.map(ahead), [Some(0), None, None, Some(0)]);
}

#[test]
fn a_cold_circuit_is_compiled_once_and_its_key_read_for_that_compilation() {
    let mut rig = Rig::new(1, |_| ());
    rig.hold = |action| matches!(action, Action::MeasureKey { .. });
    for name in ["k a", "k b", "k c"] {
        rig.submit(name, Priority::NORMAL);
    }
    rig.release_held();
    assert_eq!((rig.logged("compile"), rig.logged("read")), (vec!["k a"], vec!["k a"]));
    assert_eq!(rig.logged("complete").len(), 3);

    // Its cost is remembered, so after an eviction it is not measured again.
    rig.scheduler.keys.evict("k").unwrap();
    rig.submit("k d", Priority::NORMAL);
    assert_eq!(
        (rig.logged("compile"), rig.logged("read")),
        (vec!["k a"], vec!["k a", "and compile"])
    );
}

#[test]
fn under_a_streamed_key_each_device_gets_its_part_of_a_job_in_one_call() {
    let mut rig = Rig::new(2, |_| ());
    rig.streams = true;
    rig.hold = |action| matches!(action, Action::Prove(_));
    rig.submit("k 13", Priority::NORMAL);
    assert_eq!(rig.logged("prove"), ["7 on 0", "6 on 1"]);
}

#[test]
fn a_lone_partition_waits_for_a_batch_until_its_time_is_up() {
    let mut rig = Rig::new(1, |settings| settings.max_batch = 2);
    rig.submit("k 3", Priority::NORMAL);
    assert_eq!(rig.logged("prove"), ["2 on 0"]);
    assert_eq!(rig.scheduler.next_timeout(), Some(Settings::default().max_batch_wait));
    rig.scheduler.set_time(Settings::default().max_batch_wait);
    rig.run(Vec::new());
    assert_eq!(rig.logged("prove"), ["2 on 0", "1 on 0"]);
}

#[test]
fn jobs_whose_key_is_being_read_keep_no_other_from_the_device() {
    let mut rig = Rig::new(1, |_| ());
    rig.submit("warm a", Priority::NORMAL);
    rig.hold = |action| matches!(action, Action::ReadKey { .. });
    for name in ["cold a", "cold b", "cold c", "cold d", "warm b"] {
        rig.submit(name, Priority::NORMAL);
    }
    assert_eq!(rig.logged("complete"), ["warm a", "warm b"]);
}

#[test]
fn a_job_that_waits_for_an_idle_key_is_passed_but_not_delayed() {
    let mut rig = Rig::new(1, |settings| settings.budget = 2 * KEY_BYTES);
    let min_idle = Settings::default().eviction_min_idle;
    rig.submit("old a", Priority::NORMAL);
    rig.submit("new a", Priority::NORMAL);
    rig.scheduler.set_time(min_idle / 2);
    rig.submit("old b", Priority::NORMAL);
    assert_eq!(rig.logged("complete"), ["old a", "old b"]);
    assert_eq!(rig.scheduler.next_timeout(), Some(min_idle));
    rig.scheduler.set_time(min_idle);
    rig.run(Vec::new());
    assert_eq!(rig.logged("complete")[2..], ["new a"]);
}

#[test]
fn without_retries_the_first_fault_ends_the_job_and_the_device_stays() {
    let mut rig = Rig::new(1, |settings| settings.retry = false);
    rig.hold = |action| matches!(action, Action::Prove(_));
    for class in [ErrorClass::OUT_OF_MEMORY, ErrorClass::INTERNAL].repeat(8) {
        rig.submit("k a", Priority::NORMAL);
        let Some(Action::Prove(call)) = rig.held.pop() else { panic!("no call was made") };
        let fault = Fault::Backend(Error::new(class, "no"));
        rig.scheduler.call_ended(call.call, call.tasks, Err(fault), Some(&[]));
        rig.run(Vec::new());
        let expected = format!("partition 0 failed once, on device 0: {}", Error::new(class, "no"));
        assert_eq!(rig.logged("fail").last(), Some(&&*expected));
    }
    assert_eq!(rig.logged("fail").len(), 16);
}

#[test]
fn stopping_ends_every_job() {
    let mut rig = Rig::new(1, |_| ());
    rig.hold = |action| matches!(action, Action::ReadKey { .. });
    rig.submit("k a", Priority::NORMAL);
    rig.scheduler.stop();
    rig.submit("k b", Priority::NORMAL);
    assert_eq!(rig.logged("fail"), [Failure::Stopped.to_string().as_str(); 2]);
}
