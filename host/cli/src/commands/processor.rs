//! `proofbay processor`

use std::time::Duration;

use anyhow::Result;
use proofbay_client::damocles;

use super::block_on;
use crate::client::DaemonArgs;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The stage whose tasks come on standard input
    #[arg(ignore_case = true)]
    stage: Stage,
    #[command(flatten)]
    client: DaemonArgs,
    /// How long a task waits while the daemon is unreachable
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = humantime::parse_duration)]
    wait: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
enum Stage {
    #[value(name = "c2")]
    C2,
    SnapProve,
}

pub(crate) fn run(Args { stage, client, wait }: Args) -> Result<()> {
    let stage = match stage {
        Stage::C2 => damocles::Stage::C2,
        Stage::SnapProve => damocles::Stage::SnapProve,
    };
    block_on(async {
        proofbay_client::processor::serve(stage, client.connect_lazily()?, wait).await
    })
}
