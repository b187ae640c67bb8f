//! Progress on standard error. It shows only on a terminal, and is cleared when it is dropped.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;
use proofbay_prover::{Error, Event, FilecoinProof, Job, Prover};

const SPINNER: &str = "{spinner} {msg} ({elapsed})";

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
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}

/// Shows a spinner while `work` runs.
pub(crate) fn with_spinner<T>(message: String, work: impl FnOnce() -> T) -> T {
    let _bar = start(message, SPINNER);
    work()
}

pub(crate) fn byte_bar(message: String) -> ProgressBar {
    start(message, "{msg} [{bar:30}] {bytes}/{total_bytes} ({eta} left)")
}

/// A listener for work that is measured in bytes.
pub(crate) fn bytes(message: String) -> impl Fn(u64, u64) + Sync {
    listener(byte_bar(message))
}

/// A listener for work in any unit. It shows nothing until that work begins.
pub(crate) fn percent(message: String) -> impl Fn(u64, u64) + Sync {
    let shown =
        LazyLock::new(|| listener(start(message, "{msg} [{bar:30}] {percent}% ({eta} left)")));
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
    // Only a spinner has no length, and each stage with a length follows one.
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
