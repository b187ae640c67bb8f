//! `proofbay plan`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use proofbay_daemon::Flags;
use proofbay_daemon::plan::{CircuitPlan, Machine, Plan, PlanConfig, plan};
use proofbay_filecoin::{CircuitId, Kind};
use serde_json::{Value, json};

use crate::files::print_line;

const MAX_RUN_BYTES: usize = 16 << 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The circuits to plan for [default: one for each kind that the config serves]
    #[arg(value_name = "CIRCUIT")]
    circuits: Vec<CircuitId>,
    /// The config [default: as for serve]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A backend's name or path, in place of the config's
    #[arg(long)]
    backend: Option<String>,
    /// Plan for a card with this much memory, as in 10GiB, instead of this machine's cards. Repeat it for
    /// several
    #[arg(long = "card", value_name = "SIZE", value_parser = size)]
    cards: Vec<u64>,
    /// Plan for a host with this much memory, instead of this machine's
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<u64>,
    /// Plan for prepared keys, even if the key folder has none
    #[arg(long)]
    prepared: bool,
    /// A file from `proofbay-bench run --out`, to estimate sectors a day. Repeat it for several
    #[arg(long = "bench", value_name = "FILE")]
    runs: Vec<PathBuf>,
    /// Report in JSON: a line for each circuit, and one for the machine
    #[arg(long)]
    json: bool,
}

/// Parses a size. GB and TB are read as GiB and TiB, because a card or a machine that is sold as having 10 GB
/// has 10 GiB.
fn size(text: &str) -> Result<u64, String> {
    let binary = text.trim().to_lowercase().replace("gb", "gib").replace("tb", "tib");
    let size = binary.parse::<ByteSize>().ok().filter(|size| (1 << 20..1 << 50).contains(&size.0));
    size.map(|size| size.0).ok_or_else(|| "give a size with its unit, as in 24GiB".into())
}

/// # Safety
///
/// No other thread may have started, because reading the config sets an environment variable.
pub(crate) unsafe fn run(args: Args) -> Result<()> {
    let runs: Vec<_> = args.runs.iter().map(|path| read_run(path)).collect::<Result<_>>()?;
    let Args { circuits, config, backend, cards, memory, prepared, .. } = args;
    let machine = Machine { cards, memory, is_prepared: prepared, circuits };
    let flags = Flags { config, backend, ..Flags::default() };
    // SAFETY: the caller has no other thread, and nothing above starts one.
    let config = unsafe { PlanConfig::read(flags, &machine) }?;
    let plan =
        crate::progress::with_spinner("compiling the circuits".into(), || plan(config, &machine))?;
    for (circuit, _) in &runs {
        let is_planned = plan.circuits.iter().any(|planned| planned.circuit == *circuit);
        ensure!(is_planned, "a run is of {circuit}, which the plan lacks; name that circuit too");
    }

    let per_day = |planned: &CircuitPlan| {
        let (circuit, seconds) = runs.iter().rfind(|(circuit, _)| *circuit == planned.circuit)?;
        let rate =
            86_400.0 * planned.devices.len() as f64 / (seconds * circuit.partitions() as f64);
        planned.problem.is_none().then_some(rate as u64)
    };
    if args.json {
        print_json(&plan, per_day)
    } else {
        print_text(&plan, per_day)
    }
    let problems = plan.circuits.iter().filter(|planned| planned.problem.is_some()).count();
    ensure!(problems == 0, "this machine cannot prove {problems} of these");
    Ok(())
}

/// Reads a stored benchmark run. Returns its circuit, and the seconds that one partition takes in a full
/// queue.
fn read_run(path: &Path) -> Result<(CircuitId, f64)> {
    let read = || {
        let run: Value =
            serde_json::from_str(&proofbay_client::files::read_text(path, MAX_RUN_BYTES)?)?;
        ensure!(run["format"] == 1, "its format is not 1");
        let (mut host, mut device) = (0.0, 0.0);
        for phase in run["phases"].as_array().into_iter().flatten() {
            let time = phase["median_ms"].as_f64().unwrap_or_default();
            match phase["name"].as_str() {
                Some("witness") => host += time,
                Some("total" | "await_witness") => {}
                _ => device += time,
            }
        }
        // In a queue, witnesses are made while the device works, so the slower of the two stages sets the
        // pace.
        let time = f64::max(host, device);
        ensure!(time > 0.0, "it has no times");
        Ok((run["circuit"].as_str().context("it names no circuit")?.parse()?, time / 1e3))
    };
    read().with_context(|| format!("{path:?} is not a run that `proofbay-bench run --out` stored"))
}

fn print_json(plan: &Plan, per_day: impl Fn(&CircuitPlan) -> Option<u64>) {
    for planned in &plan.circuits {
        let mut line = json!(planned);
        line["format"] = 1.into();
        line["circuit"] = planned.circuit.to_string().into();
        line["proofs_per_day"] = per_day(planned).into();
        print_line(line);
    }
    let Plan { backend, cards, budget, budget_for_all, .. } = plan;
    print_line(
        json!({"format": 1, "backend": backend, "card_bytes": cards, "budget_bytes": budget, "budget_for_all_bytes": budget_for_all}),
    );
}

fn print_text(plan: &Plan, per_day: impl Fn(&CircuitPlan) -> Option<u64>) {
    let size = |bytes| if bytes == 0 { "-".into() } else { ByteSize(bytes).to_string() };
    let row = |circuit: &str, key: &str, cells: [String; 6]| {
        print_line(
            cells
                .iter()
                .fold(format!("{circuit:<13}{key:<9}"), |row, cell| format!("{row}{cell:>12}")),
        );
    };
    let cards: Vec<_> =
        plan.cards.iter().filter(|&&bytes| bytes > 0).map(|&bytes| size(bytes)).collect();
    let cards =
        if cards.is_empty() { "no card".into() } else { format!("cards of {}", cards.join(", ")) };
    print_line(format_args!(
        "The {} backend, {cards}, and a memory budget of {}.\n",
        plan.backend,
        size(plan.budget)
    ));
    row(
        "circuit",
        "key",
        ["least card", "full card", "streams", "memory", "locked", "disk"].map(String::from),
    );
    for it in &plan.circuits {
        let sizes = [
            it.least_card_bytes,
            it.full_card_bytes,
            it.streamed_bytes,
            it.memory_bytes,
            it.locked_bytes,
            it.disk_bytes,
        ];
        row(
            &it.circuit.to_string(),
            if it.prepared { "prepared" } else { "plain" },
            sizes.map(size),
        );
    }

    let disk = size(plan.circuits.iter().map(|planned| planned.disk_bytes).sum());
    let turns = if plan.takes_turns {
        " In this one they take turns, and each turn reads a key again."
    } else {
        ""
    };
    print_line(format_args!(
        "\nThe keys take {disk} of disk, and all stay loaded in a budget of {}.{turns}",
        size(plan.budget_for_all)
    ));
    for planned in &plan.circuits {
        let unit = if matches!(planned.circuit.kind, Kind::PoRep | Kind::Snap) {
            "sectors"
        } else {
            "proofs"
        };
        let rate = per_day(planned).map(|rate| {
            format!("{}: {rate} {unit} a day, with nothing else to prove.", planned.circuit)
        });
        rate.into_iter()
            .chain(planned.problem.iter().map(|problem| format!("Problem: {problem}.")))
            .for_each(print_line);
    }
}
