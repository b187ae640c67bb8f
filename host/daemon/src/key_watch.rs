//! What is known of each key's files, kept up to date away from the threads that serve.
//!
//! The key folder may be on storage that hangs. So only a thread of this module's looks at it, and
//! readiness is judged from what that thread has last seen.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use proofbay_engine::{BoxError, Event, run_detached};
use proofbay_filecoin::{CircuitId, Kind, SectorSize};
use proofbay_groth16::{KeyFile, KeyForm};
use tokio::sync::Notify;

use crate::Daemon;
use crate::config::Config;

const SCAN_INTERVAL: Duration = Duration::from_secs(2);
/// A scan takes milliseconds, so after this long the folder counts as not answering.
const SCAN_TIMEOUT: Duration = Duration::from_secs(3);
/// A failed preload is tried again after pauses that double, from the first of these to the second.
const MIN_RETRY_PAUSE: Duration = Duration::from_secs(2);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(3600);

/// The circuits that have a `.params` or a prepared file.
#[derive(Clone, Default)]
pub(crate) struct KeyFiles(BTreeMap<CircuitId, KeyFileState>);

#[derive(Clone, PartialEq)]
struct KeyFileState {
    /// The inode, length and ctime of the `.params`, the `.vk` and the prepared file.
    version: [Option<(u64, u64, i64, i64)>; 3],
    problem: Option<String>,
}

impl KeyFiles {
    /// Checks the files that differ from those `known`, as far as that needs no circuit.
    /// `best_form` is the backend's.
    pub(crate) fn scan(config: &Config, best_form: KeyForm, known: &Self) -> Self {
        let folder = &config.keys.folder;
        let state = |circuit| {
            let paths = [
                folder.params_path(circuit),
                folder.vk_path(circuit),
                folder.prepared_path(circuit),
            ];
            let version = paths.each_ref().map(|path| {
                path.metadata()
                    .ok()
                    .map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
            });
            version[0].or(version[2])?;
            let sound = known
                .0
                .get(&circuit)
                .filter(|state| state.version == version && state.problem.is_none());
            let check = || {
                config.keys.check(circuit)?;
                match folder.open_prepared(circuit) {
                    Some(Ok(key)) if key.form() <= best_form => Ok::<_, BoxError>(()),
                    Some(Err(error)) if version[0].is_none() => Err(error.into()),
                    _ => Ok(KeyFile::check_length(&paths[0], &paths[1])?),
                }
            };
            let checked =
                || KeyFileState { version, problem: check().err().map(|e| e.to_string()) };
            Some((circuit, sound.cloned().unwrap_or_else(checked)))
        };
        Self(CircuitId::all().filter_map(state).collect())
    }

    pub(crate) fn circuits(&self) -> impl Iterator<Item = CircuitId> {
        self.0.keys().copied()
    }

    /// The circuits that stand for a kind: those to be preloaded or, with none, the largest here.
    pub(crate) fn served(&self, config: &Config, kind: Kind) -> Vec<CircuitId> {
        let mut circuits = config.preload.clone();
        circuits.retain(|circuit| circuit.kind == kind);
        if circuits.is_empty() {
            let present = self.circuits().filter(|circuit| circuit.kind == kind);
            circuits.extend(present.max_by_key(|circuit| circuit.size));
        }
        circuits
    }

    fn problem(&self, config: &Config, circuit: CircuitId) -> Option<String> {
        let missing = || {
            let path = config.keys.folder.params_path(circuit);
            Some(format!("{path:?} does not exist; run `proofbay params fetch {circuit}`"))
        };
        self.0.get(&circuit).map_or_else(missing, |state| state.problem.clone())
    }

    /// The config's keys, and any 32 or 64 GiB WinningPoSt key here even if it is not listed:
    /// loading that on demand could miss a block's deadline.
    fn to_preload(&self, config: &Config) -> Vec<CircuitId> {
        let is_urgent = |circuit: &CircuitId| {
            circuit.kind == Kind::WinningPoSt
                && circuit.size >= SectorSize::GiB32
                && config.takes(circuit.kind)
                && !config.preload.contains(circuit)
        };
        let mut circuits = config.preload.clone();
        circuits.extend(self.circuits().filter(is_urgent));
        circuits.sort_by_key(|circuit| circuit.kind != Kind::WinningPoSt);
        circuits
    }
}

#[derive(Default)]
pub(crate) struct KeyWatch {
    pub(crate) seen: Mutex<Seen>,
    reloaded: Notify,
    /// Signalled after each scan and each preload.
    progress: Notify,
}

#[derive(Default)]
pub(crate) struct Seen {
    /// None until the folder of this config has answered.
    files: Option<KeyFiles>,
    /// When the scan that is under way began.
    scanning_since: Option<Instant>,
    /// What has gone wrong with a key in the engine, by its circuit's name.
    faults: BTreeMap<String, String>,
    preloading: BTreeSet<CircuitId>,
    /// For each key whose last preload has failed: when, and the pause before the next.
    failed_preloads: BTreeMap<CircuitId, (Instant, Duration)>,
}

impl Seen {
    pub(crate) fn served(&self, config: &Config, kind: Kind) -> Vec<CircuitId> {
        self.files.as_ref().unwrap_or(&KeyFiles::default()).served(config, kind)
    }

    /// What would fail a job under this key. One that `is_resident` does not need its files.
    pub(crate) fn problem(
        &self,
        config: &Config,
        circuit: CircuitId,
        is_resident: bool,
    ) -> Option<String> {
        let of_files =
            || self.silence(config).or_else(|| self.files.as_ref()?.problem(config, circuit));
        let fault = self.faults.get(&circuit.to_string()).cloned();
        fault.or_else(|| (!is_resident).then(of_files)?)
    }

    /// Says so if the key folder does not answer.
    pub(crate) fn silence(&self, config: &Config) -> Option<String> {
        let silent = self.scanning_since.map_or(Duration::ZERO, |since| since.elapsed());
        (silent > SCAN_TIMEOUT || self.files.is_none()).then(|| {
            format!(
                "the key folder {:?} has not answered for {} s; check its storage",
                config.params,
                silent.as_secs()
            )
        })
    }

    pub(crate) fn is_preloading(&self, circuit: CircuitId) -> bool {
        self.preloading.contains(&circuit)
    }

    fn is_retry_due(&self, circuit: CircuitId) -> bool {
        let failure = self.failed_preloads.get(&circuit);
        !self.is_preloading(circuit) && failure.is_some_and(|(at, pause)| at.elapsed() > *pause)
    }

    fn preload_ended(&mut self, circuit: CircuitId, has_failed: bool) {
        self.preloading.remove(&circuit);
        let last = self.failed_preloads.remove(&circuit);
        let pause = last.map_or(MIN_RETRY_PAUSE, |(_, pause)| MAX_RETRY_PAUSE.min(2 * pause));
        // Without a fault it only lacked room, and the next job that needs it makes that.
        if has_failed && self.faults.contains_key(&circuit.to_string()) {
            self.failed_preloads.insert(circuit, (Instant::now(), pause));
        }
    }
}

impl KeyWatch {
    pub(crate) fn observe(&self, event: &Event) {
        match event {
            Event::KeyFailed { name, error, .. } => {
                self.seen.lock().faults.insert(name.clone(), error.clone());
            }
            Event::KeyRead { name, .. } | Event::PartitionProved { key: name, .. } => {
                self.seen.lock().faults.remove(name);
            }
            _ => {}
        }
    }

    /// Under another backend or config, the folder is scanned anew, every key gets another chance,
    /// and those to be preloaded are.
    pub(crate) fn start_over(&self) {
        self.seen.lock().faults.clear();
        self.reloaded.notify_one();
    }

    /// Waits for the first scan, but not for a folder that does not answer.
    pub(crate) async fn until_scanned(&self) {
        let _ = tokio::time::timeout(SCAN_TIMEOUT, self.until(|seen| seen.files.is_some())).await;
    }

    pub(crate) async fn until_winning_keys_are_preloaded(&self) {
        self.until(|seen| seen.preloading.iter().all(|c| c.kind != Kind::WinningPoSt)).await;
    }

    async fn until(&self, holds: impl Fn(&Seen) -> bool) {
        loop {
            let progress = self.progress.notified();
            if holds(&self.seen.lock()) {
                return;
            }
            progress.await;
        }
    }
}

impl Daemon {
    /// Scans the key folder for ever. It preloads keys at the start, after a reload or a swap, when
    /// the file of one that is not in memory has changed, and some time after a failure.
    pub(crate) async fn watch_keys(self: Arc<Self>) {
        let mut folder = self.config().params.clone();
        loop {
            let config = self.config();
            if std::mem::replace(&mut folder, config.params.clone()) != config.params {
                self.keys.seen.lock().files = None;
            }
            tokio::select! {
                () = self.scan_repeatedly(config) => {}
                () = self.keys.reloaded.notified() => {}
            }
        }
    }

    async fn scan_repeatedly(self: &Arc<Self>, config: Arc<Config>) {
        let mut known: Option<KeyFiles> = None;
        loop {
            let Some(files) = self.scan(&config, known.clone().unwrap_or_default()).await else {
                tokio::time::sleep(SCAN_INTERVAL).await;
                continue;
            };
            let has_changed = |circuit: &CircuitId| {
                known.as_ref().is_some_and(|known| known.0.get(circuit) != files.0.get(circuit))
            };
            let mut preload = files.to_preload(&config);
            preload.retain(|circuit| {
                let is_due = has_changed(circuit) || self.keys.seen.lock().is_retry_due(*circuit);
                known.is_none() || is_due && files.problem(&config, *circuit).is_none()
            });
            {
                let mut seen = self.keys.seen.lock();
                for circuit in CircuitId::all().filter(has_changed) {
                    seen.faults.remove(&circuit.to_string());
                }
                seen.preloading.extend(&preload);
                seen.files = Some(files.clone());
            }
            self.keys.progress.notify_waiters();
            tokio::spawn(self.clone().preload(preload));
            known = Some(files);
            tokio::time::sleep(SCAN_INTERVAL).await;
        }
    }

    /// None if no thread could be started.
    async fn scan(&self, config: &Arc<Config>, known: KeyFiles) -> Option<KeyFiles> {
        self.keys.seen.lock().scanning_since = Some(Instant::now());
        let own_config = config.clone();
        let form = self.engine.status().backend.best_key_form;
        let mut scan =
            std::pin::pin!(run_detached(move || KeyFiles::scan(&own_config, form, &known)));
        let files = match tokio::time::timeout(SCAN_TIMEOUT, &mut scan).await {
            Ok(files) => files,
            Err(_) => {
                let folder = &config.params;
                tracing::error!(
                    "the key folder {folder:?} does not answer; jobs whose key is not in memory wait for it"
                );
                let files = scan.await;
                tracing::info!("the key folder answers again");
                files
            }
        };
        self.keys.seen.lock().scanning_since = None;
        files.ok()
    }

    async fn preload(self: Arc<Self>, circuits: Vec<CircuitId>) {
        for circuit in circuits {
            let outcome = self.engine.preload(Arc::new(self.key(circuit))).await;
            match &outcome {
                Ok(true) => {}
                Ok(false) => tracing::info!("preloaded {circuit}"),
                Err(failure) => tracing::error!("cannot preload {circuit}: {failure}"),
            }
            self.keys.seen.lock().preload_ended(circuit, outcome.is_err());
            self.keys.progress.notify_waiters();
        }
    }
}
