//! The backend that serves: choosing it at the start, and falling back to the last good one.

mod choice;
mod conformance_report;
mod record;
mod swap;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use proofbay_engine::{Engine, Failure, run_detached};
use tokio::time::timeout;

use self::choice::Snapshot;
pub(crate) use self::choice::{NotAllowed, has_driver, loadable_copy};
pub(crate) use self::conformance_report::ReportPolicy;
use self::record::Record;
use crate::config::Config;
use crate::sockets::handover::Predecessor;
use crate::writer_thread::WriterThread;

/// How long a start or a swap waits for the state folder.
const STATE_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Backends {
    /// Locked for the whole of a swap.
    lineage: tokio::sync::Mutex<Lineage>,
    standing: Mutex<Standing>,
    /// Owns the state folder's path.
    saver: Option<WriterThread<std::path::PathBuf>>,
    /// Whether the start has something to save. A record that has not answered yet must not be
    /// replaced by one that knows nothing, and a fallback must not hide the backend that was wanted.
    should_save_start: bool,
}

struct Lineage {
    record: Record,
    /// The backend that serves on trial, in place of the record's.
    canary: Option<Snapshot>,
}

/// How the backend that serves came to.
#[derive(Clone, Default)]
pub(crate) struct Standing {
    /// Why it is a saved copy, and not what was asked for.
    pub(crate) fallback_reason: Option<String>,
    /// Whether it would serve after a restart too, by the state folder.
    pub(crate) is_saved: bool,
    /// Whether it is the built-in one although nobody asked for that.
    is_cpu_by_default: bool,
}

impl Backends {
    /// Starts an engine on the backend that should serve or, if that fails, on the last good copy.
    /// A successor never falls back, since its predecessor serves on.
    pub(crate) async fn start(
        config: &Arc<Config>,
        predecessor: Option<&mut Predecessor>,
    ) -> Result<(Engine, Self)> {
        let may_fall_back = predecessor.is_none();
        let (mut record, is_readable) = load_record(config).await;
        let started = async {
            let wanted = wanted(&record, config).await?;
            anyhow::Ok((start_engine(&wanted, config, predecessor).await?, wanted))
        };
        let (engine, fallback_reason) = match started.await {
            Ok((engine, wanted)) => {
                let is_swapped = record.is_swapped(config);
                record.advance(wanted, true);
                record.set_swapped(is_swapped.then_some(config));
                (engine, None)
            }
            Err(error) if may_fall_back => {
                let reason = format!("{error:#}");
                (fall_back(&mut record, config, &reason).await.ok_or(error)?, Some(reason))
            }
            Err(error) => return Err(error),
        };

        let saver = config
            .startup
            .state
            .as_ref()
            .map(|state| WriterThread::spawn("backends", state.folder.clone()));
        let backends = Self {
            lineage: Lineage { record, canary: None }.into(),
            standing: Mutex::default(),
            saver: saver.transpose().context("cannot start a thread")?,
            should_save_start: is_readable && fallback_reason.is_none(),
        };
        backends.set_standing(&*backends.lineage.lock().await, config);
        backends.standing.lock().fallback_reason = fallback_reason;
        Ok((engine, backends))
    }

    /// Records the backend of the start, once this daemon is the one that serves.
    pub(crate) async fn save_start(&self) {
        if self.should_save_start {
            self.save(&*self.lineage.lock().await).await;
        }
    }

    pub(crate) fn standing(&self) -> Standing {
        self.standing.lock().clone()
    }

    fn set_standing(&self, Lineage { record, canary }: &Lineage, config: &Config) {
        let is_chosen =
            config.backend.path.is_some() || record.is_swapped(config) || canary.is_some();
        let is_built_in = record.current.as_ref().is_some_and(|current| current.path().is_none());
        *self.standing.lock() =
            Standing { is_cpu_by_default: is_built_in && !is_chosen, ..Standing::default() };
    }

    /// A failure here is logged, and changes nothing else.
    async fn save(&self, Lineage { record, canary }: &Lineage) {
        let Some(saver) = &self.saver else { return };
        let record = record.clone();
        let (sender, saved) = tokio::sync::oneshot::channel();
        saver.try_run(move |folder| drop(sender.send(record.save(folder))));
        match timeout(STATE_TIMEOUT, saved).await {
            Ok(Ok(Ok(()))) => self.standing.lock().is_saved = canary.is_none(),
            Ok(Ok(Err(error))) => {
                tracing::error!("cannot save the backend for a restart: {error:#}")
            }
            _ => tracing::error!(
                "cannot save the backend for a restart: the state folder does not answer"
            ),
        }
    }
}

/// Starts the backend that a daemon would, without falling back or recording anything.
pub(crate) async fn start_for_doctor(config: &Arc<Config>) -> Result<Engine> {
    let wanted = wanted(&load_record(config).await.0, config).await?;
    start_engine(&wanted, config, None).await
}

/// Also returns whether the state folder has answered.
async fn load_record(config: &Config) -> (Record, bool) {
    let Some(state) = config.startup.state.clone() else { return (Record::default(), true) };
    let loaded = timeout(STATE_TIMEOUT, run_detached(move || Record::load(&state.folder))).await;
    let has_answered = loaded.is_ok();
    let loaded = loaded.context("the state folder does not answer").and_then(|loaded| loaded?);
    let loaded = loaded
        .inspect_err(|error| tracing::error!("starting without the saved backend: {error:#}"));
    (loaded.unwrap_or_default(), has_answered)
}

async fn wanted(record: &Record, config: &Arc<Config>) -> Result<Snapshot> {
    let record = record.clone();
    let config = config.clone();
    run_detached(move || record.wanted(&config)).await?
}

async fn choice(
    snapshot: &Snapshot,
    config: &Arc<Config>,
) -> Result<proofbay_engine::BackendChoice> {
    let snapshot = snapshot.clone();
    let config = config.clone();
    run_detached(move || snapshot.choice(&config)).await?
}

async fn start_engine(
    snapshot: &Snapshot,
    config: &Arc<Config>,
    predecessor: Option<&mut Predecessor>,
) -> Result<Engine> {
    let start = |choice| Engine::start(config.engine, config.startup.threads, choice);
    match (start(choice(snapshot, config).await?).await, predecessor) {
        (Err(Failure::NoDeviceMemory(_)), Some(predecessor)) => {
            tracing::info!("the old daemon has filled a device, and is asked for room");
            predecessor.borrow_devices().await;
            Ok(start(choice(snapshot, config).await?).await?)
        }
        (started, _) => Ok(started?),
    }
}

/// Tries the saved backends. The built-in one is tried only if it was the last to serve: elsewhere a
/// card that is missing for now would leave sealing to the CPU.
async fn fall_back(record: &mut Record, config: &Arc<Config>, reason: &str) -> Option<Engine> {
    let previous = record.previous.clone().filter(|previous| previous.path().is_some());
    for snapshot in record.current.clone().into_iter().chain(previous) {
        if let Ok(engine) = start_engine(&snapshot, config, None).await {
            tracing::error!(
                "THE BACKEND CANNOT START, so the last good copy serves ({snapshot}); repair it, and then swap it in or restart: {reason}"
            );
            record.advance(snapshot, false);
            return Some(engine);
        }
    }
    None
}
