//! `proofbay params`

use std::path::Path;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use proofbay_filecoin::{CircuitId, KeyFolder, Listing};
use proofbay_keys::PreparedKey;
use proofbay_params::{CheckError, Downloader, Event, check};

use crate::files::{eprint_line, print_line};
use crate::params_folder::{ParamsArgs, PreparedArgs};
use crate::progress;

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Download the files that are missing or damaged. An interrupted download resumes where it stopped.
    Fetch {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        prepared: PreparedArgs,
        /// Fetch a .params even if an undamaged prepared key stands in for it
        #[arg(long)]
        all: bool,
        /// The URL to which a file's CID is appended. Repeat it for several, which are tried in turn
        #[arg(long, value_name = "URL", env = "IPFS_GATEWAY", default_values = Downloader::DEFAULT_GATEWAYS)]
        gateway: Vec<String>,
    },
    /// Compare the files with the manifest's digests, and prepared keys with their checksums.
    Check {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        prepared: PreparedArgs,
    },
    /// Make prepared keys, which load in seconds and prove faster. An interrupted run resumes where it
    /// stopped.
    Prepare(super::prepare::Args),
}

#[derive(clap::Args)]
pub(crate) struct Files {
    /// porep, snap, wpost or winning, with -2k, -8m, -512m, -32g or -64g
    #[arg(required = true, value_name = "CIRCUIT")]
    circuits: Vec<CircuitId>,
    #[command(flatten)]
    params: ParamsArgs,
    /// Report in JSON, a line for each file
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> Result<()> {
    match args {
        Args::Prepare(args) => super::prepare::run(args),
        Args::Check { files, prepared } => {
            let keys = files.params.folder()?;
            let folder = keys.path();
            files.for_each(&keys, |listing, on_event| {
                let prepared = check_prepared(&prepared, folder, listing);
                match (check(folder, listing, on_event), prepared) {
                    (Err(CheckError::Missing), Some(prepared)) => prepared.map(|()| "prepared"),
                    (Ok(()), Some(Err(error))) => Err(error.context("it is good itself")),
                    (outcome, _) => Ok(outcome.map(|()| "good")?),
                }
            })
        }
        Args::Fetch { files, prepared, all, gateway } => {
            let keys = files.params.folder()?;
            let first = Downloader::new(&gateway[0], keys.path())?;
            let downloader = gateway[1..].iter().try_fold(first, |all, next| all.or(next))?;
            files.for_each(&keys, |listing, on_event| {
                if !all
                    && !keys.path().join(&listing.name).exists()
                    && matches!(check_prepared(&prepared, keys.path(), listing), Some(Ok(())))
                {
                    return Ok("prepared");
                }
                Ok(if downloader.fetch(listing, on_event)? { "fetched" } else { "good" })
            })
        }
    }
}

/// Checks that the prepared key for `source` is undamaged, and was made from the file that the manifest
/// lists. Returns `None` if `source` is not a `.params`, or has no prepared key.
fn check_prepared(prepared: &PreparedArgs, folder: &Path, source: &Listing) -> Option<Result<()>> {
    let path = prepared.prepared_dir.as_deref().unwrap_or(folder).join(&source.name);
    let path = path.with_extension("prepared");
    (source.name.ends_with(".params") && path.exists()).then(|| {
        let key = PreparedKey::open(&path, &folder.join(&source.name).with_extension("vk"))?;
        key.expect_source(&source.digest)?;
        Ok(key.verify(&progress::bytes("checking".into()))?)
    })
}

impl Files {
    /// Prints the outcome of `work` for each file. One file's failure does not stop the others.
    fn for_each(
        &self,
        keys: &KeyFolder,
        work: impl Fn(&Listing, &mut dyn FnMut(Event)) -> Result<&'static str>,
    ) -> Result<()> {
        let mut listings = keys.manifest().listings(&self.circuits);
        // If a `.params` is missing, its prepared key may stand in for it. Checking the prepared key needs
        // the `.vk`, so that `.vk` is handled first.
        listings.sort_by_cached_key(|listing| {
            let params = keys.path().join(&listing.name).with_extension("params");
            !listing.name.ends_with(".vk") || params.exists()
        });
        let mut failed = 0;
        for listing in &listings {
            let path = keys.path().join(&listing.name);
            let outcome =
                work(listing, &mut show_progress(&path)).map_err(|error| format!("{error:#}"));
            failed += usize::from(outcome.is_err());
            match (self.json, &outcome) {
                (true, _) => print_line(serde_json::json!({
                    "format": 1, "path": path.to_string_lossy(), "state": outcome.as_ref().unwrap_or(&"bad"), "error": outcome.as_ref().err(),
                })),
                (false, Ok(state)) => print_line(format_args!("{state}: {}", path.display())),
                (false, Err(error)) => eprint_line(format_args!("error: {path:?}: {error}")),
            }
        }
        ensure!(failed == 0, "{failed} of {} files are not in order", listings.len());
        Ok(())
    }
}

/// Shows a progress bar for each phase of the work on the file at `path`.
fn show_progress(path: &Path) -> impl FnMut(Event) {
    let mut shown: Option<ProgressBar> = None;
    move |event| {
        let (phase, done, total) = match event {
            Event::Hashing { done, total } => ("checking", done, Some(total)),
            Event::Downloading { done, total } => ("fetching", done, total),
            other => {
                shown = None;
                return say(path, other);
            }
        };
        shown.take_if(|bar| bar.message() != phase);
        let bar = shown.get_or_insert_with(|| progress::byte_bar(phase.into()));
        if let Some(total) = total {
            bar.set_length(total);
        }
        bar.set_position(done);
    }
}

/// Prints an event that has no progress bar.
fn say(path: &Path, event: Event) {
    match event {
        Event::Waiting => {
            eprint_line(format_args!("waiting for another process that is fetching {path:?}"))
        }
        Event::Pausing(pause) => {
            eprint_line(format_args!(
                "the gateway is busy; waiting {} s, as it asks",
                pause.as_secs()
            ));
        }
        Event::GatewayFailed(cause) => {
            eprint_line(format_args!("warning: {cause}; trying the next gateway"))
        }
        Event::SetAside(kept) => eprint_line(format_args!(
            "warning: {path:?} held another key, such as a development key; that is now {kept:?}, which you can delete if you do not need it"
        )),
        _ => {}
    }
}
