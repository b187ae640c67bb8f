//! The daemon's process: getting its sockets, and the loop that carries out what the lifecycle decides.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use proofbay_engine::{Event, run_detached};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, SetOnce};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tonic::transport::ServerTlsConfig;

use crate::api::{Daemon, grpc, http, warn_if_unprotected};
use crate::config::{Config, Flags};
use crate::jobs::Jobs;
use crate::lifecycle::machine::{Effect, Machine, Start};
use crate::lifecycle::state::{self, State};
use crate::lifecycle::{Lifecycle, take_over};
use crate::net::acceptor::Acceptor;
use crate::net::connections::Connections;
use crate::net::handover::{Predecessor, Successor};
use crate::net::keeper::Keeper;
use crate::net::relay::Relay;
use crate::net::{self, Role, Socket};
use crate::observe::logging::{self, SetLevel};
use crate::observe::timeline::Timeline;
use crate::observe::trace::Trace;
use crate::observe::ulimit;
use crate::signals::StopSignals;

/// How long the last accepted connections get for their handshake, before the server asks them to disconnect.
const HANDSHAKE_GRACE: Duration = Duration::from_millis(250);
/// How long clients get to close their connections, and to fetch their last results.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a stopping daemon waits for its history and its trace to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// A daemon that has read its config, and started nothing yet.
pub struct Server {
    flags: Flags,
    config: Arc<Config>,
    set_level: SetLevel,
    activated: Vec<Socket>,
    keeper: Keeper,
    tight_limits: Vec<String>,
}

/// A daemon that has its sockets.
struct Process {
    lifecycle: Arc<Lifecycle>,
    sockets: Arc<[Arc<Socket>]>,
    tls: Option<ServerTlsConfig>,
    keeper: Keeper,
    predecessor: Option<Arc<Mutex<Predecessor>>>,
    /// The task that offers the sockets to successors. Once a successor has taken over, the task returns the
    /// connection to it.
    offer: Option<AbortOnDropHandle<Successor>>,
    /// Set when the daemon starts serving. Calls that arrive earlier wait until then.
    daemon: Arc<SetOnce<Arc<Daemon>>>,
    trace: Option<Arc<Trace>>,
    connections: Arc<Connections>,
    servers: TaskTracker,
    closed: CancellationToken,
    /// An error or a panic in any of these tasks ends the daemon.
    tasks: JoinSet<Result<()>>,
}

impl Server {
    /// Reads the config. Under socket activation, this first forks, and returns only in the child.
    ///
    /// # Safety
    ///
    /// No other thread may be running.
    pub unsafe fn new(flags: Flags) -> Result<Self> {
        let (keeper, activated) = match Socket::activated()? {
            none if none.is_empty() => (Keeper::default(), none),
            // SAFETY: `fork` requires that no other thread is running, which this function's caller
            // guarantees.
            activated => unsafe { Keeper::fork(activated) }.context("cannot fork")?,
        };
        ulimit::raise_open_files();
        let flags = flags.with_default_config();
        let config = Arc::new(Config::read(&flags)?);
        let set_level = logging::for_daemon(&config.log_level, config.startup.json_log)?;
        Ok(Self { flags, config, set_level, activated, keeper, tight_limits: ulimit::log_new(&[]) })
    }

    /// Serves until SIGTERM or SIGINT arrives, or a successor takes over. Each SIGHUP reloads the config.
    /// This future must be polled by the thread that called [`Self::new`].
    pub async fn run(self) -> Result<()> {
        self.serve().await.map_err(|error| anyhow!(ulimit::explain(format!("{error:#}"))))
    }

    async fn serve(self) -> Result<()> {
        let Self { flags, config, set_level, activated, keeper, tight_limits } = self;
        let mut hangups = signal(SignalKind::hangup())?;
        let mut stop_signals = StopSignals::new()?;
        // With a handler for SIGXFSZ, a write past the limit on file size returns an error instead of killing
        // the process.
        let _file_size = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
        tokio::spawn(ulimit::watch(tight_limits));
        config.warnings.iter().for_each(|note| tracing::warn!("{note}"));

        let tls = config.startup.tls.as_ref().map(net::tls).transpose()?;
        // Check the trace's path early. The trace is created only after the old daemon has handed over, and a
        // failure at that point would leave no daemon running.
        if let Some(path) = config.startup.trace.as_ref().filter(|_| flags.take_over) {
            Trace::check_path(path).with_context(|| format!("cannot write the trace {path:?}"))?;
        }
        let (sockets, predecessor, state, start) = tokio::select! {
            prepared = prepare(config, flags.take_over, activated) => prepared?,
            () = stop_signals.next() => return Ok(()),
        };
        let (lifecycle, mut effects) = Lifecycle::new(start, state, flags, set_level);
        let mut process = Process {
            lifecycle: lifecycle.clone(),
            sockets: sockets.into(),
            tls,
            keeper,
            predecessor: predecessor.map(|predecessor| Arc::new(predecessor.into())),
            offer: None,
            daemon: Arc::default(),
            trace: None,
            connections: Arc::default(),
            servers: TaskTracker::new(),
            closed: CancellationToken::new(),
            tasks: JoinSet::new(),
        };
        process.begin()?;

        // The first error is the one to report. After any, the daemon still stops in good order.
        let mut outcome = Ok(());
        loop {
            let step = tokio::select! {
                biased;
                Some(effect) = effects.recv() => match lifecycle.perform(effect, &mut process.tasks) {
                    Some(Effect::Release) => break,
                    Some(effect) => process.perform(effect).await,
                    None => Ok(()),
                },
                Some(ended) = process.tasks.join_next() => ended.context("proofbay panicked").flatten(),
                () = stop_signals.next() => {
                    process.stop();
                    Ok(())
                }
                _ = hangups.recv(), if process.daemon.initialized() => {
                    process.reload();
                    Ok(())
                }
            };
            if step.is_err() {
                lifecycle.update(Machine::abort);
                outcome = outcome.and(step);
            }
        }

        process.release(outcome.is_ok()).await;
        let until_answered = process.until_all_is_answered();
        let mut until_answered = std::pin::pin!(until_answered);
        loop {
            tokio::select! {
                () = &mut until_answered => break,
                Some(effect) = effects.recv() => drop(lifecycle.perform(effect, &mut JoinSet::new())),
                () = stop_signals.next() => lifecycle.update(Machine::stop),
            }
        }
        tracing::info!("stopped");
        outcome
    }
}

/// Gets the sockets, and then the state. The order matters: a second daemon that is started by mistake must
/// fail on the sockets before it touches the state folder or a device.
async fn prepare(
    config: Arc<Config>,
    takes_over: bool,
    activated: Vec<Socket>,
) -> Result<(Vec<Arc<Socket>>, Option<Predecessor>, State, Start)> {
    let addresses = net::configured(&config.startup, false).into_iter().map(|(_, address)| address);
    let found = match takes_over {
        true => Predecessor::find(&Vec::from_iter(addresses)).await?,
        false => None,
    };
    if takes_over && found.is_none() {
        tracing::info!("there is no daemon to take over from");
    }
    let is_activated = !activated.is_empty();
    let (mut predecessor, inherited) = found.unzip();
    let sockets = Socket::open_all(&config.startup, inherited.unwrap_or(activated)).await?;

    let predecessors_folder = predecessor.as_ref().and_then(|it| it.state_folder.clone());
    let state = State::claim(&config, predecessors_folder).await?;
    let (known_predecessor, record) = match &mut predecessor {
        Some(predecessor) => {
            let (known, record) = take_over::inherit(predecessor, &state).await?;
            (Some(known), record)
        }
        None => (None, state.load(state.path()).await),
    };
    let (record, wanted) = state::with_wanted(record, &config).await;
    let has_state_folder = state.path().is_some();
    let start = Start {
        config,
        record,
        wanted,
        has_state_folder,
        is_activated,
        predecessor: known_predecessor,
    };
    Ok((sockets, predecessor, state, start))
}

impl Process {
    fn begin(&mut self) -> Result<()> {
        let lifecycle = self.lifecycle.clone();
        self.tasks.spawn(async move {
            lifecycle.keep_time().await;
            Ok(())
        });
        let lifecycle = self.lifecycle.clone();
        self.tasks.spawn(async move { Err(lifecycle.watch_keys().await.into()) });
        // If a connection is not answered within 20 s, Curio fails every call for a while. So connections are
        // accepted even while the backend starts, unless a predecessor is still accepting them.
        match self.predecessor {
            None => self.start_grpc_servers(),
            Some(_) => Ok(()),
        }
    }

    async fn perform(&mut self, effect: Effect) -> Result<()> {
        let lifecycle = self.lifecycle.clone();
        let predecessor = self.predecessor.clone();
        let predecessor = async || predecessor.expect("it is taking over").lock_owned().await;
        match effect {
            Effect::AskForRoom => {
                self.tasks
                    .spawn(async move { lifecycle.ask_for_room(&mut *predecessor().await).await });
            }
            Effect::TakeOver => {
                self.tasks
                    .spawn(async move { lifecycle.take_over(&mut *predecessor().await).await });
            }
            Effect::Open => self.open().await?,
            Effect::Close => self.close(),
            Effect::GiveUp(cause) => bail!(cause),
            _ => unreachable!("the lifecycle and the loop see to the other effects"),
        }
        Ok(())
    }

    async fn open(&mut self) -> Result<()> {
        let lifecycle = self.lifecycle.clone();
        let config = lifecycle.config();
        if let Some(path) = config.startup.trace.clone() {
            let context = format!("cannot write the trace {path:?}");
            self.trace =
                Some(run_detached(move || Trace::create(&path)).await?.context(context)?.into());
        }
        let addresses = Vec::from_iter(self.sockets_for(Role::Grpc).map(|it| it.address.clone()));
        let daemon = Arc::new(Daemon {
            jobs: Jobs::new(lifecycle.clone(), Relay(addresses.clone()))?,
            lifecycle: lifecycle.clone(),
            timeline: Timeline::default(),
            started: Instant::now(),
            closed: self.closed.clone(),
        });
        let (subscriber, trace) = (Arc::downgrade(&daemon), self.trace.clone());
        lifecycle.engine().subscribe(move |event| {
            let Some(daemon) = subscriber.upgrade() else { return };
            daemon.lifecycle.metrics.observe(event);
            if let Event::Phase(phase) = event {
                daemon.timeline.record(phase);
                trace.iter().for_each(|trace| trace.record(phase));
            }
        });

        if self.predecessor.is_some() {
            self.sockets.iter().for_each(|socket| socket.adopt(config.startup.socket_access));
            self.start_grpc_servers()?;
        }
        for socket in self.sockets_for(Role::Grpc) {
            tracing::info!("listening on {}", socket.bound_address());
            warn_if_unprotected(&socket, &config);
        }
        for socket in self.sockets_for(Role::Status) {
            tracing::info!("status is at http://{}", socket.bound_address());
            let acceptor = Acceptor::new(&socket, config.startup.socket_access, &self.connections)?;
            self.tasks.spawn(self.servers.track_future(http::serve(daemon.clone(), acceptor)));
        }
        let _ = self.daemon.set(daemon);
        for address in addresses {
            let (connections, gate) = (self.connections.clone(), self.gate());
            self.tasks.spawn(self.servers.track_future(async move {
                let Some(acceptor) = Acceptor::for_predecessor(&address, &connections).await else {
                    return Ok(());
                };
                grpc::serve(gate, acceptor, None).await
            }));
        }
        let sockets = self.sockets.clone();
        let offer = tokio::spawn(async move { lifecycle.offer(&sockets).await });
        self.offer = Some(AbortOnDropHandle::new(offer));
        self.keeper.notify_ready();
        Ok(())
    }

    fn start_grpc_servers(&mut self) -> Result<()> {
        let access = self.lifecycle.config().startup.socket_access;
        for socket in self.sockets_for(Role::Grpc) {
            let acceptor = Acceptor::new(&socket, access, &self.connections)?;
            let tls = self.tls.clone().filter(|_| socket.tcp_address.is_some());
            self.tasks.spawn(self.servers.track_future(grpc::serve(self.gate(), acceptor, tls)));
        }
        Ok(())
    }

    fn gate(&self) -> grpc::Gate {
        grpc::Gate { daemon: self.daemon.clone(), closed: self.closed.clone() }
    }

    fn sockets_for(&self, role: Role) -> impl Iterator<Item = Arc<Socket>> + use<> {
        Vec::from_iter(self.sockets.iter().filter(|socket| socket.role == role).cloned())
            .into_iter()
    }

    fn reload(&mut self) {
        let lifecycle = self.lifecycle.clone();
        // Ignore the outcome here: the log and `proofbay status` report it, and a refused reload must not end
        // the daemon.
        self.tasks.spawn(async move { lifecycle.reload().await.map(drop).or(Ok(())) });
    }

    fn stop(&self) {
        self.keeper.notify_stopping();
        let config = self.lifecycle.config();
        if let Some(daemon) =
            self.daemon.get().filter(|_| !self.lifecycle.read(Machine::is_stopping))
        {
            let (jobs, limit) = (daemon.jobs.table.unfinished().len(), config.shutdown_timeout);
            tracing::info!(
                "stopping; {jobs} jobs have {limit:?} to finish, or until a second signal"
            );
        }
        self.lifecycle.update(Machine::stop);
    }

    fn close(&mut self) {
        self.connections.stop_accepting.cancel();
        // After a hand-over, close this daemon's copies of the sockets. If the successor then dies, a new
        // daemon finds the addresses free.
        if !self.lifecycle.read(Machine::owns_state) {
            self.sockets.iter().for_each(|socket| socket.close(true));
        }
        let (lifecycle, closed, servers) =
            (self.lifecycle.clone(), self.closed.clone(), self.servers.clone());
        self.tasks.spawn(async move {
            sleep(HANDSHAKE_GRACE).await;
            closed.cancel();
            servers.close();
            let _ = timeout(CLOSING_TIMEOUT, servers.wait()).await;
            lifecycle.update(Machine::connections_closed);
            Ok(())
        });
    }

    /// Frees all that the next daemon needs: the memory, the devices, the addresses and the state folder.
    async fn release(&mut self, is_orderly: bool) {
        self.connections.stop_accepting.cancel();
        self.closed.cancel();
        self.servers.close();
        let has_successor = self.lifecycle.read(Machine::has_successor);
        // A successor that is still starting finds this daemon gone, and goes on alone.
        let successor = self.offer.take().filter(|offer| offer.is_finished());
        self.sockets.iter().for_each(|socket| socket.close(has_successor));
        self.lifecycle.state.unlock().await;
        if let Some(engine) = self.lifecycle.started_engine() {
            engine.stop().await;
        }
        drop(successor);
        if is_orderly && self.lifecycle.read(Machine::has_calls_to_pass_on) {
            self.keeper.release();
        }
    }

    /// Returns once each job has its result, and the clients have had time to fetch those results.
    async fn until_all_is_answered(&self) {
        let Some(Daemon { jobs, .. }) = self.daemon.get().map(Arc::as_ref) else { return };
        jobs.tasks.close();
        loop {
            jobs.tasks.wait().await;
            let _ = timeout(CLOSING_TIMEOUT, self.servers.wait()).await;
            // A request that was still arriving has become a job meanwhile, or soon will.
            if jobs.tasks.is_empty() && !self.lifecycle.read(Machine::has_calls_to_pass_on) {
                break;
            }
            sleep(HANDSHAKE_GRACE).await;
        }
        let flush = async {
            if let Some(history) = &jobs.history {
                history.flush().await;
            }
            if let Some(trace) = &self.trace {
                trace.flush().await;
            }
        };
        let _ = timeout(FLUSH_TIMEOUT, flush).await;
    }
}
