//! The times that were measured for one setting. A stored run is this structure in JSON.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use proofbay_conformance::cases;
use proofbay_engine::Timings;
use proofbay_filecoin::CircuitId;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::setting::Setting;
use crate::stats::Summary;

/// The name of the row for witness generation and the backend call together.
pub(crate) const TOTAL: &str = "total";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Run {
    format: u32,
    pub(crate) circuit: String,
    backend: String,
    version: String,
    sha256: Option<String>,
    pub(crate) device: String,
    driver: String,
    threads: usize,
    /// The options that differ from their defaults.
    pub(crate) options: BTreeMap<String, String>,
    /// The phases in the order in which a proof runs them, followed by [`TOTAL`].
    pub(crate) phases: Vec<Phase>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Phase {
    pub(crate) name: String,
    median_ms: f64,
    spread_ms: f64,
    pub(crate) samples_ms: Vec<f64>,
}

impl Run {
    pub(crate) fn new(circuit: CircuitId, setting: &Setting, ordinal: u32) -> Result<Self> {
        let description = setting.library.description();
        let devices = setting.library.devices()?;
        let device = devices
            .get(ordinal as usize)
            .with_context(|| format!("the backend has no device {ordinal}"))?;
        Ok(Self {
            format: 1,
            circuit: circuit.to_string(),
            backend: description.name.to_string(),
            version: description.version.to_string(),
            sha256: setting.library.sha256().map(String::from),
            device: device.name.to_string(),
            driver: device.driver.to_string(),
            threads: rayon::current_num_threads(),
            options: setting.changes(),
            phases: Vec::new(),
        })
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        let read = || {
            let bytes = std::fs::read(path)?;
            let stored: Value = serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0)?;
            let run = match stored.get("list_version") {
                Some(_) => Self::of_report(&stored)?,
                None => Self::deserialize(&stored)?,
            };
            ensure!(
                run.format == 1,
                "its format is {}, which needs a later proofbay-bench",
                run.format
            );
            ensure!(run.summary(TOTAL).is_some(), "it has no times");
            Ok(run)
        };
        read().with_context(|| {
            format!("{path:?} is not a run that `proofbay-bench run --out` stored, or a conformance report with times")
        })
    }

    fn of_report(report: &Value) -> Result<Self> {
        ensure!(report["passed"] == true, "its backend has not passed");
        let timings = report.get("timings").context("make one with list 2 or later")?;
        let cases::Timings { circuit, threads, phases } = Deserialize::deserialize(timings)?;
        let phase = |cases::PhaseTimes { name, samples_ms }| {
            let Summary { median, spread } = Summary::of(&samples_ms);
            Phase { name, median_ms: median, spread_ms: spread, samples_ms }
        };
        let text = |part: &str, name: &str| String::deserialize(&report[part][name]);
        Ok(Self {
            format: u32::deserialize(&report["format"])?,
            circuit,
            backend: text("library", "name")?,
            version: text("library", "version")?,
            sha256: text("library", "sha256").ok(),
            device: text("device", "name")?,
            driver: text("device", "driver")?,
            threads,
            options: Deserialize::deserialize(&report["options"])?,
            phases: phases.into_iter().map(phase).collect(),
        })
    }

    /// Adds the times of one proof. `total` is the time of the witness and the call, with any overlap counted once.
    pub(crate) fn add(&mut self, timings: &Timings, total: Duration) {
        let Timings { synthesis, backend, phases, .. } = timings;
        let unnamed = backend.saturating_sub(phases.iter().map(|(_, time)| *time).sum());
        let backend_phases = phases.iter().map(|(name, time)| match name.as_str() {
            "witness" | "other" | TOTAL => (format!("backend_{name}"), *time),
            name => (name.replace(char::is_control, " "), *time),
        });
        let rest = [("other".into(), unnamed), (TOTAL.into(), total)];
        for (name, time) in
            [("witness".into(), *synthesis)].into_iter().chain(backend_phases).chain(rest)
        {
            let index = self
                .phases
                .iter()
                .position(|phase| phase.name == name)
                .unwrap_or(self.phases.len());
            if index == self.phases.len() {
                self.phases.push(Phase {
                    name,
                    median_ms: 0.0,
                    spread_ms: 0.0,
                    samples_ms: Vec::new(),
                });
            }
            let phase = &mut self.phases[index];
            phase.samples_ms.push(time.as_micros() as f64 / 1e3);
            Summary { median: phase.median_ms, spread: phase.spread_ms } =
                Summary::of(&phase.samples_ms);
        }
    }

    pub(crate) fn summary(&self, phase: &str) -> Option<Summary> {
        let phase =
            self.phases.iter().find(|known| known.name == phase && !known.samples_ms.is_empty())?;
        Some(Summary::of(&phase.samples_ms))
    }

    pub(crate) fn total(&self) -> Summary {
        self.summary(TOTAL).unwrap_or_default()
    }

    /// The phase that has grown most since `before`, and by how many milliseconds.
    pub(crate) fn largest_increase_over(&self, before: &Self) -> (&str, f64) {
        let median = |run: &Self, name| run.summary(name).unwrap_or_default().median;
        let names =
            self.phases.iter().map(|phase| phase.name.as_str()).filter(|&name| name != TOTAL);
        let growth = names.map(|name| (name, median(self, name) - median(before, name)));
        growth.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((TOTAL, 0.0))
    }

    /// The backend and its options as `BACKEND[:KEY=VALUE]...`, the syntax of `compare`.
    pub(crate) fn label(&self) -> String {
        let label = self
            .options
            .iter()
            .fold(self.backend.clone(), |label, (name, value)| format!("{label}:{name}={value}"));
        label.replace(char::is_control, " ")
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let repeats = self.phases.last().map_or(0, |phase| phase.samples_ms.len());
        writeln!(
            f,
            "{}: a partition of {} on {}, {repeats} verified proofs",
            self.label(),
            self.circuit,
            self.device
        )?;
        write!(f, "{:<16}{:>12}{:>10}", "phase", "median ms", "spread")?;
        self.phases.iter().try_for_each(|phase| {
            write!(f, "\n{:<16}{:>12.1}{:>10.1}", phase.name, phase.median_ms, phase.spread_ms)
        })
    }
}
