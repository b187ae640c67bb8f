//! `proofbay drain` and `proofbay resume`

use std::time::Duration;

use anyhow::{Result, ensure};
use proofbay_client::proto::control::State;
use proofbay_filecoin::Kind;
use proofbay_prover::filecoin::engine_kind;
use serde_json::json;

use super::block_on;
use crate::client::ClientArgs;
use crate::files::print_line;

/// How often `--wait` asks the daemon.
const WAIT_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Wait until all jobs except WinningPoSts have ended
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    common: ResumeArgs,
}

#[derive(clap::Args)]
pub(crate) struct ResumeArgs {
    #[command(flatten)]
    client: ClientArgs,
    /// Report in JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(Args { wait, common: ResumeArgs { client, json } }: Args) -> Result<()> {
    block_on(async {
        let client = client.connect().await?;
        let mut state = client.set_draining(true).await?;
        while wait && jobs_but(&state, &[Kind::WinningPoSt]) > 0 {
            tokio::time::sleep(WAIT_INTERVAL).await;
            state = client.state().await?;
            ensure!(
                state.draining,
                "the daemon has been resumed or replaced, and takes all work again"
            );
        }
        print(&state, json);
        Ok(())
    })
}

pub(crate) fn resume(ResumeArgs { client, json }: ResumeArgs) -> Result<()> {
    block_on(async {
        print(&client.connect().await?.set_draining(false).await?, json);
        Ok(())
    })
}

/// Counts the pending and running jobs, except those of the given `kinds`.
fn jobs_but(state: &State, kinds: &[Kind]) -> u32 {
    let is_counted = |name: &str| kinds.iter().all(|&kind| engine_kind(kind).name != name);
    let queues = state.queues.iter().filter(|queue| is_counted(&queue.kind));
    queues.map(|queue| queue.pending + queue.running).sum()
}

fn print(state: &State, json: bool) {
    let jobs = jobs_but(state, &[Kind::WindowPoSt, Kind::WinningPoSt]);
    print_line(match (json, state.draining) {
        (true, draining) => {
            json!({"format": 1, "draining": draining, "sealing_jobs": jobs}).to_string()
        }
        (false, true) => {
            format!(
                "The daemon takes only PoSts, and holds all other work. {jobs} other jobs have yet to end."
            )
        }
        (false, false) => "The daemon is not drained any more.".into(),
    });
}
