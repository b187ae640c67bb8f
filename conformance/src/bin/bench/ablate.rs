//! `proofbay-bench ablate`
//!
//! Switches can hide one another, so each is tried from both ends: off while all others are on, and
//! on while all others are off. It is guilty if either end is slower with it on.

use anyhow::Result;
use serde_json::json;

use crate::Findings;
use crate::run::Run;
use crate::setting::{Setting, Switch};
use crate::stats::Threshold;
use crate::workbench::Workbench;

pub(crate) fn run(
    bench: &mut Workbench,
    setting: &Setting,
    wanted: &[String],
    threshold: Threshold,
) -> Result<Findings> {
    let (switches, mut runs) = (setting.switches(wanted)?, Vec::<Run>::new());
    let mut measure =
        |setting: &Setting| match runs.iter().find(|run| run.options == setting.changes()) {
            Some(known) => anyhow::Ok(known.clone()),
            None => Ok(runs.push_mut(bench.measure(setting)?).clone()),
        };
    let furthest = |switch: &Switch| switch.off.last().cloned().unwrap_or_default();
    let none = switches
        .iter()
        .fold(setting.clone(), |setting, switch| setting.with(&switch.name, &furthest(switch)));
    let (all_on, all_off) = (measure(setting)?, measure(&none)?);

    let mut lines = vec![
        format!("{}: a partition of {} on {}", all_on.label(), all_on.circuit, all_on.device),
        format!("all on {:.1} ms, all off {:.1} ms", all_on.total().median, all_off.total().median),
        format!("{:<44}{:>12}{:>12}  {}", "", "total, ms", "gain of on", "mostly in"),
    ];
    let (mut rows, mut guilty) = (Vec::new(), Vec::new());
    for switch @ Switch { name, on, .. } in &switches {
        let mut trials = Vec::new();
        for off in &switch.off {
            let run = measure(&setting.with(name, off))?;
            trials.push((format!("{name}={off}, the rest on"), run.total(), run, all_on.clone()));
        }
        let run = measure(&none.with(name, on))?;
        trials.push((format!("{name}={on}, the rest off"), run.total(), all_off.clone(), run));

        let mut worst: Option<(String, f64)> = None;
        for (trial, total, without, with) in &trials {
            let gain = without.total().median - with.total().median;
            let (harms, helps) = (
                threshold.is_slower(without.total(), with.total()),
                threshold.is_slower(with.total(), without.total()),
            );
            let phase = if gain < 0.0 {
                with.most_grown_since(without)
            } else {
                without.most_grown_since(with)
            }
            .0;
            let shown = if harms || helps { phase } else { "(noise)" };
            lines.push(format!("{trial:<44}{:>12.1}{gain:>+12.1}  {shown}", total.median));
            rows.push(json!({"switch": name, "trial": trial, "total_ms": total.median, "gain_ms": gain, "phase": phase, "beyond_noise": harms || helps}));
            if harms && worst.as_ref().is_none_or(|(_, cost)| -gain > *cost) {
                worst = Some((phase.into(), -gain));
            }
        }
        guilty.extend(worst.map(|(phase, cost)| (name, on, phase, cost)));
    }

    guilty.sort_by(|a, b| b.3.total_cmp(&a.3));
    lines.extend(guilty.iter().map(|(name, on, phase, cost)| {
        format!("Guilty: {name}={on} costs {cost:.1} ms, mostly in {phase}.")
    }));
    lines.extend(guilty.is_empty().then(|| "No switch makes it slower.".into()));
    let named = guilty.iter().map(|(name, on, phase, cost)| json!({"switch": name, "value": on, "phase": phase, "cost_ms": cost}));
    let json =
        json!({"format": 1, "trials": rows, "guilty": named.collect::<Vec<_>>(), "runs": runs});
    Ok(Findings { text: lines.join("\n"), json, runs, is_alarming: !guilty.is_empty() })
}
