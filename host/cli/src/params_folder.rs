//! Naming the folders of keys on the command line.

use std::path::PathBuf;

use anyhow::Result;
use proofbay_filecoin::{KeyFolder, Manifest};
use proofbay_prover::{Builder, Prover};

#[derive(clap::Args)]
pub(crate) struct ParamsArgs {
    /// The folder of keys. A development key is accepted only if this flag is given [default:
    /// FIL_PROOFS_PARAMETER_CACHE, or /var/tmp/filecoin-proof-parameters]
    #[arg(long, value_name = "DIR")]
    params: Option<PathBuf>,
    /// Another network's parameters.json, whose entries replace Filecoin's
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
}

impl ParamsArgs {
    pub(crate) fn apply(&self, builder: Builder) -> Result<Builder> {
        let manifest = self.manifest.as_deref().map(Manifest::read).transpose()?;
        Ok(self.params.iter().fold(builder, Builder::params).manifest(manifest.unwrap_or_default()))
    }

    pub(crate) fn folder(&self) -> Result<KeyFolder> {
        Ok(self.apply(Prover::builder())?.key_folder())
    }
}

#[derive(clap::Args)]
pub(crate) struct PreparedArgs {
    /// The folder of prepared keys [default: the --params folder]
    #[arg(long, value_name = "DIR")]
    pub(crate) prepared_dir: Option<PathBuf>,
}

impl PreparedArgs {
    pub(crate) fn apply(&self, builder: Builder) -> Builder {
        self.prepared_dir.iter().fold(builder, Builder::prepared)
    }
}
