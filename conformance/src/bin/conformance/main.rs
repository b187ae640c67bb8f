//! `proofbay-conformance`: runs the cases on a backend, each in a process of its own.

// `println!` and `eprintln!` panic when the output is closed or full.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod child;
mod output;
mod report;
mod signature;
mod subprocess;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use libtest_mimic::{Completion, Trial};
use proofbay_conformance::{cases, outputs};
use proofbay_groth16::check_replaceable;
use proofbay_runtime::SearchPath;

use crate::child::ChildRequest;
use crate::report::{CaseResult, Outcome, Report, Selection, Target};
use crate::signature::Signer;

/// Checks that a proofbay backend gives bellperson's proofs, and behaves as the ABI asks.
#[derive(Parser)]
#[command(name = "proofbay-conformance", version)]
struct Args {
    /// The backend's path, or its name, which is looked up in PROOFBAY_BACKEND_PATH and in this program's
    /// folder
    #[arg(long)]
    backend: String,
    /// An option for the backend
    #[arg(long = "option", value_name = "KEY=VALUE", value_parser = proofbay_runtime::parse_option)]
    options: Vec<(String, String)>,
    /// The backend's device to use
    #[arg(long, value_name = "ORDINAL", default_value_t = 0)]
    device: u32,
    /// The seed of the random cases
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// The time limit for one case, which includes making the reference proof with bellperson
    #[arg(long, value_name = "TIME", default_value = "20m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Write a JSON report. For the daemon's require_report setting, put the report in the library's
    /// folder
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Sign the JSON report with this minisign secret key. The signature goes to the report's path plus
    /// .minisig
    #[arg(long, value_name = "KEY", requires = "report")]
    sign: Option<PathBuf>,
    /// Write a JUnit report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write the inputs of a case's last call to the backend into this new or empty folder. Select
    /// exactly one case
    #[arg(long, value_name = "DIR")]
    save_inputs: Option<PathBuf>,
    /// Run the cases for derived keys, instead of the usual list
    #[arg(long, conflicts_with_all = ["report", "junit", "large"])]
    derived: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    libtest: libtest_mimic::Arguments,
}

fn main() -> ExitCode {
    // SAFETY: no other thread has started yet.
    //
    // The parent cache is used only when a case seals a sector, and each case's process has a TMPDIR of
    // its own.
    unsafe { proofbay_filecoin::isolate_upstream(&std::env::temp_dir().join("parents")) };
    let outcome = match std::env::args().nth(1).as_deref() {
        Some(child::ARGUMENT) => child::run().map(|()| ExitCode::SUCCESS),
        _ => run(Args::parse()),
    };
    outcome.unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(mut args: Args) -> Result<ExitCode> {
    let files = [
        args.report.as_deref().map(|path| outputs::create(path, outputs::REPORT)).transpose()?,
        args.junit.as_deref().map(|path| outputs::create(path, outputs::JUNIT)).transpose()?,
    ];
    // The log is written in place while the cases run, so check first that its path may be overwritten.
    if let Some(log) = &args.libtest.logfile {
        check_replaceable(Path::new(log), outputs::LOG)
            .with_context(|| format!("cannot write {log:?}"))?;
    }
    let signer = args.sign.as_deref().zip(args.report.as_deref()).map(Signer::new).transpose()?;
    let cases = if args.derived { cases::derived() } else { args.selection.cases() };
    let is_selected = |case: &cases::Case| {
        let trial = Trial::test(&case.name, || Ok(()));
        !args.libtest.is_filtered_out(&trial) && !args.libtest.is_ignored(&trial)
    };
    ensure!(
        args.libtest.list || cases.iter().any(is_selected),
        "these arguments leave no case to run; --list, without a filter, shows the names"
    );
    let mut request = ChildRequest {
        library: SearchPath::from_environment().resolve(&args.backend)?,
        hashes: None,
        options: args.options.clone(),
        device: args.device,
        seed: args.seed,
        case: None,
        time_large: None,
        inputs: None,
    };
    let target =
        (!args.libtest.list).then(|| subprocess::describe(&request, args.timeout)).transpose()?;
    request.hashes = target.as_ref().map(Target::hashes);
    if let Some(folder) = &args.save_inputs {
        let is_one_case = cases.iter().filter(|case| is_selected(case)).count() == 1;
        ensure!(is_one_case, "--save-inputs is for one case; name it with --exact");
        std::fs::create_dir_all(folder).with_context(|| format!("cannot make {folder:?}"))?;
        ensure!(
            folder.read_dir()?.next().is_none(),
            "{folder:?} is not empty; name a new folder for the inputs"
        );
        request.inputs = Some(folder.clone());
    }

    let results = Arc::new(Mutex::new(BTreeMap::new()));
    let trial = |case: cases::Case| {
        let request = ChildRequest { case: Some(case.name.clone()), ..request.clone() };
        let results = results.clone();
        let is_optional = case.is_optional();
        let timeout = args.timeout;
        Trial::ignorable_test(case.name.clone(), move || {
            let result = subprocess::run_case(&request, timeout);
            results.lock().expect("inserting does not panic").insert(case.name, result.clone());
            let CaseResult { outcome, message, .. } = result;
            match outcome {
                Outcome::Passed => Ok(Completion::Completed),
                Outcome::Unsupported if is_optional => Ok(Completion::ignored_with("unsupported")),
                _ => {
                    let command = request.command();
                    let hint = "To get its inputs as files, add: --save-inputs FOLDER";
                    Err(format!("{outcome}: {message}\nRepeat it with: {command}\n{hint}").into())
                }
            }
        })
    };
    let trials = cases.into_iter().map(trial).collect();
    args.libtest.test_threads.get_or_insert(1);
    let mut conclusion = output::run(&args.libtest, trials)?;

    if let Some(target) = target {
        let mut report =
            Report::new(target, args.selection, args.seed, &results.lock().expect("as above"));
        if args.report.is_some() && report.passed && args.selection.list_version >= 2 {
            // The timings are measured last, so that no case competes for the device.
            request.time_large = Some(args.selection.large);
            match subprocess::describe(&request, args.timeout) {
                Ok(timed) => report.target = timed,
                Err(error) => {
                    let _ = writeln!(io::stderr(), "error: while it was timed, {error:#}");
                    (report.passed, conclusion.num_failed) = (false, 1);
                }
            }
        }
        let json = report.json()?;
        for (file, text) in files.into_iter().zip([&json, &report.junit()?]) {
            file.map(|file| file.finish(text.as_bytes()))
                .transpose()
                .context("cannot write a report")?;
        }
        signer.map(|signer| signer.sign(&json)).transpose()?;
        if args.report.is_some() && !report.passed && !conclusion.has_failed() {
            let _ = writeln!(
                io::stderr(),
                "Some cases were not run, so this report does not count as a pass."
            );
        }
    }
    Ok(conclusion.exit_code())
}
