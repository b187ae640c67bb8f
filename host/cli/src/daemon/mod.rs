//! The daemon: starting, signals and stopping.
//!
//! A call comes in through the [`door`] and [`proving`], becomes a job in [`submit`], and is proved by the engine.

pub(crate) mod backend;
mod control;
mod door;
mod filecoin;
mod grpc;
mod http;
mod jobs;
mod listen;
mod metrics;
mod proving;
mod report;
mod state;
mod submit;
mod timeline;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use proofbay_engine::{BackendChoice, BackendStatus, Engine};
use proofbay_filecoin::{CircuitId, KeyFolder, Kind, SectorSize};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::SetOnce;
use tokio::task::JoinSet;

use self::filecoin::CircuitKey;
use self::jobs::Jobs;
use self::listen::Listener;
use self::metrics::Metrics;
use self::timeline::Timeline;
use crate::config::Config;
use crate::logging::{self, SetLevel, Trace};

/// How long clients get to fetch their last results.
const LAST_CALLS: Duration = Duration::from_secs(2);

struct Daemon {
    engine: Engine,
    config: Mutex<Arc<Config>>,
    jobs: Jobs,
    metrics: Arc<Metrics>,
    timeline: Arc<Timeline>,
    set_level: SetLevel,
    started: Instant,
    swapped: AtomicBool,
    /// Read while a job is accepted, so that none slips in after this is set.
    stopping: RwLock<bool>,
    draining: SetOnce<()>,
    closed: SetOnce<()>,
}

/// Serves until SIGTERM or SIGINT. `read_config` is called at the start, and at each SIGHUP.
pub(crate) async fn run(read_config: impl Fn() -> Result<Config> + Send + 'static) -> Result<()> {
    let mut hang_ups = signal(SignalKind::hangup())?;
    let (mut terminations, mut interrupts) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop_signal = async || {
        tokio::select! {
            _ = terminations.recv() => {}
            _ = interrupts.recv() => {}
        }
    };

    // The sockets come first: a second daemon must stop before it touches a device or a trace.
    let config = read_config()?;
    let tls = config.fixed.tls.as_ref().map(grpc::tls).transpose()?;
    let listeners = join_all(config.fixed.listen.iter().map(Listener::bind)).await;
    let listeners = listeners.into_iter().collect::<Result<Vec<_>>>()?;
    let status_listener = match &config.fixed.status_listen {
        Some(address) => Some(listen::bind_tcp(address).await?),
        None => None,
    };
    let daemon = tokio::select! {
        daemon = Daemon::start(config) => daemon?,
        () = stop_signal() => return Ok(()),
    };

    let (mut servers, routes) = (JoinSet::new(), grpc::routes(&daemon).await?);
    if let Some(listener) = status_listener {
        tracing::info!("status is at http://{}", listener.local_addr()?);
        servers.spawn(http::serve(daemon.clone(), listener));
    }
    for listener in listeners {
        tracing::info!("listening on {}", listener.address()?);
        door::warn_if_open(&listener, &daemon.config());
        servers.spawn(grpc::serve(daemon.clone(), routes.clone(), listener, tls.clone()));
    }
    let _ = sd_notify::notify(false, &[NotifyState::Ready]);
    tokio::spawn(daemon.clone().preload());
    let reloading = tokio::spawn({
        let daemon = daemon.clone();
        async move {
            while hang_ups.recv().await.is_some() {
                let config = read_config();
                if let Err(error) = async { daemon.reload(config?).await }.await {
                    tracing::error!("keeping the old config: {error:#}");
                }
            }
        }
    });

    let outcome = tokio::select! {
        () = stop_signal() => Ok(()),
        Some(ended) = servers.join_next() => ended?.context("a server has failed"),
    };
    reloading.abort();
    let _ = sd_notify::notify(false, &[NotifyState::Stopping]);
    daemon.drain(stop_signal()).await;
    let _ = daemon.closed.set(());
    let _ =
        tokio::time::timeout(LAST_CALLS, async { while servers.join_next().await.is_some() {} })
            .await;
    servers.shutdown().await;
    daemon.engine.stop().await;
    tracing::info!("stopped");
    outcome
}

impl Daemon {
    async fn start(config: Config) -> Result<Arc<Self>> {
        let create =
            |path| Trace::create(path).with_context(|| format!("cannot write the trace {path:?}"));
        let trace = config.fixed.trace.as_deref().map(create).transpose()?;
        let (metrics, timeline) = (Arc::new(Metrics::new()), Arc::<Timeline>::default());
        let observers = (metrics.clone(), timeline.clone());
        let set_level =
            logging::for_daemon(&config.log_level, config.fixed.json_log, move |timing| {
                observers.0.observe(timing);
                observers.1.record(timing);
                trace.as_ref().inspect(|trace| trace.record(timing));
            })?;
        config.notes.iter().for_each(|note| tracing::warn!("{note}"));

        let warming = tokio::task::spawn_blocking(proofbay_filecoin::warm_up);
        let engine =
            Engine::start(config.engine, config.fixed.threads, backend::configured(&config)?)
                .await?;
        warming.await?;
        let daemon = Self {
            engine,
            config: Mutex::new(Arc::new(config)),
            jobs: Jobs::new(),
            metrics,
            timeline,
            set_level,
            started: Instant::now(),
            swapped: false.into(),
            stopping: false.into(),
            draining: SetOnce::new(),
            closed: SetOnce::new(),
        };
        daemon.announce_backend();
        Ok(Arc::new(daemon))
    }

    fn config(&self) -> Arc<Config> {
        self.config.lock().clone()
    }

    /// Whether the built-in backend serves although nobody asked for it.
    fn is_unchosen_cpu(&self) -> bool {
        self.config().backend.path.is_none()
            && !self.swapped.load(Ordering::Relaxed)
            && self.engine.status().backend.file.is_none()
    }

    async fn swap(&self, choice: BackendChoice) -> Result<BackendStatus> {
        let status = self.engine.swap(choice).await?;
        self.swapped.store(true, Ordering::Relaxed);
        self.announce_backend();
        Ok(status)
    }

    fn announce_backend(&self) {
        let proofbay_engine::Status { backend, devices, budget_bytes, .. } = self.engine.status();
        let devices: Vec<_> = devices.iter().map(|device| device.name.as_str()).collect();
        let (BackendStatus { name, version, .. }, budget) =
            (backend, bytesize::ByteSize(budget_bytes));
        tracing::info!(
            "the backend is {name} {version}, on {}; the memory budget is {budget}",
            devices.join(", ")
        );
    }

    /// Takes all of a new config, or none of it.
    async fn reload(self: &Arc<Self>, mut config: Config) -> Result<()> {
        let old = self.config();
        if config.backend != old.backend || config.require_report && !old.require_report {
            self.swap(backend::configured(&config)?).await?;
            self.swapped.store(false, Ordering::Relaxed);
        }
        if config.fixed != old.fixed {
            tracing::warn!(
                "the addresses, TLS, synthesis.threads, and the log's format and trace change only at a restart"
            );
            config.fixed = old.fixed.clone();
        }
        config.notes.iter().for_each(|note| tracing::warn!("{note}"));
        (self.set_level)(&config.log_level);
        self.engine.configure(config.engine);
        self.engine.recall_retired();
        if config.params != old.params || old.allow_development && !config.allow_development {
            self.engine.forget_keys();
        }
        *self.config.lock() = Arc::new(config);
        tracing::info!("reloaded the config");
        tokio::spawn(self.clone().preload());
        Ok(())
    }

    /// Loads the config's keys, and a real sector's WinningPoSt key if it is there: nobody should
    /// lose a block for not having listed it.
    async fn preload(self: Arc<Self>) {
        let config = self.config();
        let winning = [SectorSize::GiB32, SectorSize::GiB64]
            .map(|size| CircuitId { kind: Kind::WinningPoSt, size });
        let present =
            |circuit: &CircuitId| KeyFolder::new(&config.params).params_path(*circuit).exists();
        let mut circuits = config.preload.clone();
        circuits.extend(
            winning.into_iter().filter(present).filter(|circuit| !config.preload.contains(circuit)),
        );
        circuits.sort_by_key(|circuit| circuit.kind != Kind::WinningPoSt);
        for circuit in circuits {
            match self.engine.preload(CircuitKey::new(circuit, &config)).await {
                Ok(true) => {}
                Ok(false) => tracing::info!("preloaded {circuit}"),
                Err(failure) => tracing::error!("cannot preload {circuit}: {failure}"),
            }
        }
    }

    /// Takes no more jobs, and lets those that it has finish until the time is up, or `again` ends.
    async fn drain(&self, again: impl Future<Output = ()>) {
        *self.stopping.write() = true;
        let _ = self.draining.set(());
        let (jobs, limit) = (self.jobs.unfinished(), self.config().shutdown_timeout);
        tracing::info!(
            "stopping; {} jobs have {limit:?} to finish, or until a second signal",
            jobs.len()
        );
        let finished = || join_all(jobs.iter().map(|job| job.result.wait()));
        tokio::select! {
            _ = tokio::time::timeout(limit, finished()) => {}
            () = again => {}
        }
        for job in &jobs {
            let _ = job.cancelled.set("the daemon stopped before the job ended; send it again");
        }
        finished().await;
    }
}
