//! The config file as it is written. cuzk's keys are accepted too. `docs/reference/configuration.md` lists
//! every key.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_aux::serde_introspection::serde_introspect;
use toml::de::{DeTable, DeValue, ValueDeserializer};
use toml::{Table, Value};

use super::value::*;
use super::{CircuitConfig, CircuitName, parse_kind};

/// cuzk's keys for features that proofbay does not have. They are accepted with a warning.
pub(super) const IGNORED_KEYS: [&str; 8] = [
    "memory.pinned_budget",
    "memory.working_memory_budget",
    "gpus.gpu_workers_per_device",
    "synthesis.partition_workers",
    "pipeline.synthesis_concurrency",
    "pipeline.max_parallel_synthesis",
    "pipeline.slot_size",
    "pipeline.max_gpu_queue_depth",
];

#[derive(Default, Deserialize)]
#[serde(default)]
#[rustfmt::skip]
pub(super) struct File {
    #[serde(rename = "daemon.listen")]                pub(super) listen: List<Listen>,
    #[serde(rename = "daemon.socket_mode")]           pub(super) socket_mode: Option<Mode>,
    #[serde(rename = "daemon.socket_group")]          pub(super) socket_group: Option<Group>,
    #[serde(rename = "daemon.status_listen")]         pub(super) status_listen: Option<TcpOrOff>,
    #[serde(rename = "daemon.shutdown_timeout")]      pub(super) shutdown_timeout: Option<Time>,
    #[serde(rename = "daemon.upload_timeout")]        pub(super) upload_timeout: Option<TimeOrAuto>,
    #[serde(rename = "daemon.kinds")]                 pub(super) kinds: List<KindName>,
    #[serde(rename = "daemon.state_dir")]             pub(super) state_dir: Option<PathOrOff>,
    #[serde(rename = "daemon.history_size")]          pub(super) history_size: Option<Size>,
    #[serde(rename = "daemon.failed_requests_size")]  pub(super) failed_requests_size: Option<Size>,
    #[serde(rename = "srs.param_cache")]              pub(super) param_cache: Option<PathBuf>,
    #[serde(rename = "srs.prepared_dir")]             pub(super) prepared_dir: Option<PathBuf>,
    #[serde(rename = "srs.manifest")]                 pub(super) manifest: Option<PathBuf>,
    #[serde(rename = "srs.preload")]                  pub(super) preload: List<Circuit>,
    #[serde(rename = "srs.allow_development")]        pub(super) allow_development: bool,
    #[serde(rename = "backend.path")]                 pub(super) backend: Option<String>,
    #[serde(rename = "backend.options")]              pub(super) options: BTreeMap<String, ScalarText>,
    #[serde(rename = "backend.canary")]               pub(super) canary: Option<Count>,
    #[serde(rename = "backend.watchdog")]             pub(super) watchdog: Option<TimeOrAuto>,
    #[serde(rename = "backend.probe_interval")]       pub(super) probe_interval: Option<TimeOrOff>,
    #[serde(rename = "backend.require_report")]       pub(super) require_report: bool,
    #[serde(rename = "backend.trusted_keys")]         pub(super) trusted_keys: List<TrustedKey>,
    #[serde(rename = "backend.report_must_match")]    pub(super) report_must_match: bool,
    #[serde(rename = "gpus.devices")]                 pub(super) devices: List<ScalarText>,
    #[serde(rename = "gpus.reserve")]                 pub(super) reserve: BTreeMap<KindName, List<ScalarText>>,
    #[serde(rename = "gpus.gpu_threads")]             pub(super) gpu_threads: Option<Threads>,
    #[serde(rename = "memory.total_budget")]          pub(super) total_budget: Option<SizeOrAuto>,
    #[serde(rename = "memory.safety_margin")]         pub(super) safety_margin: Option<Size>,
    #[serde(rename = "memory.eviction_min_idle")]     pub(super) eviction_min_idle: Option<Time>,
    #[serde(rename = "scheduler.max_batch_size")]     pub(super) max_batch_size: Option<Count>,
    #[serde(rename = "scheduler.max_batch_wait_ms")]  pub(super) max_batch_wait_ms: Option<Count>,
    #[serde(rename = "scheduler.sort_by_type")]       pub(super) sort_by_type: bool,
    #[serde(rename = "scheduler.max_queue")]          pub(super) max_queue: Option<Count>,
    #[serde(rename = "scheduler.keep_results")]       pub(super) keep_results: Option<Time>,
    #[serde(rename = "scheduler.winning_backup")]     pub(super) winning_backup: Option<bool>,
    #[serde(rename = "synthesis.threads")]            pub(super) synthesis_threads: Option<Threads>,
    #[serde(rename = "pipeline.enabled")]             pub(super) pipeline_enabled: Option<bool>,
    #[serde(rename = "pipeline.synthesis_lookahead")] pub(super) lookahead: Option<Count>,
    #[serde(rename = "access.allow")]                 pub(super) allow: List<Network>,
    #[serde(rename = "access.token_file")]            pub(super) token_file: Option<PathBuf>,
    #[serde(rename = "access.tls_cert")]              pub(super) tls_cert: Option<PathBuf>,
    #[serde(rename = "access.tls_key")]               pub(super) tls_key: Option<PathBuf>,
    #[serde(rename = "access.client_ca")]             pub(super) client_ca: Option<PathBuf>,
    #[serde(rename = "logging.level")]                pub(super) log_level: Option<Level>,
    #[serde(rename = "logging.format")]               pub(super) log_is_json: Option<IsJson>,
    #[serde(rename = "logging.trace")]                pub(super) trace: Option<PathOrOff>,
    #[serde(skip)]                                    pub(super) circuits: BTreeMap<CircuitName, CircuitConfig>,
    /// Those of [`IGNORED_KEYS`] that the file sets.
    #[serde(skip)]                                    pub(super) ignored_keys: Vec<&'static str>,
}

impl File {
    /// Keys can be in any letter case. The error names every wrong key, each with its line.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let (mut values, lines) = flatten(text)?;
        let mut problems = Vec::new();
        let mut circuits = BTreeMap::new();
        values.retain(|key, value| {
            let Some(name) = key.strip_prefix("circuits.") else { return true };
            match circuit(name, value.clone()) {
                Ok((name, circuit)) => drop(circuits.insert(name, circuit)),
                Err(problem) => problems.push((lines[key], format!("{key:?}: {problem}"))),
            }
            false
        });
        problems.extend(
            values.iter().filter_map(|(key, value)| Some((lines[key], problem(key, value)?))),
        );
        problems.sort();
        let problems = problems.iter().map(|(line, problem)| format!("line {line}: {problem}"));
        let problems = problems.collect::<Vec<_>>().join(". And ");
        ensure!(problems.is_empty(), problems);

        let file = Self::deserialize(values.clone())?;
        let ignored_keys =
            IGNORED_KEYS.into_iter().filter(|key| values.contains_key(*key)).collect();
        Ok(Self { circuits, ignored_keys, ..file })
    }
}

fn circuit(name: &str, table: Value) -> Result<(CircuitName, CircuitConfig), String> {
    if parse_kind(name).is_some() || name.parse::<proofbay_filecoin::CircuitId>().is_ok() {
        return Err(
            "that is the name of a kind, or of one of Filecoin's circuits; choose another".into()
        );
    }
    Ok((name.parse()?, CircuitConfig::parse(table)?))
}

/// What is wrong with one key or its value.
fn problem(key: &str, value: &Value) -> Option<String> {
    let known = || serde_introspect::<File>().iter().chain(&IGNORED_KEYS).copied();
    if known().all(|known| known != key) {
        let hint = match nearest_key(key, known) {
            Some(near) => format!("did you mean {near}?"),
            None => "docs/reference/configuration.md lists them".into(),
        };
        return Some(format!("there is no key {key:?}; {hint}"));
    }
    let error = File::deserialize(Table::from_iter([(key.into(), value.clone())])).err()?;
    Some(format!("{key} is {value}; {}", error.message()))
}

/// The file's values, and their lines, by `section.key` in lower case.
fn flatten(text: &str) -> Result<(Table, BTreeMap<String, usize>)> {
    let line_at =
        |offset: usize| 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    let syntax = |error: toml::de::Error| {
        let line = line_at(error.span().map_or(0, |span| span.start));
        let source: String =
            text.lines().nth(line - 1).unwrap_or_default().trim().chars().take(80).collect();
        anyhow!("line {line}: {}, in {source:?}", error.message())
    };
    let mut values = Table::new();
    let mut lines = BTreeMap::new();
    for (section, contents) in DeTable::parse(text).map_err(syntax)?.into_inner() {
        let entries = match contents.get_ref() {
            DeValue::Table(table) => table
                .iter()
                .map(|(key, value)| (format!("{section}.{key}"), key.span(), value.clone()))
                .collect(),
            _ => vec![(section.to_string(), section.span(), contents)],
        };
        for (key, span, value) in entries {
            let line = line_at(span.start);
            if lines.insert(key.to_lowercase(), line).is_some() {
                bail!("line {line}: {key:?} is given twice; keep one");
            }
            let value = Value::deserialize(ValueDeserializer::from(value)).map_err(syntax)?;
            values.insert(key.to_lowercase(), value);
        }
    }
    Ok((values, lines))
}

/// Suggests a known key: a key of the same name in another section, or else the closest spelling.
fn nearest_key<I>(key: &str, known: impl Fn() -> I) -> Option<&'static str>
where
    I: Iterator<Item = &'static str>,
{
    let misplaced = known().find(|known| known.rsplit('.').next() == key.rsplit('.').next());
    misplaced.or_else(|| proofbay_runtime::nearest(key, known()))
}
