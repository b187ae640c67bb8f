//! `proofbay params`

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use proofbay_filecoin::{CircuitId, Listing};

use crate::download::{fetch, has_digest};
use crate::files::{read_text, say};
use crate::keys::ParamsArgs;

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Download what is missing or damaged. An interrupted download goes on where it stopped.
    Fetch {
        #[command(flatten)]
        files: Files,
        /// The URL to which a file's CID is appended
        #[arg(
            long,
            value_name = "URL",
            env = "IPFS_GATEWAY",
            default_value = "https://proofs.filecoin.io/ipfs/"
        )]
        gateway: String,
    },
    /// Compare the files with the manifest's digests.
    Check(Files),
}

#[derive(clap::Args)]
pub(crate) struct Files {
    /// porep, snap, wpost or winning, with -2k, -8m, -512m, -32g or -64g
    #[arg(required = true, value_name = "CIRCUIT")]
    circuits: Vec<CircuitId>,
    #[command(flatten)]
    params: ParamsArgs,
    /// Another network's parameters.json, whose entries replace Filecoin's
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// Report in JSON, a line for each file
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> Result<()> {
    match args {
        Args::Check(files) => files.for_each(|path, listing| match has_digest(path, &listing.digest) {
            Ok(true) => Ok("good"),
            Ok(false) => bail!("its digest is not the manifest's, so it is damaged or a development key; `proofbay params fetch` replaces it"),
            Err(error) if error.kind() == ErrorKind::NotFound => bail!("it is missing; run `proofbay params fetch`"),
            Err(error) => bail!("{error}; check its permissions and its disk"),
        }),
        Args::Fetch { files, gateway } => {
            let (folder, gateway) = (&files.params.params, gateway.trim().trim_end_matches('/'));
            let is_web = ["http://", "https://"].iter().any(|scheme| gateway.to_lowercase().starts_with(scheme));
            ensure!(is_web, "the gateway {gateway:?} must begin with http:// or https://");
            std::fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {folder:?}"))?;
            files.for_each(|path, listing| {
                let fetched = fetch(&format!("{gateway}/{}", listing.cid), path, &listing.digest)?;
                Ok(if fetched { "fetched" } else { "good" })
            })
        }
    }
}

impl Files {
    /// One file's failure does not stop the others.
    fn for_each(&self, work: impl Fn(&Path, &Listing) -> Result<&'static str>) -> Result<()> {
        let (listings, mut failed) = (self.listings()?, 0);
        for listing in &listings {
            let path = self.params.params.join(&listing.name);
            let outcome = work(&path, listing).map_err(|error| format!("{error:#}"));
            failed += usize::from(outcome.is_err());
            match (self.json, &outcome) {
                (true, _) => say(serde_json::json!({
                    "format": 1, "path": path.to_string_lossy(), "state": outcome.as_ref().unwrap_or(&"bad"), "error": outcome.as_ref().err(),
                })),
                (false, Ok(state)) => say(format_args!("{state}: {}", path.display())),
                (false, Err(error)) => eprintln!("error: {path:?}: {error}"),
            }
        }
        ensure!(failed == 0, "{failed} of {} files are not in order", listings.len());
        Ok(())
    }

    fn listings(&self) -> Result<Vec<Listing>> {
        #[derive(serde::Deserialize)]
        struct Entry {
            cid: String,
            digest: String,
        }
        let read = |path: &Path| {
            let entries =
                read_text(path, 16 << 20).and_then(|text| Ok(serde_json::from_str(&text)?));
            entries.map_err(|error| anyhow!("cannot use the manifest {path:?}: {error:#}"))
        };
        let mut entries: BTreeMap<String, Entry> =
            self.manifest.as_deref().map(read).transpose()?.unwrap_or_default();
        let mut listings: Vec<Listing> = Vec::new();
        for mut listing in self.circuits.iter().flat_map(|circuit| circuit.listings()) {
            if let Some(Entry { cid, digest }) = entries.remove(&listing.name) {
                ensure!(
                    digest.len() >= 32,
                    "the manifest's digest of {} must have 32 hex digits",
                    listing.name
                );
                (listing.cid, listing.digest) = (cid, digest);
            }
            if listings.iter().all(|known| known.name != listing.name) {
                listings.push(listing);
            }
        }
        Ok(listings)
    }
}
