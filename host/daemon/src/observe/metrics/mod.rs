//! Prometheus metrics: cuzk's metrics under their original names, and proofbay's own. The metrics in this
//! file count events. The metrics in [`gauges`] show the daemon's current state.

mod gauges;

use std::collections::BTreeSet;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry, TextEncoder,
};
use proofbay_engine::{Event, PhaseEvent, device_name};

use crate::config::{Kind, is_post, kind_name};
use proofbay_client::proto::control::State;
use proofbay_client::proto::cuzk::AwaitProofResponse;
use proofbay_client::proto::cuzk::await_proof_response::Status;

/// Backends choose the names of their phases, so the number of label values needs a limit. Further names are
/// counted as `other`.
const MAX_PHASES: usize = 64;
const VALID: &str = "the names and labels here are valid and distinct";

/// A PoSt is late once it has taken a third of the time that the chain allows.
pub(crate) fn late_after(kind: Kind) -> Option<Duration> {
    match kind {
        Kind::WinningPoSt => Some(Duration::from_secs(10)),
        Kind::WindowPoSt => Some(Duration::from_secs(600)),
        Kind::PoRep | Kind::Snap | Kind::Circom => None,
    }
}

pub(crate) struct Metrics {
    registry: Registry,
    completed: IntCounterVec,
    failed: IntCounterVec,
    durations: HistogramVec,
    phases: HistogramVec,
    phase_names: Mutex<BTreeSet<String>>,
    late_posts: IntCounterVec,
    abandoned_posts: IntCounterVec,
    refused_posts: IntCounterVec,
    failed_attempts: IntCounterVec,
    failed_probes: IntCounterVec,
    backups: IntCounter,
    backup_wins: IntCounter,
    key_reads: IntCounter,
    key_failures: IntCounter,
    reloads: IntCounterVec,
    swaps: IntCounterVec,
    pub(crate) refused: IntCounter,
    pub(crate) history_errors: IntCounter,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let registry = Registry::new();
        let counter = |name, help| add(&registry, IntCounter::new(name, help));
        // Each series starts at zero, or Prometheus's `increase` would miss its first increment.
        let counters = |name, help, label, values: &[String]| {
            let counters = add(&registry, IntCounterVec::new(Opts::new(name, help), &[label]));
            values.iter().for_each(|value| drop(counters.with_label_values(&[value])));
            counters
        };
        let kinds = Kind::ALL.map(label);
        let posts = Vec::from_iter(Kind::ALL.into_iter().filter(|&kind| is_post(kind)).map(label));
        let by_kind = |name, help| counters(name, help, "proof_kind", &kinds);
        let by_post = |name, help| counters(name, help, "proof_kind", &posts);
        let by_device = |name, help| counters(name, help, "device", &[]);
        let by_outcome = |name, help, outcomes: &[&str]| {
            counters(name, help, "outcome", &Vec::from_iter(outcomes.iter().map(|&it| it.into())))
        };
        let histogram = |name, help, labels| {
            // From a millisecond to over an hour.
            let buckets = prometheus::exponential_buckets(0.001, 2.0, 23).expect(VALID);
            add(
                &registry,
                HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets), labels),
            )
        };
        #[rustfmt::skip]
        let metrics = Self {
            completed: by_kind("cuzk_proofs_completed", "Jobs that ended in a verified proof."),
            failed: by_kind("cuzk_proofs_failed", "Jobs that failed."),
            durations: histogram("cuzk_proof_duration_seconds", "From submission to proof.", &["proof_kind"]),
            phases: histogram("proofbay_phase_duration_seconds", "One phase of one partition.", &["phase", "device"]),
            phase_names: Mutex::default(),
            late_posts: by_post("proofbay_posts_late_total", "PoSts that took over a third of the chain's time."),
            abandoned_posts: by_post("proofbay_posts_abandoned_total", "PoSts that were cancelled, as by their call's deadline."),
            refused_posts: by_post("proofbay_posts_refused_total", "PoSts that never became a job."),
            failed_attempts: by_device("proofbay_attempts_failed_total", "Partitions that a device failed, and that were tried again or given up."),
            failed_probes: by_device("proofbay_probes_failed_total", "Known-answer proofs that an idle worker did not give."),
            backups: counter("proofbay_backups_started_total", "Times that a WinningPoSt was also started elsewhere."),
            backup_wins: counter("proofbay_backups_won_total", "WinningPoSts whose proof came from a backup."),
            key_reads: counter("proofbay_key_reads_total", "Keys that were read from their files."),
            key_failures: counter("proofbay_key_failures_total", "Times that a key could not be read or used."),
            reloads: by_outcome("proofbay_reloads_total", "Times that the config was read again.", &["applied", "failed"]),
            swaps: by_outcome("proofbay_swaps_total", "Changes of the backend.", &["swapped", "failed", "rolled_back"]),
            refused: counter("proofbay_jobs_refused_total", "Requests that could neither be taken nor wait."),
            history_errors: counter("proofbay_history_errors_total", "Records that the state folder did not take."),
            registry: registry.clone(),
        };
        kinds.iter().for_each(|kind| drop(metrics.durations.with_label_values(&[kind])));
        metrics
    }

    pub(crate) fn count(&self, kind: Kind, result: &AwaitProofResponse) {
        let label = [label(kind)];
        let time = Duration::from_millis(result.total_ms);
        match result.status() {
            Status::Completed => {
                self.completed.with_label_values(&label).inc();
                self.durations.with_label_values(&label).observe(time.as_secs_f64());
                if late_after(kind).is_some_and(|limit| time > limit) {
                    self.late_posts.with_label_values(&label).inc();
                }
            }
            Status::Failed => self.failed.with_label_values(&label).inc(),
            _ if is_post(kind) => self.abandoned_posts.with_label_values(&label).inc(),
            _ => {}
        }
    }

    pub(crate) fn count_refusal(&self, kind: Kind) {
        if is_post(kind) {
            self.refused_posts.with_label_values(&[label(kind)]).inc();
        }
    }

    pub(crate) fn count_reload(&self, succeeded: bool) {
        self.reloads.with_label_values(&[if succeeded { "applied" } else { "failed" }]).inc();
    }

    pub(crate) fn count_swap(&self, outcome: &str) {
        self.swaps.with_label_values(&[outcome]).inc();
    }

    /// How many jobs of a kind have completed, and how many have failed.
    pub(crate) fn ended(&self, kind: Kind) -> [u64; 2] {
        [&self.completed, &self.failed]
            .map(|counter| counter.with_label_values(&[label(kind)]).get())
    }

    pub(crate) fn observe(&self, event: &Event) {
        let on = |counters: &IntCounterVec, device| {
            counters.with_label_values(&[device_name(device)]).inc()
        };
        match event {
            Event::Phase(phase) => self.observe_phase(phase),
            Event::AttemptFailed { device, .. } => on(&self.failed_attempts, *device),
            Event::ProbeFailed { device, .. } => on(&self.failed_probes, *device),
            Event::BackupStarted { .. } => self.backups.inc(),
            Event::BackupWon { .. } => self.backup_wins.inc(),
            Event::KeyRead { .. } => self.key_reads.inc(),
            Event::KeyFailed { .. } => self.key_failures.inc(),
            _ => {}
        }
    }

    /// The counters, and what `state` shows now.
    pub(crate) fn render(&self, state: &State) -> String {
        let devices = state.devices.iter().map(|device| device.ordinal);
        for device in devices.chain([proofbay_engine::STANDBY_DEVICE]).map(device_name) {
            self.failed_attempts.with_label_values(&[&device]);
            self.failed_probes.with_label_values(&[&device]);
        }
        let families = [gauges::of(state).gather(), self.registry.gather()].concat();
        TextEncoder.encode_to_string(&families).expect(VALID)
    }

    fn observe_phase(&self, event: &PhaseEvent) {
        let phase = event.phase.to_string();
        let mut names = self.phase_names.lock();
        if names.len() < MAX_PHASES {
            names.insert(phase.clone());
        }
        let phase = if names.contains(&phase) { &phase } else { "other" };
        let device = event.device.map_or("host".into(), device_name);
        self.phases.with_label_values(&[phase, &device]).observe(event.duration.as_secs_f64());
    }
}

fn add<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let metric = metric.expect(VALID);
    registry.register(Box::new(metric.clone())).expect(VALID);
    metric
}

fn label(kind: Kind) -> String {
    kind_name(kind).replace('-', "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_post_is_late_and_only_past_its_own_limit() {
        let metrics = Metrics::new();
        for kind in Kind::ALL {
            for total_ms in [10_000, 10_001, 600_001] {
                let status = Status::Completed.into();
                metrics.count(kind, &AwaitProofResponse { status, total_ms, ..Default::default() });
            }
        }
        let text = metrics.render(&State::default());
        let late = text.lines().filter_map(|line| line.strip_prefix("proofbay_posts_late_total"));
        let expected = [r#"{proof_kind="window_post"} 1"#, r#"{proof_kind="winning_post"} 2"#];
        assert_eq!(Vec::from_iter(late), expected);
    }
}
