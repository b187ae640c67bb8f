//! Naming the folders of keys on the command line.

use std::path::PathBuf;

use proofbay_filecoin::KeyFolder;
use proofbay_prover::Builder;

#[derive(clap::Args)]
pub(crate) struct ParamsArgs {
    /// The folder of keys
    #[arg(long, value_name = "DIR", env = "FIL_PROOFS_PARAMETER_CACHE", default_value = KeyFolder::DEFAULT)]
    pub(crate) params: PathBuf,
}

#[derive(clap::Args)]
pub(crate) struct PreparedArgs {
    /// The folder of prepared keys [default: that of --params]
    #[arg(long, value_name = "DIR")]
    pub(crate) prepared_dir: Option<PathBuf>,
}

impl PreparedArgs {
    pub(crate) fn apply(&self, builder: Builder) -> Builder {
        self.prepared_dir.iter().fold(builder, Builder::prepared)
    }
}
