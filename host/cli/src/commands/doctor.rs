//! `proofbay doctor`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use bytesize::{ByteSize, GIB};
use proofbay_engine::{Condition, Engine};
use proofbay_filecoin::{CircuitId, KeyFolder, Kind, SectorSize};
use rustix::process::{Resource, getrlimit};

use crate::client::block_on;
use crate::config::Config;
use crate::daemon::backend::{configured, has_driver};
use crate::files::say;

/// The least device memory, and the least budget, with which every 32 GiB circuit can be proved.
const DEVICE_BYTES: u64 = 15 * GIB;
const BUDGET_BYTES: u64 = 63 * GIB;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The config to check it for [default: as for serve]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder of keys, in place of the config's
    #[arg(long, value_name = "DIR")]
    params: Option<PathBuf>,
    /// A backend's name or path, in place of the config's
    #[arg(long)]
    backend: Option<String>,
    /// Report in JSON, a line for each finding
    #[arg(long)]
    json: bool,
}

struct Findings {
    json: bool,
    problems: usize,
}

impl Findings {
    fn add(&mut self, level: &str, subject: &str, finding: String, remedy: &str) {
        let finding = finding.replace(char::is_control, " ");
        say(match (self.json, remedy) {
            (true, _) => serde_json::json!({"format": 1, "level": level, "subject": subject, "finding": finding, "remedy": remedy}).to_string(),
            (false, "") => format!("{level:<8}{subject:<9}{finding}"),
            (false, _) => format!("{level:<8}{subject:<9}{finding}\n{:17}Remedy: {remedy}.", ""),
        });
    }

    fn ok(&mut self, subject: &str, finding: String) {
        self.add("ok", subject, finding, "");
    }

    /// Something that limits this machine.
    fn warning(&mut self, subject: &str, finding: String, remedy: &str) {
        self.add("warning", subject, finding, remedy);
    }

    /// Something that would stop the daemon, or fail its jobs.
    fn problem(&mut self, subject: &str, finding: String, remedy: &str) {
        self.problems += 1;
        self.add("problem", subject, finding, remedy);
    }
}

pub(crate) fn run(args: Args) -> Result<()> {
    let (mut findings, path) =
        (Findings { json: args.json, problems: 0 }, super::serve::config_path(args.config));
    let mut config = match Config::read(path.as_deref()) {
        Ok(config) => config,
        Err(error) => {
            findings.problem(
                "config",
                format!("{error:#}"),
                "correct it; the rest is checked with the defaults",
            );
            Config::read(None)?
        }
    };
    config
        .notes
        .iter()
        .for_each(|note| findings.warning("config", note.clone(), "remove or correct the key"));
    config.params = args.params.unwrap_or(config.params);
    config.backend.path = args.backend.or(config.backend.path);

    driver(&mut findings);
    backends(&mut findings);
    block_on(async {
        devices(&mut findings, &config).await;
        Ok(())
    })?;
    let largest_key = keys(&mut findings, &config);
    memory(&mut findings, &config, largest_key);
    ensure!(
        findings.problems == 0,
        "{} of these would stop the daemon or fail its jobs",
        findings.problems
    );
    Ok(())
}

fn driver(findings: &mut Findings) {
    let text = std::fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
    let major =
        |word: &str| word.split_once('.')?.0.parse::<u32>().ok().filter(|&major| major >= 100);
    match text.split_whitespace().find_map(|word| Some((word, major(word)?))) {
        Some((version, 580..)) => findings.ok("driver", format!("NVIDIA {version}")),
        Some((version, _)) => findings.warning(
            "driver",
            format!("NVIDIA {version} is too old for the cuda backend"),
            "install 580 or later",
        ),
        None if has_driver() => findings.ok("driver", "a GPU driver is there".into()),
        None => findings.warning(
            "driver",
            "there is no NVIDIA driver, so only small sectors are practical".into(),
            "install NVIDIA's driver, 580 or later; in a container, pass the GPU through",
        ),
    }
}

fn backends(findings: &mut Findings) {
    for backend in super::backend::installed() {
        match super::backend::inspect(&backend)
            .map(|facts| facts["error"].as_str().map(String::from))
        {
            Ok(None) => findings.ok("backend", format!("{backend} loads")),
            Ok(Some(reason)) => findings.warning(
                "backend",
                format!("{backend} has no device: {reason}"),
                "fix that before using it",
            ),
            Err(error) => findings.warning(
                "backend",
                format!("{backend}: {error:#}"),
                "fix that, or remove the file",
            ),
        }
    }
}

/// Starts the configured backend as the daemon would, with the known answer on each device.
async fn devices(findings: &mut Findings, config: &Config) {
    let started = async {
        anyhow::Ok(Engine::start(config.engine, config.fixed.threads, configured(config)?).await?)
    };
    let engine = match started.await {
        Ok(engine) => engine,
        Err(error) => {
            return findings.problem(
                "backend",
                format!("{error:#}"),
                "fix that, or set backend.path to another",
            );
        }
    };
    let status = engine.status();
    for device in status.devices {
        let name = format!("{} device {}, {}", status.backend.name, device.ordinal, device.name);
        match (device.condition, ByteSize(device.memory_bytes)) {
            (Condition::Ready, memory @ ByteSize(1..DEVICE_BYTES)) => {
                findings.warning(
                    "device",
                    format!("{name}, works, but its {memory} are too few for 32 GiB sectors"),
                    "use a card with 16 GB or more",
                );
            }
            (Condition::Ready, _) => {
                findings.ok("device", format!("{name}, gives the known answer"))
            }
            _ => findings.problem(
                "device",
                format!("{name}: {}", device.trouble.unwrap_or_default()),
                "repair it, or leave it out of gpus.devices",
            ),
        }
    }
    engine.stop().await;
}

/// Checks all that needs no long read, and returns the largest key with its file's size.
fn keys(findings: &mut Findings, config: &Config) -> Option<(u64, CircuitId)> {
    let (folder, mut largest) = (KeyFolder::new(&config.params), None);
    for circuit in CircuitId::all() {
        let fetch =
            format!("run `proofbay params fetch {circuit} --params {}`", config.params.display());
        let Ok(file) = folder.params_path(circuit).metadata() else {
            if config.preload.contains(&circuit) {
                findings.problem(
                    "keys",
                    format!("{circuit} is to be preloaded, and its key is missing"),
                    &fetch,
                );
            }
            continue;
        };
        largest = largest.max(Some((file.len(), circuit)));
        // Only upstream's large Snap circuit takes long to compile, and is not worth the wait here.
        let is_slow = circuit.kind == Kind::Snap && circuit.size > SectorSize::MiB8;
        let opened =
            folder.verifier(circuit).map_err(anyhow::Error::from).and_then(|_| match is_slow {
                true => Ok(()),
                false => Ok(folder.open(circuit, &crate::keys::compile(circuit)?).map(drop)?),
            });
        match (opened, folder.is_production(circuit)) {
            (Err(error), _) => findings.problem("keys", format!("{circuit}: {error}"), &fetch),
            (Ok(()), true) => findings
                .ok("keys", format!("{circuit} is there; `proofbay params check` reads all of it")),
            (Ok(()), false) if config.allow_development => {
                findings.warning(
                    "keys",
                    format!("{circuit} has a development key, whose proofs no chain accepts"),
                    &format!("for real sectors, {fetch}"),
                );
            }
            (Ok(()), false) => findings.problem(
                "keys",
                format!("{circuit} has a development key"),
                &format!("{fetch}, or set srs.allow_development"),
            ),
        }
    }
    if largest.is_none() {
        let remedy = "run `proofbay params fetch porep-32g snap-32g wpost-32g winning-32g`, or set srs.param_cache";
        findings.warning("keys", format!("there is no proving key in {:?}", config.params), remedy);
    }
    largest
}

fn memory(findings: &mut Findings, config: &Config, largest_key: Option<(u64, CircuitId)>) {
    let system = rustix::system::sysinfo();
    let [machine, limit, budget] = [
        system.totalram * u64::from(system.mem_unit),
        proofbay_engine::memory_limit(),
        config.engine.budget,
    ]
    .map(ByteSize);
    let remedy = match limit < machine {
        true => {
            "raise the cgroup's limit (MemoryMax, or the container's), and memory.total_budget if it is set"
        }
        false => "raise memory.total_budget if it is set, or add memory",
    };
    findings.ok(
        "cgroup",
        if limit < machine {
            format!("it allows {limit} of the machine's {machine}")
        } else {
            "it sets no memory limit".into()
        },
    );
    // A key in memory, with the share that requests have, takes more than its file.
    match largest_key.filter(|(bytes, _)| *bytes > budget.0) {
        Some((bytes, circuit)) => findings.problem(
            "memory",
            format!("the budget of {budget} cannot hold the {circuit} key, of {}", ByteSize(bytes)),
            remedy,
        ),
        None if budget.0 < BUDGET_BYTES => {
            findings.warning(
                "memory",
                format!(
                    "the budget is {budget}, and a 32 GiB WindowPoSt needs {}",
                    ByteSize(BUDGET_BYTES)
                ),
                remedy,
            );
        }
        None => findings.ok("memory", format!("the budget is {budget}")),
    }
    match getrlimit(Resource::Memlock).current.map(ByteSize) {
        Some(locked) if locked < budget && has_driver() => findings.warning(
            "memlock",
            format!("locked memory is limited to {locked}; a driver that honours this cannot pin a key that streams"),
            "set LimitMEMLOCK=infinity in the unit, or run `ulimit -l unlimited`",
        ),
        Some(locked) => findings.ok("memlock", format!("the limit of {locked} is in nothing's way")),
        None => findings.ok("memlock", "there is no limit".into()),
    }
}
