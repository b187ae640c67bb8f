//! The daemon's access to the state folder. All I/O runs on other threads and has a timeout, so storage that
//! hangs cannot stop the daemon.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use proofbay_engine::run_detached;
use tokio::time::timeout;

use super::build::{Build, has_card};
use super::record::Record;
use super::state_folder::{self, InUse, StateFolder};
use crate::config::Config;
use crate::observe::writer_thread::WriterThread;

/// How long anything waits for the state folder.
const STATE_TIMEOUT: Duration = Duration::from_secs(3);
/// Loading has a longer timeout, because it also reads and hashes the saved libraries, perhaps from a cold
/// disk.
const LOAD_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct State {
    /// `None` if the config has no state folder, or the folder could not be claimed.
    folder: Option<(PathBuf, WriterThread<StateFolder>)>,
    /// Whether the last write failed. Only the first of a run of failures is logged.
    is_failing: AtomicBool,
    /// Whether the folder may hold a record that this daemon could not read. If so, the daemon never saves,
    /// so that the unread record is not overwritten.
    has_unread_record: AtomicBool,
}

impl State {
    /// Claims the state folder. `predecessors` is the folder of the daemon being replaced, if there is one.
    ///
    /// This fails only if another daemon owns the folder that the config names. After any other error the
    /// daemon runs without a state folder, because refusing to start would mean no proofs at all.
    pub(crate) async fn claim(config: &Config, predecessors: Option<PathBuf>) -> Result<Self> {
        let Some(state) = config.startup.state.clone() else { return Ok(Self::default()) };
        let claimed = within_time(STATE_TIMEOUT, move || {
            let folder = StateFolder::claim(&state, predecessors.as_deref())?;
            Ok((folder.path().to_owned(), WriterThread::spawn("state", folder)?))
        });
        match claimed.await {
            Ok(folder) => Ok(Self { folder: Some(folder), ..Self::default() }),
            Err(error) if error.is::<InUse>() => Err(error),
            Err(error) => {
                tracing::error!(
                    "starting without the saved backend, and no swap will last over a restart: {error:#}; repair that, or set daemon.state_dir"
                );
                Ok(Self::default())
            }
        }
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        self.folder.as_ref().map(|(path, _)| &**path)
    }

    /// Loads the record from `folder`. Returns an empty record if it cannot be read.
    pub(crate) async fn load(&self, folder: Option<&Path>) -> Record {
        let Some(folder) = folder.map(Path::to_owned) else { return Record::default() };
        let loaded = within_time(LOAD_TIMEOUT, move || state_folder::load(&folder)).await;
        loaded.unwrap_or_else(|error| {
            let is_damaged = error.is::<serde_json::Error>();
            self.has_unread_record.store(!is_damaged, Ordering::Relaxed);
            let sequel =
                if is_damaged { "" } else { "; no swap is saved until a restart can read it" };
            tracing::error!("starting without the saved backend: {error:#}{sequel}");
            Record::default()
        })
    }

    /// Returns whether the record has been written.
    pub(super) async fn save(&self, record: Record) -> bool {
        let is_writable = !self.has_unread_record.load(Ordering::Relaxed);
        let Some((_, thread)) = self.folder.as_ref().filter(|_| is_writable) else { return false };
        let saved = timeout(STATE_TIMEOUT, thread.ask(move |folder| folder.save(&record))).await;
        let saved = saved.ok().flatten().context("the state folder does not answer").flatten();
        let was_failing = self.is_failing.swap(saved.is_err(), Ordering::Relaxed);
        match &saved {
            Ok(()) if was_failing => tracing::info!("the backend is saved for a restart again"),
            Err(error) if !was_failing => {
                tracing::error!("cannot save the backend for a restart: {error:#}");
            }
            _ => {}
        }
        saved.is_ok()
    }

    /// Leaves the folder to the next daemon.
    pub(crate) async fn unlock(&self) {
        if let Some((_, thread)) = &self.folder {
            let _ = timeout(STATE_TIMEOUT, thread.ask(StateFolder::unlock)).await;
        }
    }
}

/// Reads the backend that a start should run, and returns it with the record that the start should use.
pub(crate) async fn with_wanted(
    mut record: Record,
    config: &Arc<Config>,
) -> (Record, Result<Build, String>) {
    let (own_record, own_config) = (record.clone(), config.clone());
    let wanted = run_detached(move || Build::wanted(&own_record, &own_config)).await;
    let wanted =
        wanted.map_err(anyhow::Error::from).flatten().map_err(|error| format!("{error:#}"));

    // A machine with a card must never fall back to the CPU unasked, because sealing would take hours there.
    // So the built-in backend stays in the record only if an operator chose it, or if the wanted build has
    // been rejected.
    let is_cpu_pinned = record.pinned(config).is_some_and(|build| build.path().is_none());
    let is_rejected = wanted.as_ref().is_ok_and(|build| record.is_rejected(build));
    if has_card() && !is_cpu_pinned && !is_rejected {
        record.retain(|build| build.path().is_some());
    }
    (record, wanted)
}

async fn within_time<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    timeout(limit, run_detached(work)).await.context("the state folder does not answer")??
}
