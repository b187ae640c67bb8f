//! The running daemon: its parts, the events that feed them, and changing its config.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use proofbay_engine::{Engine, Event, run_detached};
use proofbay_filecoin::CircuitId;
use proofbay_prover::filecoin::{FilecoinKey, KeyPolicy};

use crate::backend::Backends;
use crate::config::{Config, Flags};
use crate::history::History;
use crate::jobs::JobTable;
use crate::key_watch::KeyWatch;
use crate::logging::SetLevel;
use crate::metrics::Metrics;
use crate::shutdown::Intake;
use crate::sockets::connections::Connections;
use crate::sockets::handover::Predecessor;
use crate::timeline::Timeline;
use crate::trace::Trace;
use crate::uploads::Uploads;

/// How long a stopping daemon waits for its history and its trace to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Daemon {
    pub(crate) engine: Engine,
    pub(crate) backends: Backends,
    pub(crate) connections: Arc<Connections>,
    pub(crate) uploads: Uploads,
    pub(crate) intake: Intake,
    pub(crate) jobs: JobTable,
    pub(crate) keys: KeyWatch,
    pub(crate) history: Option<History>,
    pub(crate) metrics: Metrics,
    pub(crate) timeline: Timeline,
    pub(crate) started: Instant,
    trace: Option<Trace>,
    config: Mutex<Arc<Config>>,
    /// The config's, shared with every job. So one that waits gets its key as the config says then.
    key_policy: Arc<RwLock<KeyPolicy>>,
    set_level: SetLevel,
}

impl Daemon {
    pub(crate) async fn start(
        config: Config,
        set_level: SetLevel,
        predecessor: Option<&mut Predecessor>,
    ) -> Result<Arc<Self>> {
        let config = Arc::new(config);
        config.warnings.iter().for_each(|note| tracing::warn!("{note}"));
        let warming = tokio::task::spawn_blocking(proofbay_filecoin::warm_up);
        let (engine, backends) = Backends::start(&config, predecessor).await?;
        warming.await?;

        let metrics = Metrics::new();
        let trace = match config.startup.trace.clone() {
            Some(path) => {
                let context = format!("cannot write the trace {path:?}");
                Some(run_detached(move || Trace::create(&path)).await?.context(context)?)
            }
            None => None,
        };
        let jobs = JobTable::new();
        let prefix = jobs.prefix;
        let history = |state| History::start(state, prefix, metrics.history_errors.clone());
        let daemon = Arc::new(Self {
            engine,
            backends,
            connections: Arc::default(),
            uploads: Uploads::default(),
            intake: Intake::default(),
            jobs,
            keys: KeyWatch::default(),
            history: config.startup.state.clone().map(history).transpose()?,
            metrics,
            timeline: Timeline::default(),
            started: Instant::now(),
            trace,
            key_policy: Arc::new(config.keys.clone().into()),
            config: Mutex::new(config),
            set_level,
        });

        let subscriber = Arc::downgrade(&daemon);
        daemon.engine.subscribe(move |event| {
            subscriber.upgrade().inspect(|daemon| daemon.observe(event));
        });
        tokio::spawn(daemon.clone().act_on_canaries());
        daemon.log_backend();
        Ok(daemon)
    }

    fn observe(&self, event: &Event) {
        self.jobs.observe(event);
        self.keys.observe(event);
        self.metrics.observe(event);
        if let Event::Phase(phase) = event {
            self.timeline.record(phase);
            self.trace.as_ref().inspect(|trace| trace.record(phase));
        }
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        self.config.lock().clone()
    }

    pub(crate) fn key(&self, circuit: CircuitId) -> FilecoinKey {
        FilecoinKey::following(circuit, self.key_policy.clone())
    }

    /// Reads the config again, and applies all of it or, after an error, none.
    pub(crate) async fn reload(&self, flags: Flags) -> Result<()> {
        let mut config = run_detached(move || Config::read(&flags)).await??;
        let old = self.config();
        if config.startup != old.startup {
            tracing::warn!(
                "the addresses, TLS, the state folder, synthesis.threads, and the log's format and trace change only at a restart"
            );
            config.startup = old.startup.clone();
        }
        let has_same_folders = config.keys.folder == old.keys.folder;
        if has_same_folders {
            config.keys.folder = old.keys.folder.clone();
        }
        let config = Arc::new(config);
        let has_new_policy = config.reports.is_some() && config.reports != old.reports;
        let _swapping = match config.backend != old.backend || has_new_policy {
            true => Some(self.swap_to_configured(&config).await?),
            false => None,
        };
        config.warnings.iter().for_each(|note| tracing::warn!("{note}"));
        (self.set_level)(&config.log_level);
        *self.config.lock() = config.clone();
        *self.key_policy.write().unwrap_or_else(PoisonError::into_inner) = config.keys.clone();
        if !has_same_folders || config.keys.require_production && !old.keys.require_production {
            self.engine.forget_keys();
        }
        self.engine.configure(config.engine);
        self.engine.recall_retired();
        self.keys.start_over();
        Ok(())
    }

    pub(crate) async fn flush(&self) {
        let flush = async {
            if let Some(history) = &self.history {
                history.flush().await;
            }
            if let Some(trace) = &self.trace {
                trace.flush().await;
            }
        };
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, flush).await;
    }
}
