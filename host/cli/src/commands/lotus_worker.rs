//! `proofbay lotus-worker`

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use proofbay_client::lotus::{self, Advertised, ApiInfo, Settings};
use proofbay_client::proto::cuzk::SubmitProofRequest;
use proofbay_filecoin::{Job, WitnessPath};
use proofbay_groth16::Statement;

use super::block_on;
use crate::client::DaemonArgs;

#[derive(clap::Args)]
#[command(
    after_help = "MINER_API_INFO must hold what `lotus-miner auth api-info --perm admin` prints."
)]
pub(crate) struct Args {
    /// Where to listen for the miner's calls
    #[arg(long, value_name = "HOST:PORT")]
    listen: String,
    /// The address that the miner calls [default: --listen, with a wildcard replaced by this machine's address on the route to the miner]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<Advertised>,
    /// How many calls of each task the miner may have open here
    #[arg(long, value_name = "N", default_value = "3")]
    concurrent: NonZeroU16,
    /// Where calls are stored until the miner has their results [default: $STATE_DIRECTORY, or $XDG_STATE_HOME/proofbay/lotus-worker]
    #[arg(long, value_name = "FOLDER")]
    state_dir: Option<PathBuf>,
    /// How long to wait for open calls after SIGTERM. Unfinished calls stay stored for the next worker
    #[arg(long, value_name = "TIME", default_value = "80s", value_parser = humantime::parse_duration)]
    shutdown_timeout: Duration,
    #[command(flatten)]
    client: DaemonArgs,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let Args { listen, advertise, concurrent, state_dir, shutdown_timeout, client } = args;
    let miner = ApiInfo::from_env()?;
    let settings =
        Settings { miner, listen, advertise, state_dir, concurrent, shutdown_timeout, is_valid };
    block_on(async { lotus::serve(settings, client.connect_lazily()?).await })
}

/// Makes the checks that a daemon makes before it proves. They need no key and no device.
fn is_valid(request: SubmitProofRequest) -> bool {
    let job = Job::new(&proofbay_daemon::from_message(request), WitnessPath::Native);
    job.is_ok_and(|job| (0..job.partitions()).all(|partition| job.check(partition).is_ok()))
}
