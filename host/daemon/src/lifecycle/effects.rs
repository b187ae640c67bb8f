//! Carrying out the machine's decisions about backends, the config and the record.

use std::sync::{Arc, PoisonError};

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use futures_util::FutureExt;
use proofbay_engine::{BackendChoice, Canary, Engine, Failure, run_detached};

use super::build::Build;
use super::machine::{Effect, Epoch, Install, Installed, Report, Setback, StartFailure};
use super::state::{self, State};
use super::{Lifecycle, devices_for};
use crate::config::{Config, Kind};

impl Lifecycle {
    /// Starts an effect. An effect that concerns the sockets or the process is returned for the caller to
    /// perform. An effect that takes time is spawned on `tasks`, and reports its result to the machine.
    pub(crate) fn perform(
        self: &Arc<Self>,
        effect: Effect,
        tasks: &mut tokio::task::JoinSet<Result<()>>,
    ) -> Option<Effect> {
        let own = self.clone();
        match effect {
            Effect::Save(record) => drop(tasks.spawn(async move {
                let has_succeeded = own.state.save(record).await;
                own.update(|machine| machine.saved(has_succeeded));
                Ok(())
            })),
            Effect::Install(install) => {
                drop(tasks.spawn(async move { own.install(install).map(Ok).await }))
            }
            Effect::Try(trial) => {
                drop(tasks.spawn(async move { own.run_trial(trial).map(Ok).await }))
            }
            Effect::EndCanary => self.engine().end_canary(),
            Effect::Scan => self.scan_now.notify_one(),
            Effect::Configure { old } => self.configure(&old),
            Effect::Answer(ticket, answer) => {
                self.tickets.lock().remove(&ticket).map(|operator| operator.send(answer));
            }
            Effect::Report(report) => self.report(report),
            other => return Some(other),
        }
        None
    }

    async fn install(&self, install: Install) {
        let Install { build, keeps_options, is_rollback, config, canary, may_be_slower } = install;
        let started = async {
            let mut choice = choice(build, config.clone()).await?;
            choice.options.take_if(|_| keeps_options);
            choice.canary = canary;
            choice.may_be_slower = may_be_slower;
            choice.is_rollback = is_rollback;
            match self.started_engine() {
                Some(engine) => drop(engine.swap(choice).await?),
                None => {
                    let engine = Engine::start(config.engine, config.startup.threads, choice);
                    let engine = engine.await?;
                    engine.subscribe(crate::observe::timing::log_phase);
                    let _ = self.engine.set(engine);
                }
            }
            anyhow::Ok(self.engine().status())
        };
        let outcome = match started.await {
            Ok(status) => {
                let problem = |kind| Some((kind, devices_for(kind, &status).err()?));
                let unserved = Kind::ALL.into_iter().filter_map(problem).collect();
                Ok(Installed { options: status.backend.options, unserved })
            }
            Err(error) => Err(StartFailure {
                lacks_memory: matches!(error.downcast_ref(), Some(Failure::NoDeviceMemory(_))),
                cause: format!("{error:#}"),
            }),
        };
        let has_canary = outcome.is_ok() && canary > 0;
        let backend = self.update(|machine| machine.installed(outcome));
        if has_canary {
            self.watch_canary(backend).await;
        }
    }

    /// Waits for the engine's verdict on a canary, and reports it to the machine. Gives up if another backend
    /// is installed first.
    async fn watch_canary(&self, backend: Epoch) {
        tokio::select! {
            () = self.engine().until_canary_is_judged() => {}
            () = self.until(|machine| machine.has_changed_backend(backend)) => return,
        }
        let verdict = match self.engine().status().canary {
            Some(Canary::Passed) => Ok(()),
            Some(Canary::Failed(reason)) => Err(reason),
            _ => return,
        };
        self.update(|machine| machine.canary_judged(backend, verdict));
    }

    fn configure(&self, old: &Config) {
        let config = self.config();
        config.warnings.iter().for_each(|note| tracing::warn!("{note}"));
        (self.set_level)(&config.log_level);
        if !config.has_same_keys(old) {
            *self.key_policy.write().unwrap_or_else(PoisonError::into_inner) = config.keys.clone();
            self.engine().forget_keys();
        }
        self.circuits.retain(&config);
        self.engine().configure(config.engine);
        self.engine().recall_retired();
    }

    fn report(&self, report: Report) {
        match report {
            Report::Serving { is_swap } => {
                if is_swap {
                    self.metrics.count_swap("swapped");
                }
                self.log_backend();
            }
            Report::Refused(cause) => {
                self.metrics.count_swap("failed");
                tracing::error!("cannot swap: {cause}");
            }
            Report::CanaryPassed => tracing::info!("the canary has passed, and serves on"),
            Report::Setback(Setback::Fallback(cause)) => {
                tracing::error!(
                    "THE BACKEND CANNOT START, so the last good copy serves; repair it, and then swap it in or restart: {cause}"
                );
                self.log_backend();
            }
            Report::Setback(Setback::Rollback(cause)) => {
                self.metrics.count_swap("rolled_back");
                tracing::error!("rolled back to the last good backend, from {cause}");
                self.log_backend();
            }
            Report::Forgiven(build) => tracing::warn!(
                "the backend before fails under that key too, so the next start tries {build} again"
            ),
            Report::Stuck(cause) => {
                self.metrics.count_swap("failed");
                tracing::error!("cannot roll back, so the backend serves on: {cause}");
            }
            Report::Reloaded(outcome) => {
                self.metrics.count_reload(outcome.is_ok());
                match outcome {
                    Ok(()) => tracing::info!("reloaded the config"),
                    Err(cause) => tracing::error!("keeping the old config: {cause}"),
                }
            }
            Report::KeyProved(circuit) => {
                tracing::info!("preloaded {circuit}, and its trial proof has verified")
            }
            Report::KeyLoaded(circuit) => {
                tracing::info!("preloaded {circuit}, which has no sample for a trial proof")
            }
            Report::KeyFailed(circuit, cause) => {
                tracing::error!("cannot preload {circuit}: {cause}");
            }
        }
    }

    fn log_backend(&self) {
        let proofbay_engine::Status { backend, devices, budget_bytes, .. } = self.engine().status();
        let devices: Vec<_> = devices.iter().map(|device| device.name.as_str()).collect();
        let (path, sha256) =
            backend.file.map(|(path, hash)| (path.display().to_string(), hash)).unzip();
        if self.read(|machine| machine.is_cpu_by_default()) {
            tracing::warn!(
                "no NVIDIA card was found and backend.path is not set, so proofs are made on the CPU"
            );
        }
        tracing::info!(
            path,
            sha256,
            base_sha256 = backend.base.map(|base| base.sha256),
            "the backend is {} {}, on {}; the memory budget is {}",
            backend.name,
            backend.version,
            devices.join(", "),
            ByteSize(budget_bytes)
        );
    }
}

/// Starts the backend that a daemon would choose. Unlike a daemon, this does not fall back if the start
/// fails, and records nothing. If the config's backend has been rejected, `on_substitute` is told which build
/// takes its place.
pub(crate) async fn start_for_doctor(
    config: &Arc<Config>,
    on_substitute: impl FnOnce(String),
) -> Result<Engine> {
    let folder = config.startup.state.as_ref().map(|state| &*state.folder);
    let (record, wanted) = state::with_wanted(State::default().load(folder).await, config).await;
    let wanted = wanted.map_err(|cause| anyhow!(cause))?;
    let build = match record.newest() {
        Some(newest) if record.is_rejected(&wanted) => {
            on_substitute(format!(
                "{wanted} has been rolled back or has not finished its trial, so the daemon would serve with {newest}, which is checked in its place"
            ));
            newest.clone()
        }
        _ => wanted,
    };
    let choice = choice(build, config.clone()).await?;
    Ok(Engine::start(config.engine, config.startup.threads, choice).await?)
}

async fn choice(build: Build, config: Arc<Config>) -> Result<BackendChoice> {
    run_detached(move || build.choice(&config)).await?
}
