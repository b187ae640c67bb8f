//! `proofbay doctor`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use proofbay_daemon::Flags;
use proofbay_daemon::doctor::{Finding, Level, Options, examine};
use serde_json::json;

use super::block_on;
use crate::files::print_line;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The config to check this machine against [default: as for serve]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder of keys, in place of the config's
    #[arg(long, value_name = "DIR")]
    params: Option<PathBuf>,
    /// A backend's name or path, in place of the config's
    #[arg(long)]
    backend: Option<String>,
    /// Another network's parameters.json, in place of the config's
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// Also prove and verify a sample of each kind that the config serves
    #[arg(long)]
    prove: bool,
    /// Report in JSON, a line for each finding
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(Args { config, params, backend, manifest, prove, json }: Args) -> Result<()> {
    let flags = Flags { config, params, backend, manifest, ..Flags::default() };
    let mut problems = 0;
    block_on(examine(flags, Options { prove }, |finding| {
        problems += usize::from(finding.level == Level::Problem);
        print(finding, json);
    }))?;
    ensure!(problems == 0, "{problems} of these would stop the daemon or fail its jobs");
    Ok(())
}

fn print(Finding { level, subject, text, remedy }: Finding, json: bool) {
    let level = match level {
        Level::Ok => "ok",
        Level::Warning => "warning",
        Level::Problem => "problem",
    };
    if json {
        print_line(
            json!({"format": 1, "level": level, "subject": subject, "finding": text, "remedy": remedy}),
        );
        return;
    }
    print_line(format_args!("{level:<8}{subject:<9}{text}"));
    if !remedy.is_empty() {
        print_line(format_args!("{:17}Remedy: {remedy}.", ""));
    }
}
