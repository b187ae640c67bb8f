//! Naming the folder of keys on the command line.

use std::path::PathBuf;

use proofbay_filecoin::KeyFolder;

#[derive(clap::Args)]
pub(crate) struct ParamsArgs {
    /// The folder of keys
    #[arg(long, value_name = "DIR", env = "FIL_PROOFS_PARAMETER_CACHE", default_value = KeyFolder::DEFAULT)]
    pub(crate) params: PathBuf,
}
