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

/// A switch's two values, with everything else the same.
struct Trial {
    /// Names the side that is neither all on nor all off.
    name: String,
    without: Setting,
    with: Setting,
    names_with: bool,
}

pub(crate) fn run(
    bench: &mut Workbench,
    all: &Setting,
    wanted: &[String],
    threshold: Threshold,
) -> Result<Findings> {
    let (switches, mut runs) = (all.switches(wanted)?, Vec::<Run>::new());
    let furthest = |switch: &Switch| switch.off.last().cloned().unwrap_or_default();
    let none = switches
        .iter()
        .fold(all.clone(), |setting, switch| setting.with(&switch.name, &furthest(switch)));
    let mut once = |bench: &mut Workbench, setting: &Setting| match runs
        .iter()
        .find(|run| run.options == setting.changes())
    {
        Some(known) => anyhow::Ok(known.clone()),
        None => Ok(runs.push_mut(bench.measure(setting)?).clone()),
    };
    let (all_on, all_off) = (once(bench, all)?, once(bench, &none)?);

    let mut lines = vec![
        format!("{}: a partition of {} on {}", all_on.label(), all_on.circuit, all_on.device),
        format!("all on {:.1} ms, all off {:.1} ms", all_on.total().median, all_off.total().median),
        format!("{:<44}{:>12}{:>12}  {}", "", "total, ms", "gain of on", "mostly in"),
    ];
    let (mut rows, mut guilty) = (Vec::new(), Vec::new());
    for switch @ Switch { name, on, .. } in &switches {
        let mut worst: Option<(String, f64)> = None;
        for trial in trials(switch, all, &none) {
            let (mut without, mut with) = (once(bench, &trial.without)?, once(bench, &trial.with)?);
            // A machine drifts more between runs than within one, so a charge is tried again.
            if threshold.is_slower(without.total(), with.total()) {
                (with, without) = (bench.measure(&trial.with)?, bench.measure(&trial.without)?);
            }
            let [off_time, on_time] = [without.total(), with.total()];
            let (gain, harms) =
                (off_time.median - on_time.median, threshold.is_slower(off_time, on_time));
            let counts = harms || threshold.is_slower(on_time, off_time);
            let (phase, _) = if gain < 0.0 {
                with.most_grown_since(&without)
            } else {
                without.most_grown_since(&with)
            };
            let total = if trial.names_with { on_time } else { off_time }.median;
            lines.push(format!(
                "{:<44}{total:>12.1}{gain:>+12.1}  {}",
                trial.name,
                if counts { phase } else { "(noise)" }
            ));
            rows.push(json!({"switch": name, "trial": trial.name, "total_ms": total, "gain_ms": gain, "phase": phase, "beyond_noise": counts}));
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

fn trials(Switch { name, on, off }: &Switch, all: &Setting, none: &Setting) -> Vec<Trial> {
    let off_alone = |off: &String| Trial {
        name: format!("{name}={off}, the rest on"),
        without: all.with(name, off),
        with: all.clone(),
        names_with: false,
    };
    let on_alone = Trial {
        name: format!("{name}={on}, the rest off"),
        without: none.clone(),
        with: none.with(name, on),
        names_with: true,
    };
    off.iter().map(off_alone).chain([on_alone]).collect()
}
