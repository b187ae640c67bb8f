//! A seeded simulation of everything around the scheduler: clients, threads, key files and devices.
//!
//! The simulation carries out each action after a random delay and with a random outcome. Meanwhile it
//! cancels jobs, crashes workers, reloads settings and swaps backends. It keeps its own record of what
//! every job is doing, and [`checks`] judges each decision against that record.

mod actions;
mod checks;
mod model;
mod outside;

use std::collections::BTreeMap;
use std::time::Duration;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use self::model::{CallRecord, DeviceRecord, JobRecord, Memory, Simulated};
use super::{BackendLimits, CallId, Scheduler};
use crate::EngineSettings;

const SEEDS: u64 = 200;
const JOBS_PER_SEED: usize = 500;

/// Something that will happen.
type Occurrence = Box<dyn FnOnce(&mut Simulation)>;

struct Simulation {
    scheduler: Scheduler<Simulated>,
    rng: ChaCha8Rng,
    now: Duration,
    /// The planned occurrences, sorted by time and then by the order in which they were planned.
    agenda: BTreeMap<(Duration, u64), Occurrence>,
    planned: u64,
    settings: EngineSettings,
    limits: BackendLimits,
    handing_over: bool,
    /// The jobs that have not ended, by the order of their arrival.
    jobs: BTreeMap<usize, JobRecord>,
    accepted: usize,
    devices: Vec<DeviceRecord>,
    calls: BTreeMap<CallId, CallRecord>,
    /// The memory that keys and witnesses really use.
    memory: Memory,
    /// The largest budget under which any of that memory can have been granted.
    memory_ceiling: u64,
    /// How often each thing of interest has happened.
    tally: BTreeMap<&'static str, usize>,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let settings = outside::random_settings(seed.is_multiple_of(4), &mut rng);
        Self {
            scheduler: Scheduler::new(settings),
            rng,
            now: Duration::ZERO,
            agenda: BTreeMap::new(),
            planned: 0,
            settings,
            limits: BackendLimits::default(),
            handing_over: false,
            jobs: BTreeMap::new(),
            accepted: 0,
            devices: Vec::new(),
            calls: BTreeMap::new(),
            memory: Memory::default(),
            memory_ceiling: settings.budget,
            tally: BTreeMap::new(),
        }
    }

    /// Runs until nothing more can happen, which must leave no job and no memory behind.
    fn run(&mut self) {
        self.after(0..1, Self::swap);
        self.after(1..2, Self::client);
        self.after(2..3, Self::disturbance);
        self.run_agenda();
        assert!(self.jobs.is_empty(), "jobs {:?} never ended", self.jobs.keys());

        self.after(0..1, |simulation| simulation.scheduler.keys.invalidate_all());
        self.run_agenda();
        assert_eq!(self.scheduler.jobs.all().count(), 0);
        assert_eq!(self.scheduler.budget.request_bytes, 0);
        assert_eq!((self.counted_bytes(), self.memory.bytes()), (0, 0));
    }

    fn run_agenda(&mut self) {
        loop {
            let planned = self.agenda.first_key_value().map(|(&(at, _), _)| at);
            let timeout = self.scheduler.next_timeout();
            let Some(now) = planned.into_iter().chain(timeout).min() else { return };
            self.now = now;
            self.scheduler.set_time(now);
            if planned == Some(now) {
                let (_, occurrence) = self.agenda.pop_first().unwrap();
                occurrence(self);
            }
            for action in self.scheduler.decide() {
                self.perform(action);
            }
            self.check_admission_order();
            self.check_budget();
            self.check_no_device_idles();
        }
    }

    /// Plans `occurrence` after a random delay, drawn from the range `delay` in milliseconds.
    fn after(&mut self, delay: std::ops::Range<u64>, occurrence: impl FnOnce(&mut Self) + 'static) {
        let at = self.now + Duration::from_millis(self.rng.gen_range(delay));
        self.planned += 1;
        self.agenda.insert((at, self.planned), Box::new(occurrence));
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.rng.gen_ratio(1, odds)
    }

    fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }
}

/// Prints the simulation's state when a check has failed.
impl Drop for Simulation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!(
                "at {:?}, with {} bytes in use: {:?}",
                self.now,
                self.counted_bytes(),
                self.settings
            );
            self.jobs.values().for_each(|job| println!("{job:?}"));
        }
    }
}

#[test]
fn a_hundred_thousand_jobs_end_once_in_order_within_the_budget_on_busy_devices() {
    let mut tally = BTreeMap::<_, usize>::new();
    for seed in 0..SEEDS {
        // The test harness shows this only after a failure.
        println!("seed {seed}");
        let mut simulation = Simulation::new(seed);
        simulation.run();
        for (what, count) in std::mem::take(&mut simulation.tally) {
            *tally.entry(what).or_default() += count;
        }
    }
    println!("{tally:#?}");
    assert_eq!(tally["ended"], 100_000);
    assert!(tally["completed"] > 60_000);
    // Each kind of event must really have occurred, or its handling was not tested.
    for what in [
        "batch",
        "cancelled",
        "crash",
        "early start",
        "eviction",
        "never fits",
        "out of attempts",
        "out of device memory",
        "preemption",
        "refused",
        "reload",
        "retirement",
        "swap",
        "wrong proof",
    ] {
        assert!(tally.get(what) >= Some(&20), "{what}");
    }
}
