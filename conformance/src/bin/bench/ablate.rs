//! `proofbay-bench ablate`
//!
//! One switch can mask another's effect, so each is measured twice: off while all others are on, and on
//! while all others are off. A switch is reported if turning it on makes proving slower in either
//! comparison.

use anyhow::Result;
use serde_json::json;

use crate::Report;
use crate::harness::Harness;
use crate::run::Run;
use crate::setting::{Setting, Switch};
use crate::stats::Threshold;

/// One comparison: two settings that differ only in the value of one switch.
struct Comparison {
    /// Describes the setting that is neither all on nor all off.
    name: String,
    without: Setting,
    with: Setting,
    is_named_after_on: bool,
}

pub(crate) fn run(
    harness: &mut Harness,
    all: &Setting,
    wanted: &[String],
    threshold: Threshold,
) -> Result<Report> {
    let switches = all.switches(wanted)?;
    let mut runs = Vec::<Run>::new();
    let furthest = |switch: &Switch| switch.off.last().cloned().unwrap_or_default();
    let none = switches
        .iter()
        .fold(all.clone(), |setting, switch| setting.with(&switch.name, &furthest(switch)));
    let mut measure_cached = |harness: &mut Harness, setting: &Setting| match runs
        .iter()
        .find(|run| run.options == setting.changes())
    {
        Some(known) => anyhow::Ok(known.clone()),
        None => Ok(runs.push_mut(harness.measure(setting)?).clone()),
    };
    let all_on = measure_cached(harness, all)?;
    let all_off = measure_cached(harness, &none)?;

    let mut lines = vec![
        format!("{}: a partition of {} on {}", all_on.label(), all_on.circuit, all_on.device),
        format!("all on {:.1} ms, all off {:.1} ms", all_on.total().median, all_off.total().median),
        format!("{:<44}{:>12}{:>12}  {}", "", "total, ms", "gain of on", "mostly in"),
    ];
    let mut rows = Vec::new();
    let mut slow_switches = Vec::new();
    for switch @ Switch { name, on, .. } in &switches {
        let mut worst: Option<(String, f64)> = None;
        for trial in trials(switch, all, &none) {
            let mut without = measure_cached(harness, &trial.without)?;
            let mut with = measure_cached(harness, &trial.with)?;
            // Timings drift more between runs than within one, so a slowdown is measured again.
            if threshold.is_slower(without.total(), with.total()) {
                with = harness.measure(&trial.with)?;
                without = harness.measure(&trial.without)?;
            }
            let off_time = without.total();
            let on_time = with.total();
            let gain = off_time.median - on_time.median;
            let is_slower = threshold.is_slower(off_time, on_time);
            let is_significant = is_slower || threshold.is_slower(on_time, off_time);
            let (phase, _) = if gain < 0.0 {
                with.largest_increase_over(&without)
            } else {
                without.largest_increase_over(&with)
            };
            let total = if trial.is_named_after_on { on_time } else { off_time }.median;
            lines.push(format!(
                "{:<44}{total:>12.1}{gain:>+12.1}  {}",
                trial.name,
                if is_significant { phase } else { "(noise)" }
            ));
            rows.push(json!({"switch": name, "trial": trial.name, "total_ms": total, "gain_ms": gain, "phase": phase, "beyond_noise": is_significant}));
            if is_slower && worst.as_ref().is_none_or(|(_, cost)| -gain > *cost) {
                worst = Some((phase.into(), -gain));
            }
        }
        slow_switches.extend(worst.map(|(phase, cost)| (name, on, phase, cost)));
    }

    slow_switches.sort_by(|a, b| b.3.total_cmp(&a.3));
    lines.extend(slow_switches.iter().map(|(name, on, phase, cost)| {
        format!("Guilty: {name}={on} costs {cost:.1} ms, mostly in {phase}.")
    }));
    lines.extend(slow_switches.is_empty().then(|| "No switch makes it slower.".into()));
    let slow_switches_json = slow_switches.iter().map(|(name, on, phase, cost)| json!({"switch": name, "value": on, "phase": phase, "cost_ms": cost}));
    let json = json!({"format": 1, "trials": rows, "guilty": slow_switches_json.collect::<Vec<_>>(), "runs": runs});
    Ok(Report { text: lines.join("\n"), json, runs, has_regression: !slow_switches.is_empty() })
}

fn trials(Switch { name, on, off }: &Switch, all: &Setting, none: &Setting) -> Vec<Comparison> {
    let off_alone = |off: &String| Comparison {
        name: format!("{name}={off}, the rest on"),
        without: all.with(name, off),
        with: all.clone(),
        is_named_after_on: false,
    };
    let on_alone = Comparison {
        name: format!("{name}={on}, the rest off"),
        without: none.clone(),
        with: none.with(name, on),
        is_named_after_on: true,
    };
    off.iter().map(off_alone).chain([on_alone]).collect()
}
