//! Naming a PoRep's miner and sector on the command line, for a file that names no miner.

use std::path::Path;

use anyhow::{Result, ensure};
use proofbay_filecoin::{Job, WitnessPath};

use crate::files::read_request;

#[derive(clap::Args)]
pub(crate) struct SectorArgs {
    /// For a bare Commit1 output or a commit input: the miner that it must be for, as in f01000
    #[arg(long, value_name = "ID", value_parser = miner_id)]
    miner: Option<u64>,
    /// With --miner: the sector's number, which a bare Commit1 output lacks
    #[arg(long, value_name = "N", requires = "miner")]
    sector: Option<u64>,
}

impl SectorArgs {
    /// Reads a request, and fills in the miner and the sector where the file leaves them out.
    pub(crate) fn read_job(&self, path: &Path, witness_path: WitnessPath) -> Result<Job> {
        let mut request = read_request(path)?;
        for (flag, given, field) in [
            ("--miner", self.miner, &mut request.miner_id),
            ("--sector", self.sector, &mut request.sector_number),
        ] {
            let Some(given) = given else { continue };
            ensure!(
                [0, given].contains(field),
                "{flag} is {given}, but the file says {field}; leave the flag out"
            );
            *field = given;
        }
        // A commit input has its sector's number and size. A bare Commit1 output has neither.
        let is_bare = request.sector_size == 0 && request.sector_number == 0;
        ensure!(
            !is_bare || self.miner.is_none() || self.sector.is_some(),
            "it names no sector, and its miner can be checked only together with that; add --sector"
        );
        Ok(Job::new(&request, witness_path)?)
    }
}

fn miner_id(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase();
    let digits = text.strip_prefix("f0").or(text.strip_prefix("t0")).unwrap_or(&text);
    digits.parse().map_err(|_| "give a miner's ID, as in f01000 or 1000".into())
}
