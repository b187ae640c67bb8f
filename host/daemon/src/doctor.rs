//! The checks of `proofbay doctor`: whether this machine will do for a config.

use anyhow::Result;
use bytesize::{ByteSize, GIB};
use proofbay_engine::{Condition, Engine};
use proofbay_filecoin::{CircuitId, Kind, SectorSize};
use proofbay_prover::backend;
use proofbay_prover::filecoin::compile;
use rustix::process::{Resource, getrlimit};

use crate::backend::{configured, has_driver};
use crate::config::{Config, Flags};

/// The least device memory, and the least budget, with which every 32 GiB circuit can be proved.
const DEVICE_BYTES: u64 = 15 * GIB;
const BUDGET_BYTES: u64 = 63 * GIB;

/// The result of one check.
pub struct Finding {
    /// How bad it is.
    pub level: Level,
    /// One word for what was checked.
    pub subject: &'static str,
    /// What was found, on one line.
    pub text: String,
    /// Empty if all is well.
    pub remedy: String,
}

/// How bad a finding is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    /// All is well.
    Ok,
    /// It limits this machine.
    Warning,
    /// It would stop the daemon, or fail its jobs.
    Problem,
}

struct Findings<'a>(&'a mut dyn FnMut(Finding));

impl Findings<'_> {
    fn add(&mut self, level: Level, subject: &'static str, text: String, remedy: &str) {
        let text = text.replace(char::is_control, " ");
        (self.0)(Finding { level, subject, text, remedy: remedy.into() });
    }

    fn ok(&mut self, subject: &'static str, text: String) {
        self.add(Level::Ok, subject, text, "");
    }

    fn warning(&mut self, subject: &'static str, text: String, remedy: &str) {
        self.add(Level::Warning, subject, text, remedy);
    }

    fn problem(&mut self, subject: &'static str, text: String, remedy: &str) {
        self.add(Level::Problem, subject, text, remedy);
    }
}

/// Runs every check, and reports each finding as it is made.
pub async fn examine(flags: Flags, mut report: impl FnMut(Finding)) -> Result<()> {
    let mut findings = Findings(&mut report);
    let flags = flags.with_default_config();
    let config = Config::read(&flags).or_else(|error| {
        let remedy = "correct it; the rest is checked with the defaults";
        findings.problem("config", format!("{error:#}"), remedy);
        Config::read(&Flags { config: None, ..flags })
    })?;
    for note in &config.warnings {
        findings.warning("config", note.clone(), "remove or correct the key");
    }
    driver(&mut findings);
    backends(&mut findings).await;
    devices(&mut findings, &config).await;
    let largest_key = keys(&mut findings, &config);
    memory(&mut findings, &config, largest_key);
    Ok(())
}

fn driver(findings: &mut Findings<'_>) {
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

async fn backends(findings: &mut Findings<'_>) {
    for backend in backend::installed() {
        match backend::describe(&backend).await.map(|info| info.devices.err()) {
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

/// Starts the configured backend as the daemon would, with a known-answer proof on each device.
async fn devices(findings: &mut Findings<'_>, config: &Config) {
    let started = async {
        anyhow::Ok(Engine::start(config.engine, config.startup.threads, configured(config)?).await?)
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

/// Checks each key without reading its points, and returns the largest with its file's size.
fn keys(findings: &mut Findings<'_>, config: &Config) -> Option<(u64, CircuitId)> {
    let folder = &config.keys;
    let mut largest = None;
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
                false => Ok(folder.open(circuit, &compile(circuit)?).map(drop)?),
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

fn memory(findings: &mut Findings<'_>, config: &Config, largest_key: Option<(u64, CircuitId)>) {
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
    // The file's size is a lower bound: a loaded key and the requests' share of the budget need
    // more.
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
