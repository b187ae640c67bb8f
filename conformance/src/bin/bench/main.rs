//! `proofbay-bench`: times backends phase by phase, on proofs that verified.

// `println!` and `eprintln!` panic when the output is closed or full.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod ablate;
mod circom;
mod compare;
mod figure;
mod harness;
mod hold_card;
mod html;
mod kernel;
mod run;
mod setting;
mod stats;
mod tune;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use proofbay_conformance::outputs;
use serde_json::Value;

use crate::figure::Figure;
use crate::harness::{Harness, HarnessArgs};
use crate::run::Run;
use crate::setting::Setting;
use crate::stats::Threshold;

/// Times proofbay backends. The exit status is 3 after finding a regression, or a switch that makes
/// proving slower.
#[derive(Parser)]
#[command(name = "proofbay-bench", version)]
struct Args {
    #[command(subcommand)]
    task: Task,
    #[command(flatten)]
    harness_args: HarnessArgs,
    /// Report in JSON
    #[arg(long, global = true)]
    json: bool,
    /// Write the JSON report to this file. A report stored by `run` can later be given to `compare`
    #[arg(long, global = true, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Write the report as a self-contained HTML page with plots
    #[arg(long, global = true, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Treat a change of less than this percentage as noise, however steady the runs are
    #[arg(long, global = true, value_name = "PERCENT", default_value_t = Threshold(3.0))]
    threshold: Threshold,
}

#[derive(clap::Subcommand)]
enum Task {
    #[command(flatten)]
    Measure(Command),
    /// Compute one figure for the scripts that measure a daemon.
    #[command(subcommand, hide = true)]
    Figure(Figure),
    /// Occupy a card's memory until this process is killed, so that other programs see a smaller card.
    HoldCard {
        /// How much memory to leave free, as in 9GiB
        free: bytesize::ByteSize,
    },
}

#[derive(clap::Subcommand)]
enum Command {
    /// Time one partition of a circuit: the median and the spread of each phase.
    Run(TargetArgs),
    /// Compare two backends, option sets or stored runs, phase by phase.
    Compare {
        /// The baseline: a stored run, a conformance report, or BACKEND[:KEY=VALUE]..., as in
        /// cuda:pinning=off
        before: String,
        /// The candidate, which should be no slower, in any of the same forms
        after: String,
        /// The circuit, or a request file [default: that of a stored run, or wpost-2k]
        circuit: Option<String>,
    },
    /// Find the switches that make proving slower. Each is timed off with the rest on, and on with the
    /// rest off.
    Ablate {
        #[command(flatten)]
        target: TargetArgs,
        /// Only this switch. Repeat it for several
        #[arg(long = "switch", value_name = "NAME")]
        switches: Vec<String>,
    },
    /// Find a device's best settings, and store them for the backend to use with every circuit.
    #[command(mut_arg("circuit", |circuit| circuit.default_value(None).required(true)))]
    Tune {
        #[command(flatten)]
        target: TargetArgs,
        /// Only this switch. Repeat it for several
        #[arg(long = "switch", value_name = "NAME")]
        switches: Vec<String>,
    },
    /// Time a circom circuit of any size, from a witness to a verified proof, in this process or through
    /// a daemon.
    Circom(circom::Args),
    /// Compare the speed of a library's MSM with that of its base backend, at each size.
    Kernel(kernel::Args),
}

#[derive(clap::Args)]
struct TargetArgs {
    /// A circuit's name, for which a sample request is made, or a request file
    #[arg(default_value = DEFAULT_CIRCUIT)]
    circuit: String,
    /// The backend's path or name
    #[arg(long, default_value = "cpu")]
    backend: String,
    /// An option for the backend, or witness=native|generic, or early_start=on|off
    #[arg(long = "option", value_name = "KEY=VALUE", value_parser = proofbay_runtime::parse_option)]
    options: Vec<(String, String)>,
}

const DEFAULT_CIRCUIT: &str = "wpost-2k";

/// A command's result, as text and as JSON, with the runs to plot.
struct Report {
    text: String,
    json: Value,
    runs: Vec<Run>,
    has_regression: bool,
}

fn main() -> ExitCode {
    match execute(Args::parse()) {
        Ok(has_regression) => ExitCode::from(if has_regression { 3 } else { 0 }),
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(Args { task, harness_args, json, out, html, threshold }: Args) -> Result<bool> {
    let command = match task {
        Task::Measure(command) => command,
        Task::HoldCard { free } => match hold_card::hold(harness_args.device, free)? {},
        Task::Figure(figure) => {
            ensure!(
                !json && out.is_none() && html.is_none(),
                "a figure is one line of text; leave out --json, --out and --html"
            );
            writeln!(io::stdout(), "{}", figure.compute()?)?;
            return Ok(false);
        }
    };
    proofbay_runtime::forbid_core_dumps().context("cannot turn core dumps off")?;
    let kind = match command {
        Command::Run(_) => outputs::RUN,
        Command::Compare { .. } => outputs::COMPARISON,
        Command::Ablate { .. } => outputs::ABLATION,
        Command::Tune { .. } => outputs::TUNING_REPORT,
        Command::Circom(_) => outputs::CIRCOM_RUN,
        Command::Kernel(_) => outputs::KERNEL_RUN,
    };
    let files = [
        out.map(|path| outputs::create(&path, kind)).transpose()?,
        html.map(|path| outputs::create(&path, outputs::PAGE)).transpose()?,
    ];
    let prepare = |TargetArgs { circuit, backend, options }| {
        anyhow::Ok((Harness::new(&harness_args, &circuit)?, Setting::new(&backend, &options)?))
    };
    let report = match command {
        Command::Run(target) => {
            let (mut harness, setting) = prepare(target)?;
            let run = harness.measure(&setting)?;
            Report {
                text: run.to_string(),
                json: serde_json::to_value(&run)?,
                runs: vec![run],
                has_regression: false,
            }
        }
        Command::Compare { before, after, circuit } => {
            compare::run(&harness_args, [&before, &after], circuit, threshold)?
        }
        Command::Ablate { target, switches } => {
            let (mut harness, setting) = prepare(target)?;
            ablate::run(&mut harness, &setting, &switches, threshold)?
        }
        Command::Tune { target, switches } => {
            let (mut harness, setting) = prepare(target)?;
            tune::run(&mut harness, setting, &switches, threshold)?
        }
        Command::Circom(args) => circom::run(&harness_args, &args)?,
        Command::Kernel(args) => kernel::run(&harness_args, &args)?,
    };

    let _ = writeln!(
        io::stdout(),
        "{}",
        if json { report.json.to_string() } else { report.text.clone() }
    );
    let texts = [format!("{:#}\n", report.json), html::page(&report.text, &report.runs)];
    for (file, text) in files.into_iter().zip(texts) {
        file.map(|file| file.finish(text.as_bytes()))
            .transpose()
            .context("cannot write a report")?;
    }
    Ok(report.has_regression)
}
