//! The metrics that are read from the daemon's state at each scrape.

use prometheus::{CounterVec, GaugeVec, Opts, Registry};

use super::add;
use proofbay_client::proto::control::{Device, Queue, Readiness, State};

struct Series(Registry);

impl Series {
    /// Adds one metric. Each row holds the labels' values and the sample. The metric is a counter if its name
    /// ends in `_total`, and otherwise a gauge.
    fn add<const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        rows: impl IntoIterator<Item = ([String; N], f64)>,
    ) {
        let options = Opts::new(name, help);
        if name.ends_with("_total") {
            let counter = add(&self.0, CounterVec::new(options, &labels));
            rows.into_iter().for_each(|(key, value)| counter.with_label_values(&key).inc_by(value));
        } else {
            let gauge = add(&self.0, GaugeVec::new(options, &labels));
            rows.into_iter().for_each(|(key, value)| gauge.with_label_values(&key).set(value));
        }
    }
}

#[rustfmt::skip]
pub(super) fn of(state: &State) -> Registry {
    let series = Series(Registry::new());
    let kind_label = |name: &str| [name.replace('-', "_")];
    let single = |name, help, value: u64| series.add(name, help, [], [([], value as f64)]);
    let all_jobs = |name, help, part: fn(&Queue) -> u64| single(name, help, state.queues.iter().map(part).sum());
    let queues = |name, help, part: fn(&Queue) -> f64| {
        series.add(name, help, ["proof_kind"], state.queues.iter().map(|queue| (kind_label(&queue.kind), part(queue))));
    };
    let kinds = |name, help, part: fn(&Readiness) -> bool| {
        series.add(name, help, ["proof_kind"], state.kinds.iter().map(|kind| (kind_label(&kind.kind), part(kind).into())));
    };
    let devices = |name, help, part: fn(&Device) -> f64| {
        series.add(name, help, ["device"], state.devices.iter().map(|device| ([device.ordinal.to_string()], part(device))));
    };

    let workers = state.devices.iter().filter(|device| device.condition == "ready").count();
    all_jobs("cuzk_proofs_completed_total", "Jobs that ended in a verified proof.", |queue| queue.completed);
    all_jobs("cuzk_proofs_failed_total", "Jobs that failed.", |queue| queue.failed);
    all_jobs("cuzk_queue_depth", "Jobs that wait for their turn.", |queue| queue.pending.into());
    all_jobs("cuzk_running_jobs", "Jobs whose turn has come.", |queue| queue.running.into());
    single("cuzk_uptime_seconds", "Since the daemon started.", state.uptime_ms / 1000);
    single("cuzk_gpu_workers", "Devices that can work.", workers as u64);

    single("proofbay_log_lines_dropped_total", "Lines of the log that standard error did not take.", crate::observe::logging::dropped_lines());
    single("proofbay_healthy", "1 if it is not stopping and some device can work.", state.healthy.into());
    single("proofbay_draining", "1 while it takes only PoSts, until proofbay resume.", state.draining.into());
    kinds("proofbay_ready", "1 if that kind can be proved now.", |kind| kind.ready);
    kinds("proofbay_untried", "1 if nothing has been proved yet under that kind's key.", |kind| kind.untried);
    kinds("proofbay_served", "1 if this daemon is for that kind.", |kind| kind.served);
    queues("proofbay_jobs_pending", "Jobs that wait for their turn.", |queue| queue.pending.into());
    queues("proofbay_calls_held", "Calls that are arriving, or wait for room, a resume or the next daemon.", |queue| queue.held.into());
    queues("proofbay_jobs_running", "Jobs whose turn has come.", |queue| queue.running.into());
    queues("proofbay_oldest_job_age_seconds", "Of the jobs that have not ended.", |queue| queue.oldest_ms as f64 / 1e3);

    let backend = state.backend.clone().unwrap_or_default();
    let is_standby_down = !["", "ready"].contains(&&*state.standby);
    series.add("proofbay_build_info", "The daemon's version.", ["version"], [([state.version.clone()], 1.0)]);
    series.add("proofbay_backend_info", "The backend that serves.", ["name", "version", "sha256"], [([backend.name, backend.version, backend.sha256], 1.0)]);
    single("proofbay_backend_fallback", "1 while the last good copy serves, since the backend could not start.", (!backend.fallback_reason.is_empty()).into());
    single("proofbay_last_reload_succeeded", "0 while the config's file has been refused.", state.refused_reload.is_empty().into());
    single("proofbay_canary_partitions", "The partitions that a new backend still has to prove.", backend.canary.into());
    single("proofbay_standby_down", "1 while the CPU worker for late WinningPoSts is wanted and cannot work.", is_standby_down.into());
    devices("proofbay_device_retired", "1 for a device that kept failing.", |device| (device.condition == "retired").into());
    devices("proofbay_device_restarts_total", "Workers that were replaced.", |device| device.restarts as f64);
    devices("proofbay_device_busy_seconds_total", "Time with a call.", |device| device.busy_ms as f64 / 1e3);
    devices("proofbay_device_held_bytes", "Device memory that the backend holds.", |device| device.held_bytes as f64);

    let memory = state.memory.unwrap_or_default();
    let uses = [("keys", memory.key_bytes), ("witnesses", memory.witness_bytes), ("requests", memory.request_bytes)];
    let keys = state.keys.iter().map(|key| ([key.circuit.clone(), key.place.clone()], key.bytes as f64));
    single("proofbay_memory_budget_bytes", "The budget for host memory.", memory.budget_bytes);
    series.add("proofbay_memory_used_bytes", "What is counted against the budget.", ["use"], uses.map(|(name, bytes)| ([name.into()], bytes as f64)));
    series.add("proofbay_key_bytes", "Each key in memory, and whether it is being read, on the host or on a device.", ["circuit", "place"], keys);
    series.0
}
