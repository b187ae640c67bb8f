//! The running daemon: its engine and its jobs, and changing its config or its backend.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use proofbay_engine::{BackendChoice, BackendStatus, Engine, Event};
use proofbay_filecoin::{CircuitId, Kind, SectorSize};
use tokio::sync::SetOnce;

use crate::backend;
use crate::config::Config;
use crate::jobs::JobTable;
use crate::logging::{self, SetLevel};
use crate::metrics::Metrics;
use crate::timeline::Timeline;
use crate::trace::Trace;

pub(crate) struct Daemon {
    pub(crate) engine: Engine,
    pub(crate) jobs: JobTable,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) started: Instant,
    /// Read-locked while a job is accepted, so that none slips in after this is set.
    pub(crate) stopping: RwLock<bool>,
    /// Set together with `stopping`, for tasks that await the shutdown.
    pub(crate) draining: SetOnce<()>,
    /// Set when the last job has ended, and the servers should close.
    pub(crate) closed: SetOnce<()>,
    config: Mutex<Arc<Config>>,
    set_level: SetLevel,
    /// Whether the backend that serves was swapped in, and so is not the config's.
    swapped: AtomicBool,
}

impl Daemon {
    pub(crate) async fn start(config: Config) -> Result<Arc<Self>> {
        let create =
            |path| Trace::create(path).with_context(|| format!("cannot write the trace {path:?}"));
        let trace = config.startup.trace.as_deref().map(create).transpose()?;
        let set_level = logging::for_daemon(&config.log_level, config.startup.json_log)?;
        config.warnings.iter().for_each(|note| tracing::warn!("{note}"));

        let warming = tokio::task::spawn_blocking(proofbay_filecoin::warm_up);
        let choice = backend::configured(&config)?;
        let engine = Engine::start(config.engine, config.startup.threads, choice).await?;
        warming.await?;
        let daemon = Self {
            engine,
            jobs: JobTable::new(),
            metrics: Arc::new(Metrics::new()),
            timeline: Arc::default(),
            started: Instant::now(),
            stopping: false.into(),
            draining: SetOnce::new(),
            closed: SetOnce::new(),
            config: Mutex::new(Arc::new(config)),
            set_level,
            swapped: false.into(),
        };

        let metrics = daemon.metrics.clone();
        let timeline = daemon.timeline.clone();
        daemon.engine.subscribe(move |event| {
            if let Event::Phase(phase) = event {
                metrics.observe(phase);
                timeline.record(phase);
                trace.as_ref().inspect(|trace| trace.record(phase));
            }
        });
        daemon.log_backend();
        Ok(Arc::new(daemon))
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        self.config.lock().clone()
    }

    /// Whether the built-in backend serves although nobody asked for it.
    pub(crate) fn fell_back_to_cpu(&self) -> bool {
        self.config().backend.path.is_none()
            && !self.swapped.load(Ordering::Relaxed)
            && self.engine.status().backend.file.is_none()
    }

    pub(crate) async fn swap(&self, choice: BackendChoice) -> Result<BackendStatus> {
        let status = self.engine.swap(choice).await?;
        self.swapped.store(true, Ordering::Relaxed);
        self.log_backend();
        Ok(status)
    }

    fn log_backend(&self) {
        let proofbay_engine::Status { backend, devices, budget_bytes, .. } = self.engine.status();
        let devices: Vec<_> = devices.iter().map(|device| device.name.as_str()).collect();
        let BackendStatus { name, version, .. } = backend;
        let budget = bytesize::ByteSize(budget_bytes);
        tracing::info!(
            "the backend is {name} {version}, on {}; the memory budget is {budget}",
            devices.join(", ")
        );
    }

    /// Applies a new config atomically: after an error the old one is still in effect.
    pub(crate) async fn reload(self: &Arc<Self>, mut config: Config) -> Result<()> {
        let old = self.config();
        if config.backend != old.backend || config.require_report && !old.require_report {
            self.swap(backend::configured(&config)?).await?;
            self.swapped.store(false, Ordering::Relaxed);
        }
        if config.startup != old.startup {
            tracing::warn!(
                "the addresses, TLS, synthesis.threads, and the log's format and trace change only at a restart"
            );
            config.startup = old.startup.clone();
        }
        config.warnings.iter().for_each(|note| tracing::warn!("{note}"));
        (self.set_level)(&config.log_level);
        self.engine.configure(config.engine);
        self.engine.recall_retired();
        if config.params != old.params || old.allow_development && !config.allow_development {
            self.engine.forget_keys();
        }
        if config.params == old.params {
            config.keys = old.keys.clone();
        }
        *self.config.lock() = Arc::new(config);
        tracing::info!("reloaded the config");
        tokio::spawn(self.clone().preload());
        Ok(())
    }

    /// Loads the config's keys, and any 32 or 64 GiB WinningPoSt key on disk even if it is not
    /// listed: loading that on demand could miss a block's deadline.
    pub(crate) async fn preload(self: Arc<Self>) {
        let config = self.config();
        let winning = [SectorSize::GiB32, SectorSize::GiB64]
            .map(|size| CircuitId { kind: Kind::WinningPoSt, size });
        let present = |circuit: &CircuitId| config.keys.params_path(*circuit).exists();
        let mut circuits = config.preload.clone();
        circuits.extend(
            winning.into_iter().filter(present).filter(|circuit| !config.preload.contains(circuit)),
        );
        circuits.sort_by_key(|circuit| circuit.kind != Kind::WinningPoSt);
        for circuit in circuits {
            match self.engine.preload(Arc::new(config.key(circuit))).await {
                Ok(true) => {}
                Ok(false) => tracing::info!("preloaded {circuit}"),
                Err(failure) => tracing::error!("cannot preload {circuit}: {failure}"),
            }
        }
    }

    /// Takes no more jobs, and lets those that it has finish until the time is up, or `second_signal` comes.
    pub(crate) async fn drain(&self, second_signal: impl Future<Output = ()>) {
        *self.stopping.write() = true;
        let _ = self.draining.set(());
        let jobs = self.jobs.unfinished();
        let limit = self.config().shutdown_timeout;
        tracing::info!(
            "stopping; {} jobs have {limit:?} to finish, or until a second signal",
            jobs.len()
        );
        let finished = || join_all(jobs.iter().map(|job| job.result.wait()));
        tokio::select! {
            _ = tokio::time::timeout(limit, finished()) => {}
            () = second_signal => {}
        }
        for job in &jobs {
            let _ = job.cancelled.set("the daemon stopped before the job ended; send it again");
        }
        finished().await;
    }
}
