//! `proofbay reload`

use anyhow::{Result, ensure};
use proofbay_client::proto::control::Reloaded;
use serde_json::json;

use super::block_on;
use crate::client::ClientArgs;
use crate::files::{one_line, print_line};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    client: ClientArgs,
    /// Report in JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> Result<()> {
    block_on(async {
        let Reloaded { notes, restart_problems } = args.client.connect().await?.reload().await?;
        if args.json {
            print_line(json!({"format": 1, "notes": notes, "restart_problems": restart_problems}));
        } else {
            print_line("The daemon has taken the new config.");
            notes.iter().for_each(|note| print_line(format_args!("note: {}", one_line(note))));
        }
        ensure!(
            restart_problems.is_empty(),
            "the daemon serves on, but a restart would not go well: {}",
            one_line(&restart_problems.join(". And "))
        );
        Ok(())
    })
}
