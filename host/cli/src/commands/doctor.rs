//! `proofbay doctor`

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use proofbay_daemon::Flags;
use proofbay_daemon::doctor::{Finding, Level, NetworkCheck, Options, examine};
use proofbay_params::Manifest;
use serde_json::json;

use super::block_on;
use crate::files::print_line;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The config to check it for [default: as for serve]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder of keys, in place of the config's
    #[arg(long, value_name = "DIR")]
    params: Option<PathBuf>,
    /// A backend's name or path, in place of the config's
    #[arg(long)]
    backend: Option<String>,
    /// Another network's parameters.json, whose keys are then known for what they are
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
    let manifest = manifest.as_deref().map(super::params::read_manifest).transpose()?;
    let options = Options { prove, other_network: manifest.map(network_check) };
    let mut problems = 0;
    block_on(examine(Flags { config, params, backend, ..Flags::default() }, options, |finding| {
        problems += usize::from(finding.level == Level::Problem);
        print(finding, json);
    }))?;
    ensure!(problems == 0, "{problems} of these would stop the daemon or fail its jobs");
    Ok(())
}

fn network_check(manifest: Manifest) -> NetworkCheck {
    Box::new(move |folder: &Path, circuit| {
        let listings = manifest.listings(&[circuit]).unwrap_or_default();
        let vk = listings.iter().find(|listing| listing.name.ends_with(".vk"));
        vk.is_some_and(|vk| proofbay_params::check(folder, vk, &mut |_| ()).is_ok())
    })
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
