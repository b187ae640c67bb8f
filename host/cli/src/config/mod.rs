//! The daemon's config file. It takes cuzk's keys; `docs/configuration.md` lists them all.

mod reader;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytesize::{ByteSize, GIB};
use proofbay_engine::Settings;
use proofbay_filecoin::{CircuitId, KeyFolder, Kind};
use toml::Value;

use self::reader::{Parsed, Reader, count, flag, list, or_word, size, text, time, word};
use crate::address::{self, Address};
use crate::{files, logging, rpc};

const MAX_BYTES: usize = 1 << 20;

/// cuzk's keys for machinery that proofbay does not have.
const WITHOUT_EFFECT: [&str; 8] = [
    "memory.pinned_budget",
    "memory.working_memory_budget",
    "gpus.gpu_workers_per_device",
    "synthesis.partition_workers",
    "pipeline.synthesis_concurrency",
    "pipeline.max_parallel_synthesis",
    "pipeline.slot_size",
    "pipeline.max_gpu_queue_depth",
];

pub(crate) struct Config {
    pub(crate) fixed: Fixed,
    pub(crate) backend: BackendConfig,
    pub(crate) engine: Settings,
    pub(crate) params: PathBuf,
    pub(crate) preload: Vec<CircuitId>,
    pub(crate) allow_development: bool,
    pub(crate) require_report: bool,
    /// What clients on TCP must send as their bearer token.
    pub(crate) token: Option<String>,
    pub(crate) keep_results: Duration,
    pub(crate) shutdown_timeout: Duration,
    pub(crate) log_level: String,
    /// What an operator should hear about this file.
    pub(crate) notes: Vec<String>,
}

/// What only a restart changes.
#[derive(Clone, PartialEq)]
pub(crate) struct Fixed {
    pub(crate) listen: Vec<Address>,
    pub(crate) status_listen: Option<String>,
    pub(crate) threads: usize,
    pub(crate) json_log: bool,
    pub(crate) trace: Option<PathBuf>,
    pub(crate) tls: Option<Tls>,
}

/// PEM files.
#[derive(Clone, PartialEq)]
pub(crate) struct Tls {
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
    /// Who signs the clients' certificates. With none, clients need none.
    pub(crate) client_ca: Option<PathBuf>,
}

/// What a change of workers changes.
#[derive(Clone, PartialEq)]
pub(crate) struct BackendConfig {
    pub(crate) path: Option<String>,
    pub(crate) options: Vec<(String, String)>,
    pub(crate) devices: Vec<String>,
    pub(crate) reserved: Vec<(&'static str, String)>,
    pub(crate) threads: usize,
    pub(crate) watchdog: Option<Duration>,
}

impl Config {
    /// Without a file, every key has its default.
    pub(crate) fn read(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Self::parse("", proofbay_engine::memory_limit()) };
        let read =
            || Self::parse(&files::read_text(path, MAX_BYTES)?, proofbay_engine::memory_limit());
        read().with_context(|| format!("cannot use the config file {path:?}"))
    }

    fn parse(source: &str, memory_limit: u64) -> Result<Self> {
        let (mut file, mut notes) = (Reader::new(source)?, Vec::new());
        for key in WITHOUT_EFFECT {
            notes.extend(file.take(key, |_| Ok(format!("{key} has no effect in proofbay")))?);
        }
        let own_folder =
            std::env::var_os("FIL_PROOFS_PARAMETER_CACHE").filter(|path| !path.is_empty());
        let config = Self {
            fixed: Fixed::read(&mut file)?,
            backend: BackendConfig::read(&mut file)?,
            engine: engine_settings(&mut file, memory_limit, &mut notes)?,
            params: (file.take("srs.param_cache", path)?)
                .unwrap_or_else(|| own_folder.unwrap_or(KeyFolder::DEFAULT.into()).into()),
            preload: file.take("srs.preload", list(circuit))?.unwrap_or_default(),
            allow_development: file.take("srs.allow_development", flag)?.unwrap_or(false),
            require_report: file.take("backend.require_report", flag)?.unwrap_or(false),
            token: file
                .take("access.token_file", path)?
                .as_deref()
                .map(files::read_token)
                .transpose()?,
            keep_results: file
                .take("scheduler.keep_results", time)?
                .unwrap_or(Duration::from_secs(3600)),
            shutdown_timeout: file
                .take("daemon.shutdown_timeout", time)?
                .unwrap_or(Duration::from_secs(80)),
            log_level: (file.take("logging.level", |value| logging::parse_level(&text(value)?))?)
                .unwrap_or("info".into()),
            notes,
        };
        file.finish().map(|()| config)
    }
}

impl Fixed {
    fn read(file: &mut Reader) -> Result<Self> {
        let address = |value: &Value| {
            text(value)?
                .parse()
                .map_err(|_| r#""host:port" or "unix:///path", or a list of them"#.into())
        };
        let tcp = |value: &Value| match text(value)?.parse() {
            Ok(Address::Tcp(address)) => Ok(address),
            _ => Err(r#""host:port""#.into()),
        };
        let format = |value: &Value| match text(value)?.to_lowercase().as_str() {
            "json" => Ok(true),
            "" | "text" | "pretty" => Ok(false),
            _ => Err(r#""text" or "json""#.into()),
        };
        let listen = file.take("daemon.listen", list(address))?.filter(|list| !list.is_empty());
        let files = ["access.tls_cert", "access.tls_key", "access.client_ca"]
            .map(|key| file.take(key, path));
        let [certificate, key, client_ca] = files;
        let tls = match (certificate?, key?, client_ca?) {
            (Some(certificate), Some(key), client_ca) => Some(Tls { certificate, key, client_ca }),
            (None, None, None) => None,
            _ => bail!("TLS needs both access.tls_cert and access.tls_key"),
        };
        Ok(Self {
            tls,
            listen: listen.unwrap_or_else(|| vec![Address::Tcp(address::DEFAULT.into())]),
            status_listen: file.take("daemon.status_listen", or_word("", tcp))?.flatten(),
            threads: file.take("synthesis.threads", threads)?.unwrap_or(0),
            json_log: file.take("logging.format", format)?.unwrap_or(false),
            trace: file.take("logging.trace", or_word("", path))?.flatten(),
        })
    }
}

impl BackendConfig {
    fn read(file: &mut Reader) -> Result<Self> {
        let options = |value: &Value| {
            let table = value.as_table().ok_or(r#"a table such as { pinning = "pool" }"#)?;
            table.iter().map(|(name, value)| Ok((name.clone(), word(value)?))).collect()
        };
        let watchdog = |value: &Value| match time(value)? {
            Duration::ZERO => Err("a time above 0".into()),
            time => Ok(time),
        };
        Ok(Self {
            path: file.take("backend.path", text)?,
            options: file.take("backend.options", options)?.unwrap_or_default(),
            watchdog: file.take("backend.watchdog", or_word("auto", watchdog))?.flatten(),
            devices: file.take("gpus.devices", list(word))?.unwrap_or_default(),
            reserved: file.take("gpus.reserve", reservations)?.unwrap_or_default(),
            threads: file.take("gpus.gpu_threads", threads)?.unwrap_or(0),
        })
    }
}

fn engine_settings(file: &mut Reader, limit: u64, notes: &mut Vec<String>) -> Result<Settings> {
    let mut settings = Settings::default();
    let margin = file.take("memory.safety_margin", size)?.unwrap_or((5 * GIB).min(limit / 4));
    settings.budget = match file.take("memory.total_budget", or_word("auto", size))?.flatten() {
        Some(asked) if asked > limit => {
            let [asked, shown] = [asked, limit].map(ByteSize);
            notes.push(format!(
                "memory.total_budget is {asked}, but the machine or its cgroup allows only {shown}, so that is the budget"
            ));
            limit
        }
        Some(asked) => asked,
        None => {
            let [shown_margin, shown_limit] = [margin, limit].map(ByteSize);
            ensure!(
                margin < limit,
                "memory.safety_margin is {shown_margin}, and the machine or its cgroup allows only {shown_limit}; lower it"
            );
            limit - margin
        }
    };
    let milliseconds = |value: &Value| Ok(Duration::from_millis(count(value)? as u64));
    let Settings {
        eviction_min_idle,
        max_batch,
        max_batch_wait,
        sort_by_type,
        lookahead,
        max_queue,
        ..
    } = &mut settings;
    *eviction_min_idle = file.take("memory.eviction_min_idle", time)?.unwrap_or(*eviction_min_idle);
    *max_batch = file.take("scheduler.max_batch_size", count)?.unwrap_or(*max_batch);
    *max_batch_wait =
        file.take("scheduler.max_batch_wait_ms", milliseconds)?.unwrap_or(*max_batch_wait);
    *sort_by_type = file.take("scheduler.sort_by_type", flag)?.unwrap_or(*sort_by_type);
    *max_queue = file.take("scheduler.max_queue", count)?.unwrap_or(*max_queue).max(1);
    *lookahead = file.take("pipeline.synthesis_lookahead", count)?.unwrap_or(*lookahead);
    if file.take("pipeline.enabled", flag)? == Some(false) {
        *lookahead = 0;
    }
    Ok(settings)
}

fn path(value: &Value) -> Parsed<PathBuf> {
    text(value).map(PathBuf::from)
}

fn threads(value: &Value) -> Parsed<usize> {
    count(value)
        .ok()
        .filter(|&count| count <= 1024)
        .ok_or("a number up to 1024, or 0 for all CPUs".into())
}

fn circuit(value: &Value) -> Parsed<CircuitId> {
    text(value)?.parse().map_err(|_| r#"circuits such as ["porep-32g", "winning-32g"]"#.into())
}

/// Kinds by the first part of their circuits' names, or by their names in a status.
fn reservations(value: &Value) -> Parsed<Vec<(&'static str, String)>> {
    let expected =
        "a table from porep, snap, wpost or winning to devices, such as { winning = [1] }";
    let mut pairs = Vec::new();
    for (name, devices) in value.as_table().ok_or(expected)? {
        let by_circuit = format!("{name}-2k").parse().ok().map(|circuit: CircuitId| circuit.kind);
        let by_status =
            Kind::ALL.into_iter().find(|&kind| rpc::kind_name(kind).eq_ignore_ascii_case(name));
        let kind = rpc::kind_name(by_circuit.or(by_status).ok_or(expected)?);
        pairs.extend(list(word)(devices)?.into_iter().map(|device| (kind, device)));
    }
    Ok(pairs)
}
