//! Progress on standard error. A terminal gets a bar, which is cleared when the bar is dropped. Any other
//! output, such as a log file, gets a line at intervals for as long as the work lasts.

use std::io::{self, Write};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle, WeakProgressBar};
use parking_lot::Mutex;
use proofbay_prover::{Error, Event, FilecoinProof, Job, Prover};

const SPINNER: &str = "{spinner} {msg} ({elapsed})";
const PERCENT: &str = "{msg} [{bar:30}] {percent}% ({eta} left)";
/// The wait before the first line of progress in a log. Work that ends sooner logs nothing.
const FIRST_LINE_AFTER: Duration = Duration::from_secs(5);
const LINE_INTERVAL: Duration = Duration::from_secs(30);

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template)
        .expect("the templates here are valid")
        .progress_chars("=> ")
}

fn start(message: String, template: &str) -> ProgressBar {
    let bar = ProgressBar::no_length()
        .with_style(style(template))
        .with_message(message)
        .with_finish(ProgressFinish::AndClear);
    if bar.is_hidden() {
        let watched = bar.downgrade();
        // If the reporting thread cannot start, the work goes on without lines of progress.
        let _ = std::thread::Builder::new().spawn(move || log_until_dropped(&watched));
    } else {
        bar.enable_steady_tick(Duration::from_millis(120));
    }
    bar
}

fn log_until_dropped(bar: &WeakProgressBar) {
    std::thread::sleep(FIRST_LINE_AFTER);
    while let Some(line) = bar.upgrade().as_ref().map(log_line) {
        let _ = writeln!(io::stderr(), "{line}");
        std::thread::sleep(LINE_INTERVAL);
    }
}

fn log_line(bar: &ProgressBar) -> String {
    let elapsed = humantime::format_duration(Duration::from_secs(bar.elapsed().as_secs()));
    match bar.length().filter(|&total| total > 0) {
        Some(total) => {
            let percent = 100 * u128::from(bar.position()) / u128::from(total);
            format!("{}: {percent}% after {elapsed}", bar.message())
        }
        None => format!("{}: still working after {elapsed}", bar.message()),
    }
}

/// Shows a spinner while `work` runs.
pub(crate) fn with_spinner<T>(message: String, work: impl FnOnce() -> T) -> T {
    let _bar = start(message, SPINNER);
    work()
}

pub(crate) fn byte_bar(message: String) -> ProgressBar {
    start(message, "{msg} [{bar:30}] {bytes}/{total_bytes} ({eta} left)")
}

/// A progress callback for work that is measured in bytes.
pub(crate) fn bytes(message: String) -> impl Fn(u64, u64) + Sync {
    listener(byte_bar(message))
}

/// A progress callback for work in any unit. It shows nothing until it is first called.
pub(crate) fn percent(message: String) -> impl Fn(u64, u64) + Sync {
    let shown = LazyLock::new(|| listener(start(message, PERCENT)));
    move |done, total| shown(done, total)
}

/// Like [`percent`], but shows a spinner until the callback is first called.
pub(crate) fn spinner_then_percent(message: String) -> impl Fn(u64, u64) + Sync {
    let bar = start(message, SPINNER);
    let shown = LazyLock::new(|| listener(bar.with_style(style(PERCENT))));
    move |done, total| shown(done, total)
}

fn listener(bar: ProgressBar) -> impl Fn(u64, u64) + Sync + Send {
    move |done, total| {
        bar.set_length(total);
        bar.inc(done);
    }
}

/// Proves jobs one at a time, and shows how far each has come.
pub(crate) struct ProofProgress<'a> {
    prover: &'a Prover,
    /// The running job's progress bar.
    bar: Arc<Mutex<Option<ProgressBar>>>,
}

impl<'a> ProofProgress<'a> {
    pub(crate) fn new(prover: &'a Prover) -> Self {
        let bar = Arc::<Mutex<Option<ProgressBar>>>::default();
        let shown = bar.clone();
        prover.subscribe(move |event| shown.lock().iter_mut().for_each(|bar| advance(bar, event)));
        Self { prover, bar }
    }

    pub(crate) fn prove(&self, job: Job) -> Result<FilecoinProof, Error> {
        *self.bar.lock() = Some(start(format!("proving {}", job.circuit()), SPINNER));
        let proof = self.prover.prove_job(job);
        *self.bar.lock() = None;
        proof
    }
}

fn advance(bar: &mut ProgressBar, event: &Event) {
    // A spinner is shown before each stage that has a length, and only a spinner has no length. So an event
    // that finds a spinner is the first of its stage.
    let is_spinner = bar.length().is_none();
    match event {
        Event::KeyProgress { name, bytes, total, .. } => {
            if is_spinner {
                *bar = byte_bar(format!("reading the {name} key"));
                bar.set_length(*total);
            }
            bar.inc(*bytes);
        }
        Event::KeyRead { name, .. } => *bar = start(format!("proving {name}"), SPINNER),
        Event::PartitionProved { partitions, .. } => {
            if is_spinner {
                bar.set_style(style("{msg} [{bar:30}] {pos}/{len} ({elapsed})"));
                bar.set_length(*partitions as u64);
            }
            bar.inc(1);
        }
        _ => {}
    }
}
