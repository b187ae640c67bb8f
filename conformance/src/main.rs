//! `proofbay-conformance`: runs the cases on a backend.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::Parser;
use libtest_mimic::Trial;
use proofbay_conformance::cases::{self, Subject};
use proofbay_engine::{Library, SearchPath};

/// Checks that a proofbay backend gives bellperson's proofs.
#[derive(Parser)]
#[command(name = "proofbay-conformance", version)]
struct Args {
    /// The backend's path, or its name in PROOFBAY_BACKEND_PATH or beside this program
    #[arg(long)]
    backend: String,
    /// An option for the backend
    #[arg(long = "option", value_name = "KEY=VALUE", value_parser = proofbay_engine::parse_option)]
    options: Vec<(String, String)>,
    /// The backend's device to use
    #[arg(long, value_name = "ORDINAL", default_value_t = 0)]
    device: u32,
    /// The seed of the random cases
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    libtest: libtest_mimic::Arguments,
}

fn main() -> Result<ExitCode> {
    let mut args = Args::parse();
    let library = Library::load(&SearchPath::from_environment().resolve(&args.backend)?)?;
    let options = library.complete_options(&args.options)?;
    let subject = Arc::new(Subject { library, ordinal: args.device, options, seed: args.seed });
    let trial = |case: cases::Case| {
        let subject = subject.clone();
        Trial::test(case.name, move || {
            (case.check)(&subject).map_err(|error| format!("{error:#}").into())
        })
    };
    args.libtest.test_threads.get_or_insert(1);
    Ok(libtest_mimic::run(&args.libtest, cases::all().into_iter().map(trial).collect()).exit_code())
}
