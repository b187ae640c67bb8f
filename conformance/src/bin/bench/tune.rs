//! `proofbay-bench tune`: one pass over the switches, keeping each value that is clearly faster.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use proofbay_conformance::outputs;
use serde_json::json;

use crate::Report;
use crate::harness::Harness;
use crate::setting::{Setting, Switch, is_host_switch};
use crate::stats::Threshold;

pub(crate) fn run(
    harness: &mut Harness,
    start: Setting,
    wanted: &[String],
    threshold: Threshold,
) -> Result<Report> {
    let path = start.library.tuning_path(harness.args.device);
    let path = path
        .context("there is no such device, or no folder for tuning files; set PROOFBAY_TUNING")?;
    let unwritable = || format!("cannot write {path:?}");
    path.parent().map_or(Ok(()), std::fs::create_dir_all).with_context(unwritable)?;
    let file = outputs::create(&path, outputs::TUNING)?;

    // An option given with `--option` is the operator's choice, so it is neither varied nor stored.
    let mut switches = start.switches(wanted)?;
    switches
        .retain(|switch| !is_host_switch(&switch.name) && !start.given.contains_key(&switch.name));
    for name in wanted {
        ensure!(
            switches.iter().any(|switch| switch.name.eq_ignore_ascii_case(name)),
            "the switch {name:?} cannot be tuned, since it is the host's or is fixed by --option; leave it out"
        );
    }
    ensure!(
        !switches.is_empty(),
        "nothing can be tuned: the backend has no switch that --option leaves free"
    );
    let mut best = start.clone();
    let mut runs = vec![harness.measure(&start)?];
    let mut fastest = 0;
    for switch in &switches {
        for value in &switch.off {
            let trial = best.with(&switch.name, value);
            match harness.measure(&trial) {
                Ok(run) => {
                    if threshold.is_slower(run.total(), runs[fastest].total()) {
                        best = trial;
                        fastest = runs.len();
                    }
                    runs.push(run);
                }
                Err(error) => {
                    let _ =
                        writeln!(io::stderr(), "passing over {}={value}: {error:#}", switch.name);
                }
            }
        }
    }

    ensure!(runs.len() > 1, "no other value gave a time, so nothing was compared or stored");

    // Values that an earlier `tune` stored for other switches are kept.
    let mut options = start.library.tuning(harness.args.device);
    for Switch { name, .. } in &switches {
        options.remove(name);
        options.extend(best.changes().remove_entry(name));
    }
    let [first, last] = [0, fastest].map(|index| runs[index].total().median);
    let stored = json!({
        "format": 1, "options": options, "device": runs[0].device, "circuit": runs[0].circuit,
        "default_ms": first, "tuned_ms": last,
    });
    file.finish(format!("{stored:#}\n").as_bytes()).with_context(unwritable)?;

    let mut lines: Vec<_> = runs
        .iter()
        .map(|run| format!("{:<44}{:>12.1} ms", run.label(), run.total().median))
        .collect();
    lines.push(match fastest {
        0 => format!("The defaults are best, within the noise. Stored in {}.", path.display()),
        _ => format!(
            "{} saves {:.1}%. Stored in {}.",
            runs[fastest].label(),
            100.0 * (first - last) / first,
            path.display()
        ),
    });
    let json = json!({"format": 1, "path": path.to_string_lossy(), "tuning": stored, "runs": runs});
    Ok(Report { text: lines.join("\n"), json, runs, has_regression: false })
}
