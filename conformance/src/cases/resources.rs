//! Cases for memory, threads and descriptors.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use proofbay_runtime::OpenDevice;

use super::problem::{AT_SIZE, SMALL, TINY};
use super::{Case, Subject, TestCircuit, prove};
use crate::tiled::Layout;

const MIB: i64 = 1 << 20;

/// A resource that a backend can leak: its name in messages, how much it may grow in one round, and a
/// function that measures it.
#[derive(Clone, Copy)]
struct Gauge(&'static str, i64, fn(&OpenDevice) -> Result<i64>);

const HOST: Gauge = Gauge("bytes of the host's memory", MIB, |_| resident_bytes());
const HELD: Gauge =
    Gauge("bytes by its own count", 0, |device| Ok(device.memory()?.held_bytes as i64));
const DEVICE: Gauge =
    Gauge("bytes of the device", MIB, |device| Ok(-(device.memory()?.free_bytes as i64)));
const THREADS: Gauge = Gauge("threads", 0, |_| entries("/proc/self/task"));
const DESCRIPTORS: Gauge = Gauge("descriptors", 0, |_| entries("/proc/self/fd"));

pub(super) fn cases() -> Vec<Case> {
    let over_proofs = |name: &str, gauges: &'static [Gauge]| {
        Case::new(format!("resources::{name}_over_proofs"), |subject| over_proofs(subject, gauges))
    };
    vec![
        over_proofs("memory", &[HOST, HELD, DEVICE]),
        over_proofs("threads", &[THREADS]),
        over_proofs("descriptors", &[DESCRIPTORS]),
        Case::new("resources::over_openings", over_openings),
        Case::new("resources::footprint", |subject| footprint(subject, 4 * AT_SIZE)),
    ]
}

fn resident_bytes() -> Result<i64> {
    let pages = std::fs::read_to_string("/proc/self/statm")?;
    let pages: i64 = pages.split(' ').nth(1).context("statm has no resident size")?.parse()?;
    Ok(pages * rustix::param::page_size() as i64)
}

fn entries(folder: &str) -> Result<i64> {
    Ok(std::fs::read_dir(folder)?.count() as i64)
}

/// Runs `round` four times, and fails if a gauge grows by more than its allowance from every round to the
/// next. Occasional growth is not counted as a leak, because pools fill up and other processes share the
/// device.
fn stays_flat(
    device: &OpenDevice,
    gauges: &[Gauge],
    what: &str,
    round: impl Fn() -> Result<()>,
) -> Result<()> {
    let after_round = |_| {
        round()?;
        // A thread that has been told to stop may need a moment to exit.
        std::thread::sleep(Duration::from_millis(100));
        gauges.iter().map(|Gauge(.., read)| read(device)).collect()
    };
    let readings: Vec<Vec<i64>> = (0..4).map(after_round).collect::<Result<_>>()?;
    gauges.iter().enumerate().try_for_each(|(index, Gauge(unit, slack, _))| {
        let growth =
            readings.windows(2).map(|pair| pair[1][index] - pair[0][index]).min().unwrap_or(0);
        ensure!(growth <= *slack, "{what} leave at least {growth} {unit} behind");
        Ok(())
    })
}

fn over_proofs(subject: &Subject, gauges: &[Gauge]) -> Result<()> {
    let (device, problem) = (subject.open()?, subject.problem(Layout::dense(TINY))?);
    let (key, example) = (problem.load(&device)?, problem.example(0)?);
    stays_flat(&device, gauges, "every 100 proofs", || {
        (0..100).try_for_each(|_| example.prove(&key))
    })
}

pub(super) fn memory_given_back(subject: &Subject) -> Result<()> {
    let device = subject.open()?;
    let circuit = TestCircuit::new(8000, subject.seed, &device)?;
    let load_and_prove = |_| Ok(prove(&circuit.load(&device)?, &[&circuit.witness]).map(drop)?);
    let gauges = [HELD, DEVICE, Gauge(HOST.0, 4 * MIB, HOST.2)];
    stays_flat(&device, &gauges, "every three keys", || (0..3).try_for_each(load_and_prove))
}

fn over_openings(subject: &Subject) -> Result<()> {
    let problem = subject.problem(Layout::dense(TINY))?;
    let round = || (0..3).try_for_each(|_| problem.load_and_prove(&subject.open()?));
    stays_flat(&crate::oracle::BUILT_IN, &[THREADS, DESCRIPTORS], "every three openings", round)
}

/// A backend must use no more memory than its `footprint` claims, because the host plans its memory
/// budget and chooses a device from that figure.
pub(super) fn footprint(subject: &Subject, rows: usize) -> Result<()> {
    /// An allowance for thread stacks, and for freed memory that an allocator has not yet returned to the
    /// system.
    const SLACK: i64 = 64 * MIB;
    let device = subject.open()?;
    // Make one proof first, so that one-time allocations, such as a driver's own memory, are not counted
    // against the key.
    subject.problem(Layout::dense(SMALL))?.load_and_prove(&device)?;
    let problem = subject.problem(Layout::dense(rows))?;
    let (example, claimed) = (problem.example(0)?, device.footprint(problem.compiled())?);
    ensure!(
        claimed.least_device_bytes <= claimed.device_bytes,
        "it needs more than it takes at full speed: {claimed:?}"
    );

    let is_done = AtomicBool::new(false);
    let growth = |Gauge(.., read)| {
        let before = read(&device)?;
        let (device, is_done) = (&device, &is_done);
        anyhow::Ok(move || {
            let mut peak = before;
            while !is_done.load(Ordering::Relaxed) {
                peak = peak.max(read(device)?);
                std::thread::sleep(Duration::from_millis(1));
            }
            anyhow::Ok(peak - before)
        })
    };
    let watchers = [growth(HOST)?, growth(HELD)?];
    std::thread::scope(|scope| {
        let watchers = watchers.map(|watcher| scope.spawn(watcher));
        let outcome = problem.load(&device).and_then(|key| example.prove(&key));
        is_done.store(true, Ordering::Relaxed);
        let limits = [("host_bytes", claimed.host_bytes), ("device_bytes", claimed.device_bytes)];
        for (watcher, (name, claimed)) in watchers.into_iter().zip(limits) {
            let taken = watcher.join().ok().context("a thread panicked")??;
            ensure!(
                taken <= (claimed as i64).saturating_add(SLACK),
                "its {name} is {claimed}, and it took {taken}"
            );
        }
        outcome
    })
}
