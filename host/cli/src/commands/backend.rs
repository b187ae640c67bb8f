//! `proofbay backend`

use std::path::Path;

use anyhow::Result;
use bytesize::ByteSize;
use proofbay_client::proto::control::{Backend, Setting, SwapBackendRequest};
use proofbay_prover::backend::{describe, installed};
use proofbay_runtime::{BackendInfo, BaseInfo, DeviceInfo, OptionInfo};
use serde_json::{Value, json};

use super::block_on;
use crate::client::ClientArgs;
use crate::files::{one_line, print_line};

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// List the backends that this machine has, with their devices.
    List {
        /// Report in JSON, a line for each backend
        #[arg(long)]
        json: bool,
        /// Ignored, since the list is always this machine's. It is accepted because swap has this flag
        #[arg(long, hide = true)]
        addr: Option<String>,
    },
    /// Describe one backend, with its devices and options.
    Show {
        /// The backend's name or path
        #[arg(value_name = "LIB")]
        backend: String,
        /// Report in JSON
        #[arg(long)]
        json: bool,
    },
    /// Have a running daemon change its backend, without losing a job.
    Swap {
        /// A name, or the path of a library in the daemon's backend path
        #[arg(value_name = "LIB")]
        backend: String,
        /// An option for the new backend [default: the running backend's options, if both have the same name]
        #[arg(long = "option", value_name = "KEY=VALUE", value_parser = proofbay_runtime::parse_option)]
        options: Vec<(String, String)>,
        /// Roll back if one of the next N partitions fails, if they are clearly slower than before, or if the
        /// daemon restarts meanwhile. 0 trusts the backend after its trial [default: backend.canary]
        #[arg(long, value_name = "N")]
        canary: Option<u32>,
        #[command(flatten)]
        client: ClientArgs,
        /// Report in JSON
        #[arg(long)]
        json: bool,
    },
    /// Have a running daemon return to its last good backend, of which it keeps a copy.
    Rollback {
        #[command(flatten)]
        client: ClientArgs,
        /// Report in JSON
        #[arg(long)]
        json: bool,
    },
}

pub(crate) fn run(args: Args) -> Result<()> {
    match args {
        Args::List { json, .. } => block_on(list(json)),
        Args::Show { backend, json } => block_on(show(&backend, json)),
        Args::Swap { backend, options, canary, client, json } => block_on(async {
            let options =
                options.into_iter().map(|(name, value)| Setting { name, value }).collect();
            let request = SwapBackendRequest {
                backend: for_daemon(backend)?,
                options,
                canary: canary.unwrap_or(0),
                no_canary: canary == Some(0),
            };
            print_serving(
                &client.connect().await?.swap_backend(request).await?,
                canary.is_some(),
                json,
            );
            Ok(())
        }),
        Args::Rollback { client, json } => block_on(async {
            print_serving(&client.connect().await?.roll_back_backend().await?, false, json);
            Ok(())
        }),
    }
}

async fn list(json: bool) -> Result<()> {
    for backend in installed() {
        print_line(match (describe(&backend).await, json) {
            (Ok(info), true) => summary_json(&backend, &info).to_string(),
            (Ok(info), false) => summary_text(&backend, &info),
            (Err(error), true) => {
                json!({"format": 1, "backend": backend, "error": error.to_string()}).to_string()
            }
            (Err(error), false) => {
                format!(
                    "({})\n  cannot be used: {}",
                    one_line(&backend),
                    one_line(&error.to_string())
                )
            }
        });
    }
    Ok(())
}

async fn show(backend: &str, json: bool) -> Result<()> {
    let info = describe(backend).await?;
    if json {
        let option = |OptionInfo { name, default, help, .. }: &OptionInfo| json!({"name": name, "default": default, "help": help});
        let mut report = summary_json(backend, &info);
        report["options"] = info.options.iter().map(option).collect();
        print_line(report);
    } else {
        print_line(summary_text(backend, &info));
        for OptionInfo { name, default, help, .. } in &info.options {
            print_line(format_args!("  option {name}={default}: {help}"));
        }
    }
    Ok(())
}

fn summary_json(backend: &str, info: &BackendInfo) -> Value {
    let device = |DeviceInfo { name, uuid, driver, memory_bytes, .. }: &DeviceInfo| json!({"name": name, "uuid": uuid, "driver": driver, "memory_bytes": memory_bytes});
    json!({
        "format": 1,
        "backend": backend,
        "name": info.name,
        "version": info.version,
        "sha256": info.sha256,
        "base": info.base,
        "devices": info.devices.iter().flatten().map(device).collect::<Value>(),
        "error": info.devices.as_ref().err(),
    })
}

fn summary_text(backend: &str, info: &BackendInfo) -> String {
    let source = if info.sha256.is_none() { "built in".into() } else { one_line(backend) };
    let mut text = format!("{} {} ({source})", info.name, info.version);
    if let Some(BaseInfo { name, version, path, .. }) = &info.base {
        text += &format!("\n  replaces the MSM in G1 of {name} {version} ({})", one_line(path));
    }
    for (ordinal, device) in info.devices.iter().flatten().enumerate() {
        let memory = match device.memory_bytes {
            0 => String::new(),
            bytes => ByteSize(bytes).to_string(),
        };
        let mut details = vec![&*device.name, &memory, &device.uuid, &device.driver];
        details.retain(|detail| !detail.is_empty());
        text += &format!("\n  device {ordinal}: {}", details.join(", "));
    }
    if let Err(error) = &info.devices {
        text += &format!("\n  cannot be used: {error}");
    }
    text
}

/// Makes a library's path absolute, because the daemon has another working folder. A name is sent unchanged,
/// and the daemon looks it up in its backend path.
fn for_daemon(backend: String) -> Result<String> {
    let is_path = backend.contains('/') || backend.ends_with(".so") && Path::new(&backend).exists();
    Ok(if is_path { std::path::absolute(backend)?.to_string_lossy().into() } else { backend })
}

fn print_serving(serving: &Backend, is_provisional: bool, json: bool) {
    if json {
        return print_line(json!({"format": 1, "backend": serving}));
    }
    print_line(format_args!("The backend is now {}.", super::status::describe(serving)));
    if serving.canary > 0 {
        print_line(format_args!(
            "It is a canary for {} more partitions; `proofbay status` shows how that stands.",
            serving.canary
        ));
    }
    if is_provisional && serving.canary > 0 {
        print_line("A restart before then returns to the backend before it.");
    } else if !serving.saved {
        print_line("That lasts until a restart, since the state folder does not have it.");
    }
}
