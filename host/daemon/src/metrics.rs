//! Prometheus metrics: cuzk's, under its names, and proofbay's own.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{
    CounterVec, GaugeVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry,
    TextEncoder,
};
use proofbay_engine::PhaseEvent;
use proofbay_filecoin::Kind;

use crate::rpc::control::{Device, Queue, State};
use crate::rpc::cuzk::AwaitProofResponse;
use crate::rpc::cuzk::await_proof_response::Status;

/// Backends name their own phases. Past so many names, the rest are `other`.
const MAX_PHASES: usize = 64;
const VALID: &str = "the names and labels here are valid and distinct";

pub(crate) struct Metrics {
    registry: Registry,
    completed: IntCounterVec,
    failed: IntCounterVec,
    durations: HistogramVec,
    phases: HistogramVec,
    phase_names: Mutex<BTreeSet<String>>,
    pub(crate) refused: IntCounter,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let registry = Registry::new();
        let by_kind =
            |name, help| add(&registry, IntCounterVec::new(Opts::new(name, help), &["proof_kind"]));
        let histogram = |name, help, labels| {
            // From a millisecond to over an hour.
            let buckets = prometheus::exponential_buckets(0.001, 2.0, 23).expect(VALID);
            add(
                &registry,
                HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets), labels),
            )
        };
        let metrics = Self {
            completed: by_kind("cuzk_proofs_completed", "Jobs that ended in a verified proof."),
            failed: by_kind("cuzk_proofs_failed", "Jobs that failed."),
            durations: histogram(
                "cuzk_proof_duration_seconds",
                "From submission to proof.",
                &["proof_kind"],
            ),
            phases: histogram(
                "proofbay_phase_duration_seconds",
                "One phase of one partition.",
                &["phase", "device"],
            ),
            phase_names: Mutex::default(),
            refused: add(
                &registry,
                IntCounter::new(
                    "proofbay_jobs_refused_total",
                    "Requests that found the queue full.",
                ),
            ),
            registry,
        };
        // Create each series at zero, or Prometheus's `increase` would miss its first increment.
        for kind in Kind::ALL {
            metrics.ended(kind);
            metrics.durations.with_label_values(&[label(kind)]);
        }
        metrics
    }

    pub(crate) fn count(&self, kind: Kind, result: &AwaitProofResponse) {
        let label = [label(kind)];
        match result.status() {
            Status::Completed => {
                self.completed.with_label_values(&label).inc();
                self.durations.with_label_values(&label).observe(result.total_ms as f64 / 1e3);
            }
            Status::Failed => self.failed.with_label_values(&label).inc(),
            _ => {}
        }
    }

    /// How many jobs of a kind have completed, and how many have failed.
    pub(crate) fn ended(&self, kind: Kind) -> [u64; 2] {
        [&self.completed, &self.failed]
            .map(|counter| counter.with_label_values(&[label(kind)]).get())
    }

    pub(crate) fn observe(&self, event: &PhaseEvent) {
        let phase = event.phase.to_string();
        let mut names = self.phase_names.lock();
        if names.len() < MAX_PHASES {
            names.insert(phase.clone());
        }
        let phase = if names.contains(&phase) { &phase } else { "other" };
        let device = event.device.map_or("host".into(), |ordinal| ordinal.to_string());
        self.phases.with_label_values(&[phase, &device]).observe(event.duration.as_secs_f64());
    }

    /// The counters, and what `state` shows now. A name that ends in `_total` is a counter's.
    pub(crate) fn render(&self, state: &State) -> String {
        let now = Registry::new();
        let series = |name: &str, help: &str, label: &[&str], values: Vec<(String, f64)>| {
            let options = Opts::new(name, help);
            let values = values
                .iter()
                .map(|(key, value)| (&std::slice::from_ref(key)[..label.len()], *value));
            if name.ends_with("_total") {
                let counter = add(&now, CounterVec::new(options, label));
                values.for_each(|(key, value)| counter.with_label_values(key).inc_by(value));
            } else {
                let gauge = add(&now, GaugeVec::new(options, label));
                values.for_each(|(key, value)| gauge.with_label_values(key).set(value));
            }
        };
        let single =
            |name, help, value: u64| series(name, help, &[], vec![(String::new(), value as f64)]);
        let jobs = |name, help, part: fn(&Queue) -> u64| {
            single(name, help, state.queues.iter().map(part).sum())
        };
        let devices = |name, help, part: fn(&Device) -> f64| {
            let values =
                state.devices.iter().map(|device| (device.ordinal.to_string(), part(device)));
            series(name, help, &["device"], values.collect());
        };

        jobs("cuzk_proofs_completed_total", "Jobs that ended in a verified proof.", |queue| {
            queue.completed
        });
        jobs("cuzk_proofs_failed_total", "Jobs that failed.", |queue| queue.failed);
        jobs("cuzk_queue_depth", "Jobs that wait for their turn.", |queue| queue.pending.into());
        jobs("cuzk_running_jobs", "Jobs whose turn has come.", |queue| queue.running.into());
        single("cuzk_uptime_seconds", "Since the daemon started.", state.uptime_ms / 1000);
        let workers = state.devices.iter().filter(|device| device.condition == "ready").count();
        single("cuzk_gpu_workers", "Devices that can work.", workers as u64);

        single(
            "proofbay_healthy",
            "1 if it takes jobs and some device can work.",
            state.healthy.into(),
        );
        devices("proofbay_device_retired", "1 for a device that kept failing.", |device| {
            (device.condition == "retired").into()
        });
        devices("proofbay_device_restarts_total", "Workers that were replaced.", |device| {
            device.restarts as f64
        });
        devices("proofbay_device_busy_seconds_total", "Time with a call.", |device| {
            device.busy_ms as f64 / 1e3
        });
        devices("proofbay_device_held_bytes", "Device memory that the backend holds.", |device| {
            device.held_bytes as f64
        });
        let memory = state.memory.unwrap_or_default();
        single("proofbay_memory_budget_bytes", "The budget for host memory.", memory.budget_bytes);
        let uses = [
            ("keys", memory.key_bytes),
            ("witnesses", memory.witness_bytes),
            ("requests", memory.request_bytes),
        ];
        let uses = uses.map(|(name, bytes)| (name.into(), bytes as f64));
        series(
            "proofbay_memory_used_bytes",
            "What is counted against the budget.",
            &["use"],
            uses.into(),
        );

        TextEncoder.encode_to_string(&[now.gather(), self.registry.gather()].concat()).expect(VALID)
    }
}

fn add<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let metric = metric.expect(VALID);
    registry.register(Box::new(metric.clone())).expect(VALID);
    metric
}

fn label(kind: Kind) -> String {
    crate::rpc::kind_name(kind).replace('-', "_")
}
