//! The daemon's config: its file and its flags, checked, and with the defaults filled in.

mod circuits;
mod file;
mod kinds;
mod reports;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytesize::{ByteSize, GIB, MIB};
use ipnet::IpNet;
use proofbay_client::{Address, files};
use proofbay_engine::{EngineSettings, Failure, SettingNames, memory_limit};
use proofbay_filecoin::{CircuitId, KeyFolder, Manifest};
use proofbay_prover::filecoin::{KeyPolicy, default_params_folder};
use serde::Serialize;

pub(crate) use self::circuits::{CircuitConfig, CircuitName, Witnesses};
use self::file::File;
pub(crate) use self::kinds::{KeyName, Kind, is_post, kind_name, parse_kind};
pub(crate) use self::reports::{Report, ReportPolicy};
use self::value::KindName;
pub use self::value::parse_level;

const MAX_BYTES: usize = 1 << 20;
/// The default of `backend.canary`: 20 partitions, which is two large PoReps.
const DEFAULT_CANARY: usize = 20;

/// Where cuzk looks for its config, so that its command line works unchanged.
const CUZK_CONFIG: &str = "/data/zk/cuzk.toml";

/// What the command line says. Each value that is given overrides the file's.
#[derive(Clone, Default)]
#[allow(missing_docs, reason = "they are the flags of the same names")]
pub struct Flags {
    pub config: Option<PathBuf>,
    pub listen: Vec<Address>,
    pub log_level: Option<String>,
    pub trace: Option<PathBuf>,
    pub params: Option<PathBuf>,
    pub manifest: Option<PathBuf>,
    pub backend: Option<String>,
    pub take_over: bool,
}

pub(crate) struct Config {
    pub(crate) startup: StartupConfig,
    pub(crate) backend: BackendConfig,
    /// The number of partitions that a new backend must prove as a canary.
    pub(crate) canary: usize,
    pub(crate) engine: EngineSettings,
    pub(crate) params: PathBuf,
    pub(crate) prepared: PathBuf,
    /// A manifest that lists the keys of a network other than Filecoin's.
    pub(crate) manifest: Option<PathBuf>,
    /// Where Filecoin's keys are, and which are accepted. Its `folder` is built from `params`, `prepared` and
    /// `manifest`, and caches the SRS once that has been read.
    pub(crate) keys: KeyPolicy,
    /// The kinds that the daemon accepts. An empty list means no restriction.
    pub(crate) kinds: Vec<Kind>,
    pub(crate) preload: Vec<CircuitId>,
    pub(crate) circuits: BTreeMap<CircuitName, CircuitConfig>,
    /// Set if a library needs a conformance report.
    pub(crate) reports: Option<ReportPolicy>,
    /// What clients on TCP must send as their bearer token.
    pub(crate) token: Option<String>,
    /// The networks, in addition to the private ranges, that may send jobs without a token or a certificate.
    pub(crate) allow: Vec<IpNet>,
    pub(crate) keep_results: Duration,
    pub(crate) shutdown_timeout: Duration,
    pub(crate) upload_timeout: Duration,
    pub(crate) log_level: String,
    /// Warnings about the file.
    pub(crate) warnings: Vec<String>,
}

/// The settings that change only at a restart.
#[derive(Clone, PartialEq)]
pub(crate) struct StartupConfig {
    /// The gRPC addresses. Empty if neither the flags nor the file give any.
    pub(crate) listen: Vec<Address>,
    pub(crate) socket_access: SocketAccess,
    pub(crate) status_listen: Option<String>,
    pub(crate) threads: usize,
    pub(crate) json_log: bool,
    pub(crate) trace: Option<PathBuf>,
    pub(crate) tls: Option<Tls>,
    pub(crate) state: Option<StateConfig>,
}

/// Who may open a Unix socket that the daemon binds. Without `mode` the daemon's umask applies, and without
/// `group` the daemon's own group.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct SocketAccess {
    pub(crate) mode: Option<u32>,
    pub(crate) group: Option<u32>,
}

/// The folder for data that should outlast the daemon, and the size limits of that data.
#[derive(Clone, PartialEq)]
pub(crate) struct StateConfig {
    pub(crate) folder: PathBuf,
    /// Whether `daemon.state_dir` names the folder. If not, `folder` is a default, and the daemon may use a
    /// numbered subfolder while another daemon owns the default.
    pub(crate) is_named: bool,
    pub(crate) history_bytes: u64,
    pub(crate) request_bytes: u64,
}

/// PEM files.
#[derive(Clone, PartialEq)]
pub(crate) struct Tls {
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
    /// The CA of the clients' certificates. With `None`, clients need no certificate.
    pub(crate) client_ca: Option<PathBuf>,
}

/// The settings whose change replaces the worker processes.
#[derive(Clone, PartialEq, Serialize)]
pub(crate) struct BackendConfig {
    pub(crate) path: Option<String>,
    pub(crate) options: Vec<(String, String)>,
    pub(crate) devices: Vec<String>,
    pub(crate) reserved: Vec<(&'static str, String)>,
    pub(crate) threads: usize,
    pub(crate) watchdog: Option<Duration>,
}

impl Flags {
    /// Falls back to cuzk's config file, if the flags name no config and cuzk's file exists.
    pub(crate) fn with_default_config(self) -> Self {
        let default = || Path::new(CUZK_CONFIG).exists().then(|| CUZK_CONFIG.into());
        Self { config: self.config.or_else(default), ..self }
    }
}

impl Config {
    /// Reads the config file that `flags` name. Without a file, every key has its default.
    pub(crate) fn read(flags: &Flags) -> Result<Self> {
        Self::read_for(flags, memory_limit())
    }

    /// Like [`Self::read`], for a machine with `memory` bytes.
    pub(crate) fn read_for(flags: &Flags, memory: u64) -> Result<Self> {
        let Some(path) = &flags.config else { return Self::parse("", flags, memory) };
        let read = || Self::parse(&files::read_text(path, MAX_BYTES)?, flags, memory);
        read().with_context(|| format!("cannot use the config file {path:?}"))
    }

    pub(crate) fn takes(&self, kind: impl Into<Kind>) -> bool {
        match kind.into() {
            Kind::Circom => !self.circuits.is_empty(),
            kind => self.kinds.is_empty() || self.kinds.contains(&kind),
        }
    }

    /// The kinds that statuses show: Filecoin's always, and circom if there is a circuit.
    pub(crate) fn shown_kinds(&self) -> impl Iterator<Item = Kind> {
        Kind::ALL.into_iter().filter(|&kind| kind != Kind::Circom || self.takes(kind))
    }

    /// Every key that a job could ask for.
    pub(crate) fn key_names(&self) -> impl Iterator<Item = KeyName> {
        CircuitId::all()
            .map(KeyName::Filecoin)
            .chain(self.circuits.keys().copied().map(KeyName::Circom))
    }

    /// Whether both configs read Filecoin's keys from the same files and accept the same keys, so that a key
    /// loaded under `other` remains valid.
    pub(crate) fn has_same_keys(&self, other: &Self) -> bool {
        self.keys == other.keys
    }

    pub(crate) fn parse(source: &str, flags: &Flags, memory_limit: u64) -> Result<Self> {
        let file = File::parse(source)?;
        let flags = flags.clone();
        let mut warnings: Vec<_> = file
            .ignored_keys
            .iter()
            .map(|key| format!("{key} has no effect in proofbay"))
            .collect();
        let engine = engine_settings(&file, budget(&file, memory_limit, &mut warnings)?);

        let tls = match (file.tls_cert, file.tls_key, file.client_ca) {
            (Some(certificate), Some(key), client_ca) => Some(Tls { certificate, key, client_ca }),
            (None, None, None) => None,
            _ => bail!("TLS needs both access.tls_cert and access.tls_key"),
        };
        let listen = [flags.listen, file.listen.0.into_iter().map(|address| address.0).collect()];
        let listen: Vec<_> = listen.into_iter().find(|list| !list.is_empty()).unwrap_or_default();
        let is_named = file.state_dir.is_some();
        let state_folder = file.state_dir.map_or_else(|| default_state_folder(&listen), |it| it.0);
        let group = file.socket_group.map(|group| group.0);
        // An operator names a group so that its members can connect. The usual umask would forbid that, so
        // with a group the mode defaults to 0660.
        let mode = file.socket_mode.map(|mode| mode.0).or(group.map(|_| 0o660));
        let startup = StartupConfig {
            listen,
            socket_access: SocketAccess { mode, group },
            status_listen: file.status_listen.and_then(|address| address.0),
            threads: file.synthesis_threads.map_or(0, |threads| threads.0),
            json_log: file.log_is_json.is_some_and(|is_json| is_json.0),
            trace: flags.trace.or(file.trace.and_then(|path| path.0)),
            tls,
            state: state_folder.map(|folder| StateConfig {
                folder,
                is_named,
                history_bytes: file.history_size.map_or(256 * MIB, |size| size.0),
                request_bytes: file.failed_requests_size.map_or(2 * GIB, |size| size.0),
            }),
        };
        let reserved = file.reserve.into_iter().flat_map(|(KindName((kind, _)), devices)| {
            devices.0.into_iter().map(move |device| (kind_name(kind), device.0))
        });
        let backend = BackendConfig {
            path: flags.backend.or(file.backend),
            options: file.options.into_iter().map(|(name, value)| (name, value.0)).collect(),
            devices: file.devices.0.into_iter().map(|device| device.0).collect(),
            reserved: reserved.collect(),
            threads: file.gpu_threads.map_or(0, |threads| threads.0),
            watchdog: file.watchdog.and_then(|time| time.0),
        };
        let params = flags.params.or(file.param_cache).unwrap_or_else(default_params_folder);
        let prepared = file.prepared_dir.unwrap_or(params.clone());
        let manifest = flags.manifest.or(file.manifest);
        let listed = manifest.as_deref().map(Manifest::read).transpose()?.unwrap_or_default();
        let folder = KeyFolder::new(&params).with_prepared_folder(&prepared).with_manifest(listed);
        let mut keys = KeyPolicy::new(folder);
        keys.require_production = !file.allow_development;
        let trusted_keys = file.trusted_keys.0.into_iter().map(|key| key.0).collect();
        let policy = ReportPolicy { trusted_keys, must_match: file.report_must_match };
        let kinds = Vec::from_iter(file.kinds.0.into_iter().map(|KindName((kind, _))| kind));
        let mut circuits = file.circuits;
        circuits
            .values_mut()
            .for_each(|circuit| circuit.allows_development = file.allow_development);
        let lists_circom = kinds.contains(&Kind::Circom);
        ensure!(
            kinds.is_empty() || lists_circom != circuits.is_empty(),
            "daemon.kinds must list circom exactly when there is a [circuits.NAME]"
        );
        Ok(Self {
            startup,
            backend,
            canary: file.canary.map_or(DEFAULT_CANARY, |count| count.0),
            engine,
            keys,
            kinds,
            circuits,
            params,
            prepared,
            manifest,
            preload: file.preload.0.into_iter().map(|circuit| circuit.0).collect(),
            reports: (file.require_report || policy != ReportPolicy::default()).then_some(policy),
            token: file.token_file.as_deref().map(files::read_token).transpose()?,
            allow: file.allow.0.into_iter().map(|network| network.0).collect(),
            keep_results: file.keep_results.map_or(Duration::from_secs(3600), |time| time.0),
            shutdown_timeout: file.shutdown_timeout.map_or(Duration::from_secs(80), |time| time.0),
            upload_timeout: file
                .upload_timeout
                .and_then(|time| time.0)
                .unwrap_or(Duration::from_secs(20)),
            log_level: flags
                .log_level
                .or(file.log_level.map(|level| level.0))
                .unwrap_or("info".into()),
            warnings,
        })
    }
}

/// The unit's `STATE_DIRECTORY` under systemd. Otherwise a folder under `XDG_STATE_HOME` that is named after
/// the first listening address.
fn default_state_folder(listen: &[Address]) -> Option<PathBuf> {
    let of_unit = std::env::var_os("STATE_DIRECTORY").unwrap_or_default();
    let of_unit = std::env::split_paths(&of_unit).find(|folder| folder.is_absolute());
    let address = listen.first().cloned().unwrap_or_default().absolute().to_string();
    let name =
        address.replace("unix://", "unix").replace(|c: char| !c.is_alphanumeric() && c != '.', "-");
    of_unit.or_else(|| Some(dirs::state_dir()?.join("proofbay").join(format!("{name:.200}"))))
}

/// The memory budget, which is never more than the machine's or the cgroup's `limit`.
fn budget(file: &File, limit: u64, warnings: &mut Vec<String>) -> Result<u64> {
    let shown_limit = ByteSize(limit);
    let Some(asked) = file.total_budget.as_ref().and_then(|size| size.0) else {
        let margin = file.safety_margin.as_ref().map_or((5 * GIB).min(limit / 4), |size| size.0);
        ensure!(
            margin < limit,
            "memory.safety_margin is {}, and the machine or its cgroup allows only {shown_limit}; lower it",
            ByteSize(margin)
        );
        return Ok(limit - margin);
    };
    if asked > limit {
        warnings.push(format!(
            "memory.total_budget is {}, but the machine or its cgroup allows only {shown_limit}, so that is the budget",
            ByteSize(asked)
        ));
    }
    Ok(asked.min(limit))
}

fn engine_settings(file: &File, budget: u64) -> EngineSettings {
    let mut settings = EngineSettings::default();
    settings.budget = budget;
    settings.sort_by_type = file.sort_by_type;
    settings.backups = file.winning_backup.unwrap_or(true);
    settings.probe_interval =
        file.probe_interval.as_ref().map_or(Some(Duration::from_secs(10)), |time| time.0);
    if let Some(time) = &file.eviction_min_idle {
        settings.eviction_min_idle = time.0;
    }
    if let Some(count) = &file.max_batch_size {
        settings.max_batch = count.0;
        settings.batch_ready = false;
    }
    if let Some(milliseconds) = &file.max_batch_wait_ms {
        settings.max_batch_wait = Duration::from_millis(milliseconds.0 as u64);
    }
    if let Some(count) = &file.max_queue {
        settings.max_queue = count.0.max(1);
    }
    if let Some(count) = &file.lookahead {
        settings.lookahead = count.0;
    }
    if file.pipeline_enabled == Some(false) {
        settings.lookahead = 0;
    }
    settings
}

/// Describes a failure for an operator, with the config's keys named in the remedy.
pub(crate) fn explain(failure: &Failure) -> String {
    failure.describe(SettingNames {
        max_queue: "scheduler.max_queue",
        budget: "memory.total_budget",
        reserved: "gpus.reserve",
    })
}
