//! `proofbay-bench compare`

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::harness::{Harness, HarnessArgs};
use crate::run::{Run, TOTAL};
use crate::setting::Setting;
use crate::stats::{Summary, Threshold};
use crate::{DEFAULT_CIRCUIT, Report};

pub(crate) fn run(
    harness_args: &HarnessArgs,
    sides: [&str; 2],
    circuit: Option<String>,
    threshold: Threshold,
) -> Result<Report> {
    let stored = |side: &str| {
        side.to_lowercase().ends_with(".json").then(|| Run::read(Path::new(side))).transpose()
    };
    let stored = [stored(sides[0])?, stored(sides[1])?];
    let circuit = circuit.or_else(|| Some(stored.iter().flatten().next()?.circuit.clone()));
    let mut harness = match stored.iter().any(Option::is_none) {
        true => Some(Harness::new(harness_args, circuit.as_deref().unwrap_or(DEFAULT_CIRCUIT))?),
        false => None,
    };
    let circuits = stored.iter().flatten().map(|run| run.circuit.clone());
    let circuits: Vec<_> =
        circuits.chain(harness.as_ref().map(|harness| harness.circuit.to_string())).collect();
    ensure!(
        circuits.iter().all(|other| *other == circuits[0]),
        "the runs are of different circuits: {circuits:?}"
    );

    // Both settings are parsed first, so that an error in the second wastes no measurement.
    let settings = sides
        .iter()
        .zip(&stored)
        .map(|(side, run)| run.is_none().then(|| Setting::parse(side)).transpose());
    let settings = settings.collect::<Result<Vec<_>>>()?;
    let mut runs = Vec::new();
    for (stored, setting) in stored.into_iter().zip(settings) {
        runs.extend(
            stored.or(harness
                .as_mut()
                .zip(setting)
                .map(|(harness, setting)| harness.measure(&setting))
                .transpose()?),
        );
    }
    Ok(report(runs, threshold))
}

fn report(runs: Vec<Run>, threshold: Threshold) -> Report {
    let before = &runs[0];
    let after = &runs[1];
    let mut names: Vec<&str> = Vec::new();
    for phase in before.phases.iter().chain(&after.phases).filter(|phase| phase.name != TOTAL) {
        names.extend((!names.contains(&&*phase.name)).then_some(&*phase.name));
    }
    let mut lines = vec![
        format!(
            "a partition of {}\nbefore: {} on {}\nafter:  {} on {}",
            before.circuit,
            before.label(),
            before.device,
            after.label(),
            after.device
        ),
        format!("{:<16}{:>20}{:>20}{:>10}", "phase", "before, ms", "after, ms", "change"),
    ];
    let mut rows = Vec::new();
    let mut regressions = Vec::new();
    for name in names.into_iter().chain([TOTAL]) {
        let pair = [before, after].map(|run| run.summary(name));
        let (change, verdict) = match pair {
            [Some(old), Some(new)] => (
                format!("{:+.1}%", 100.0 * (new.median - old.median) / old.median.max(0.001)),
                match (threshold.is_slower(old, new), threshold.is_slower(new, old)) {
                    (true, _) => "slower",
                    (_, true) => "faster",
                    _ => "",
                },
            ),
            _ => (String::new(), ""),
        };
        // Time may move between phases, so a slower phase is a regression only if it grew by more than 1%
        // of the total, and the total grew too.
        let [old, new] = pair.map(|summary| summary.unwrap_or_default().median);
        let slows_total = new - old > before.total().median / 100.0
            && after.total().median > before.total().median;
        if verdict == "slower" && (name == TOTAL || slows_total) {
            regressions.push(name);
        }
        let cell = |summary: Option<Summary>| {
            summary.map_or("-".into(), |time| format!("{:.1} ± {:.1}", time.median, time.spread))
        };
        lines.push(
            format!("{name:<16}{:>20}{:>20}{change:>10}  {verdict}", cell(pair[0]), cell(pair[1]))
                .trim_end()
                .into(),
        );
        rows.push(json!({"name": name, "before_ms": pair[0].map(|_| old), "after_ms": pair[1].map(|_| new), "verdict": verdict}));
    }
    lines.push(match (regressions.is_empty(), after.largest_increase_over(before)) {
        (true, _) => "No regression beyond the noise.".into(),
        (false, (phase, growth)) => {
            format!("Regression: most of it is in {phase}, which takes {growth:.1} ms more.")
        }
    });
    let json = json!({"format": 1, "before": before, "after": after, "phases": rows, "regressions": regressions});
    Report { text: lines.join("\n"), json, has_regression: !regressions.is_empty(), runs }
}
