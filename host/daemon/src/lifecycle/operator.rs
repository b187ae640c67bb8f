//! What an operator asks for: a swap, a rollback and a reload. This reads the files that each
//! needs, and leaves the decision to the machine.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, anyhow};
use proofbay_client::proto::control::Reloaded;
use proofbay_engine::{Condition, DeviceStatus, run_detached};
use proofbay_keys::KeyForms;
use proofbay_runtime::BackendInfo;
use tokio::sync::oneshot;
use tokio::time::{Duration, timeout};

use super::build::Build;
use super::machine::Request;
use super::{KeyFiles, Lifecycle, state};
use crate::config::{Config, Kind, StartupConfig};
use crate::files::check_writable_folder;
use crate::net::{self, bind};
use crate::observe::trace::Trace;

/// The time limit for checking, after a reload, the files that a restart would need.
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

impl Lifecycle {
    /// Swaps in the backend with this name or path. If `options` is empty and the new backend has the same
    /// name as the old, the new backend inherits the old one's options.
    pub(crate) async fn swap(
        &self,
        backend: String,
        options: Vec<(String, String)>,
        canary: Option<usize>,
    ) -> Result<()> {
        let config = self.config();
        let build = run_detached(move || Build::named(&backend, options, &config)).await?;
        let build = build.inspect_err(|error| {
            self.metrics.count_swap("failed");
            tracing::error!("cannot swap: {error:#}");
        })?;
        let is_sound = |device: &DeviceStatus| {
            device.condition != Condition::Retired
                && (device.trouble.is_none() || device.proofs > 0)
        };
        let replaces_sound = self.engine().status().devices.iter().any(is_sound);
        self.ask(Request::Swap { build, canary, replaces_sound }).await
    }

    /// Returns to the last good backend, from the daemon's own copy.
    pub(crate) async fn roll_back(&self) -> Result<()> {
        self.ask(Request::RollBack).await
    }

    /// Reads the config again, and applies all of it or, after an error, none.
    pub(crate) async fn reload(&self) -> Result<Reloaded> {
        let flags = self.flags.clone();
        let running = self.config().startup.clone();
        let own_running = running.clone();
        let read = run_detached(move || {
            let mut config = Config::read(&flags)?;
            let restart = std::mem::replace(&mut config.startup, own_running);
            let build = Build::configured(&config).map_err(|error| format!("{error:#}"));
            anyhow::Ok((Arc::new(config), build, restart))
        });
        let tried = async {
            let read = read.await??;
            if let Some(engine) = self.started_engine() {
                self.circuits.try_changed(&self.config(), &read.0, engine).await?;
            }
            anyhow::Ok(read)
        };
        let applied = match tried.await {
            Ok((config, build, restart)) => self
                .ask(Request::Reload(Ok((config.clone(), build))))
                .await
                .map(|()| (config, restart)),
            Err(error) => {
                self.ask(Request::Reload(Err(format!("{error:#}")))).await.and(Err(error))
            }
        };
        self.circuits.retain(&self.config());
        let (config, restart) = applied?;

        let mut notes = config.warnings.clone();
        if restart != running {
            let note = "the addresses, the socket's mode and group, TLS, the state folder, synthesis.threads, and the log's format and trace change only at a restart";
            tracing::warn!("{note}");
            notes.push(note.into());
        }
        let problems = timeout(CHECK_TIMEOUT, self.restart_problems(config, restart)).await;
        let restart_problems =
            problems.unwrap_or_else(|_| vec!["the files that it needs do not answer".into()]);
        for problem in &restart_problems {
            tracing::error!("a restart would not go well: {problem}");
        }
        Ok(Reloaded { notes, restart_problems })
    }

    /// Finds what would go wrong at a restart. It checks what a new daemon would read and the running daemon
    /// no longer needs: the library, the TLS files, the files of keys that are already in memory, and any new
    /// address or folder.
    async fn restart_problems(&self, config: Arc<Config>, restart: StartupConfig) -> Vec<String> {
        let mut checks = vec![self.check_library(&config).await];
        let bound = net::configured(&config.startup, false);
        for (role, address) in net::configured(&restart, true) {
            if !bound.contains(&(role, address.clone())) {
                checks.push(bind::check(&address).await);
            }
        }
        let forms = self.engine().status().backend.key_forms;
        let of_files = run_detached(move || check_files(&config, &restart, forms)).await;
        checks.extend(of_files.unwrap_or_else(|failure| vec![Err(failure.into())]));
        checks.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect()
    }

    async fn check_library(&self, config: &Arc<Config>) -> Result<()> {
        let record = self.read(|machine| machine.record().clone());
        let (record, wanted) = state::with_wanted(record, config).await;
        let wanted = wanted.map_err(|cause| anyhow!(cause))?;
        if !record.is_newest(&wanted) && !record.is_rejected(&wanted) {
            let config = config.clone();
            let choice = run_detached(move || wanted.choice(&config)).await??;
            let probed = BackendInfo::probe(choice.library.as_ref(), CHECK_TIMEOUT).await;
            probed.map_err(|fault| anyhow!("the backend's file cannot be loaded: {fault}"))?;
        }
        Ok(())
    }

    /// Gives a request to the machine, and waits for the answer. The change continues even if the operator
    /// stops waiting.
    async fn ask(&self, request: Request) -> Result<()> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let ticket = NEXT.fetch_add(1, Ordering::Relaxed);
        let (sender, answer) = oneshot::channel();
        self.tickets.lock().insert(ticket, sender);
        self.update(|machine| machine.request(ticket, request));
        answer.await?.map_err(|cause| anyhow!(cause))
    }
}

fn check_files(config: &Config, restart: &StartupConfig, forms: KeyForms) -> Vec<Result<()>> {
    let mut checks = Vec::from_iter(restart.tls.iter().map(|tls| net::tls(tls).map(drop)));
    checks.extend(restart.trace.iter().map(|trace| {
        Trace::check_path(trace).with_context(|| format!("cannot write the trace {trace:?}"))
    }));
    checks.extend(restart.state.iter().filter(|state| state.is_named).map(|state| {
        check_writable_folder(&state.folder).context("no history or swap would be kept")
    }));
    let files = KeyFiles::scan(config, forms, &KeyFiles::default());
    let taken = Kind::ALL.into_iter().filter(|&kind| config.takes(kind));
    let problems = taken
        .flat_map(|kind| files.served_keys(config, kind))
        .filter_map(|it| files.problem(config, it));
    checks.extend(problems.map(|problem| Err(anyhow!(problem))));
    checks
}
