//! `proofbay backend`

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use proofbay_engine::SearchPath;
use serde_json::{Value, json};

use crate::client::{ClientArgs, block_on, explain};
use crate::files::say;
use crate::rpc::control::control_client::ControlClient;
use crate::rpc::control::{Setting, SwapBackendRequest};

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// List the backends that this machine has, with their devices.
    List {
        /// Report in JSON, a line for each backend
        #[arg(long)]
        json: bool,
        /// Accepted as for swap; the list is always this machine's
        #[arg(long, hide = true)]
        addr: Option<String>,
    },
    /// Describe one backend, with its devices and options.
    Show {
        /// Its name or path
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
        /// An option for it [default: those of the running backend, if that has its name]
        #[arg(long = "option", value_name = "KEY=VALUE", value_parser = proofbay_engine::parse_option)]
        options: Vec<(String, String)>,
        #[command(flatten)]
        client: ClientArgs,
        /// Report in JSON
        #[arg(long)]
        json: bool,
    },
}

pub(crate) fn run(args: Args) -> Result<()> {
    let report = |json, facts: Value| say(if json { facts.to_string() } else { text(&facts) });
    match args {
        Args::List { json, .. } => {
            for backend in installed() {
                let failed =
                    |error| json!({"format": 1, "backend": backend, "error": format!("{error:#}")});
                let mut facts = inspect(&backend).unwrap_or_else(failed);
                facts.as_object_mut().map(|facts| facts.remove("options"));
                report(json, facts);
            }
            Ok(())
        }
        Args::Show { backend, json } => facts(&backend).map(|facts| report(json, facts)),
        Args::Swap { backend, options, client, json } => {
            block_on(swap(backend, options, client, json))
        }
    }
}

/// The paths of the libraries in the backend path, after `cpu` if none takes that name.
pub(super) fn installed() -> Vec<String> {
    let mut found =
        Vec::from_iter(matches!(crate::backend::locate("cpu"), Ok(None)).then(|| "cpu".into()));
    for folder in SearchPath::from_environment().0 {
        let is_backend = |name: &str| name.starts_with("libproofbay_") && name.ends_with(".so");
        let files = folder.read_dir().into_iter().flatten().flatten();
        let files = files.filter(|file| is_backend(&file.file_name().to_string_lossy()));
        let mut paths: Vec<String> =
            files.map(|file| file.path().to_string_lossy().into()).collect();
        paths.sort();
        paths.retain(|path| !found.contains(path));
        found.extend(paths);
    }
    found
}

/// [`facts`] from a process of its own, which a broken library can crash.
pub(super) fn inspect(backend: &str) -> Result<Value> {
    let mut command = Command::new("/proc/self/exe");
    let output =
        command.args(["backend", "show", "--json", "--", backend]).stdin(Stdio::null()).output()?;
    let last_line =
        |bytes| String::from_utf8_lossy(bytes).lines().last().unwrap_or_default().to_owned();
    match output.status.code() {
        // A library may have printed lines of its own around the report.
        Some(0) => String::from_utf8_lossy(&output.stdout)
            .lines()
            .find_map(|line| serde_json::from_str(&line[line.find('{')?..]).ok())
            .context("it gave no description"),
        Some(1) => bail!("{}", last_line(&output.stderr).trim_start_matches("error: ")),
        _ => bail!("loading it crashes ({})", output.status),
    }
}

fn facts(backend: &str) -> Result<Value> {
    let library = crate::backend::load(Some(backend))?;
    let description = library.description();
    let device = |device: &proofbay_plugin_api::Device| json!({"name": *device.name, "uuid": *device.uuid, "driver": *device.driver, "memory_bytes": device.memory_bytes});
    let option = |option: &proofbay_plugin_api::OptionSpec| json!({"name": *option.name, "default": *option.default, "help": *option.help});
    let devices = library.devices();
    Ok(json!({
        "format": 1,
        "backend": backend,
        "name": *description.name,
        "version": *description.version,
        "sha256": library.sha256(),
        "devices": devices.iter().flatten().map(device).collect::<Vec<_>>(),
        "error": devices.err().map(|error| error.message.to_string()),
        "options": description.options.iter().map(option).collect::<Vec<_>>(),
    }))
}

fn text(facts: &Value) -> String {
    let plain = |value: &Value| value.as_str().unwrap_or_default().replace(char::is_control, " ");
    let items = |key: &str| facts[key].as_array().cloned().unwrap_or_default();
    let built_in = facts["name"].is_string() && facts["sha256"].is_null();
    let source = if built_in { "built in".into() } else { plain(&facts["backend"]) };
    let mut lines = vec![
        format!("{} {} ({source})", plain(&facts["name"]), plain(&facts["version"])).trim().into(),
    ];
    for (ordinal, device) in items("devices").iter().enumerate() {
        let memory = device["memory_bytes"].as_u64().filter(|&bytes| bytes > 0).map(ByteSize);
        let memory = memory.map(|memory| memory.to_string()).unwrap_or_default();
        let details =
            [plain(&device["name"]), memory, plain(&device["uuid"]), plain(&device["driver"])];
        let details: Vec<_> = details.into_iter().filter(|detail| !detail.is_empty()).collect();
        lines.push(format!("  device {ordinal}: {}", details.join(", ")));
    }
    lines.extend(
        facts["error"].is_string().then(|| format!("  cannot be used: {}", plain(&facts["error"]))),
    );
    for option in items("options") {
        let [name, default, help] = ["name", "default", "help"].map(|key| plain(&option[key]));
        lines.push(format!("  option {name}={default}: {help}"));
    }
    lines.join("\n")
}

async fn swap(
    backend: String,
    options: Vec<(String, String)>,
    client: ClientArgs,
    json: bool,
) -> Result<()> {
    // The daemon has another working folder. A bare file name is looked up in its backend path.
    let is_path = backend.contains('/') || backend.ends_with(".so") && Path::new(&backend).exists();
    let backend =
        if is_path { std::path::absolute(backend)?.to_string_lossy().into() } else { backend };
    let options = options.into_iter().map(|(name, value)| Setting { name, value }).collect();
    let mut daemon = ControlClient::new(client.connect().await?);
    let serving =
        daemon.swap_backend(SwapBackendRequest { backend, options }).await.map_err(explain)?;
    say(match json {
        true => json!({"format": 1, "backend": serving.get_ref()}).to_string(),
        false => format!("The backend is now {}.", super::status::describe(serving.get_ref())),
    });
    Ok(())
}
