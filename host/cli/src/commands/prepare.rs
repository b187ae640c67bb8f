//! `proofbay params prepare`

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use proofbay_filecoin::CircuitId;
use proofbay_prover::{Builder, KeyForm};

use crate::backend::BackendArgs;
use crate::files::{eprint_line, print_line};
use crate::params_folder::ParamsArgs;
use crate::progress;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// porep, snap, wpost or winning, with -2k, -8m, -512m, -32g or -64g
    #[arg(required = true, value_name = "CIRCUIT")]
    circuits: Vec<CircuitId>,
    #[command(flatten)]
    params: ParamsArgs,
    /// The folder for the prepared keys [default: the --params folder]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    backend: BackendArgs,
    /// Report in JSON, a line for each circuit
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let is_on_cpu = args.backend.is_default();
    let builder = args.params.apply(args.backend.builder())?;
    let builder = args.out.into_iter().fold(builder, Builder::prepared);
    for circuit in args.circuits {
        if circuit.is_worth_preparing() && is_on_cpu {
            eprint_line(format_args!(
                "warning: a CPU takes days to derive {circuit}; add --backend cuda"
            ));
        }
        let start = Instant::now();
        let (form, made) = builder
            .prepare_key(
                circuit,
                &progress::spinner_then_percent(format!("preparing the {circuit} key")),
            )
            .with_context(|| format!("cannot prepare {circuit}"))?;
        let time = start.elapsed();
        let path = builder.key_folder().prepared_path(circuit);
        let is_derived = form == KeyForm::Derived;
        let remark = if is_derived {
            ""
        } else {
            "; this backend cannot derive it, so only its start gains"
        };
        print_line(match (args.json, made) {
            (true, _) => serde_json::json!({
                "format": 1,
                "circuit": circuit.to_string(),
                "prepared": path.to_string_lossy(),
                "derived": is_derived,
                "made": made,
                "total_ms": time.as_millis() as u64,
            })
            .to_string(),
            (false, true) => format!("{circuit}: made {} in {time:.1?}{remark}", path.display()),
            (false, false) => format!("{circuit}: kept {}, which is sound", path.display()),
        });
    }
    Ok(())
}
