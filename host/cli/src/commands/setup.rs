//! `proofbay setup`

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use proofbay_filecoin::CircuitId;

use crate::backend::BackendArgs;
use crate::files::{eprint_line, print_line};
use crate::params_folder::PreparedArgs;
use crate::progress;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// porep, snap, wpost or winning, with -2k, -8m, -512m, -32g or -64g
    #[arg(required = true, value_name = "CIRCUIT")]
    circuits: Vec<CircuitId>,
    /// The folder for the keys. There is no default, so that development keys never land among production
    /// keys
    #[arg(long, value_name = "DIR")]
    params: PathBuf,
    /// Also prepare each key. This is quick for a new key, whose trapdoor is known
    #[arg(long)]
    prepare: bool,
    /// Write only a new key's prepared file, and no .params, which halves the disk space
    #[arg(long)]
    prepare_only: bool,
    #[command(flatten)]
    prepared: PreparedArgs,
    #[command(flatten)]
    backend: BackendArgs,
    /// Report in JSON, a line for each circuit
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let builder = args.prepared.apply(args.backend.builder().params(&args.params));
    eprint_line(
        "These are development keys: whoever made one can forge proofs under it, and no chain accepts them.",
    );
    for circuit in args.circuits {
        let start = Instant::now();
        let making = progress::bytes(format!("making the {circuit} key"));
        let deriving = || progress::percent(format!("preparing the {circuit} key"));
        let made = if args.prepare_only {
            builder.make_prepared_only_key(circuit, &deriving())?
        } else if args.prepare {
            builder.make_prepared_development_key(circuit, [&making, &deriving()])?
        } else {
            builder.make_development_key(circuit, &making)?
        };
        drop(making);
        let time = start.elapsed();
        let folder = builder.key_folder();
        let [params, prepared] = [folder.params_path(circuit), folder.prepared_path(circuit)];
        let path = if params.exists() { &params } else { &prepared };
        let if_there = |path: &Path| path.exists().then(|| path.to_string_lossy().into_owned());
        print_line(match (args.json, made) {
            (true, _) => serde_json::json!({
                "format": 1,
                "circuit": circuit.to_string(),
                "params": if_there(&params),
                "prepared": if_there(&prepared),
                "made": made,
                "total_ms": time.as_millis() as u64,
            })
            .to_string(),
            (false, true) => {
                format!("{circuit}: made {} in {:.1} s", path.display(), time.as_secs_f64())
            }
            (false, false) => {
                format!(
                    "{circuit}: kept {}; delete it and its .vk to get a new key",
                    path.display()
                )
            }
        });
    }
    Ok(())
}
