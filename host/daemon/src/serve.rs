//! The daemon's main loop: getting its sockets, serving, and reacting to signals and to a successor.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytesize::GIB;
use futures_util::FutureExt;
use proofbay_filecoin::Kind;
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tonic::transport::ServerTlsConfig;

use crate::config::{Config, Flags};
use crate::logging::{self, SetLevel};
use crate::shutdown::Stage;
use crate::sockets::connections::Acceptor;
use crate::sockets::handover::{self, Predecessor};
use crate::sockets::{self, Role, Socket};
use crate::{Daemon, access, grpc, http, rpc, ulimit};

/// Until the daemon before has exited, and so freed its memory, no larger key is read.
const KEY_LIMIT_IN_HANDOVER: u64 = GIB;
/// How long a successor may take to load its WinningPoSt keys.
const PRELOAD_TIMEOUT: Duration = Duration::from_secs(120);

/// A daemon that has read its config, and started nothing yet.
pub struct Server {
    flags: Flags,
    config: Config,
    set_level: SetLevel,
    activated: Vec<Socket>,
    tight_limits: Vec<String>,
}

impl Server {
    /// Call this before any thread is started, so that the log names a limit that would stop one.
    pub fn new(flags: Flags) -> Result<Self> {
        let activated = Socket::activated()?;
        ulimit::raise_open_files();
        let flags = flags.with_default_config();
        let config = Config::read(&flags)?;
        let set_level = logging::for_daemon(&config.log_level, config.startup.json_log)?;
        Ok(Self { flags, config, set_level, activated, tight_limits: ulimit::log_new(&[]) })
    }

    /// Serves until SIGTERM, SIGINT or a successor. The config is read again at each SIGHUP.
    pub async fn run(self) -> Result<()> {
        self.serve().await.map_err(|error| anyhow!(ulimit::explain(format!("{error:#}"))))
    }

    async fn serve(self) -> Result<()> {
        let Self { flags, config, set_level, activated, tight_limits } = self;
        let hangups = signal(SignalKind::hangup())?;
        let mut stop_signals = StopSignals::new()?;
        // With a handler, a write past the limit on a file's size is an error, and not the end.
        let _file_size = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
        tokio::spawn(ulimit::watch(tight_limits));

        // The sockets come first: a second daemon must stop before it touches a device or a trace.
        let tls = config.startup.tls.as_ref().map(grpc::tls).transpose()?;
        let (mut predecessor, inherited) = match flags.take_over {
            true => find_predecessor(&config).await?.unzip(),
            false => (None, None),
        };
        let mut sockets = Socket::open_all(&config.startup, inherited.unwrap_or(activated)).await?;
        let daemon = tokio::select! {
            daemon = start(config, set_level, predecessor.as_mut()) => daemon?,
            () = stop_signals.next() => return Ok(()),
        };

        let mut servers = start_servers(&daemon, &sockets, tls)?;
        if let Some(predecessor) = predecessor {
            relieve(predecessor, daemon.clone()).await;
            sockets.iter_mut().for_each(Socket::adopt_file);
        }
        daemon.backends.save_start().await;
        let _ = sd_notify::notify(false, &[NotifyState::Ready]);
        let reloading = tokio::spawn(reload_on_sighup(hangups, daemon.clone(), flags));

        let has_successor = AtomicBool::new(false);
        let outcome = {
            let mut hand_over = pin!(hand_over(&daemon, &sockets, &has_successor).fuse());
            let (stage, outcome) = tokio::select! {
                () = stop_signals.next() => (Stage::Stopping, Ok(())),
                () = &mut hand_over => (Stage::HandedOver, Ok(())),
                Some(ended) = servers.join_next() => (Stage::Stopping, ended?.context("a server has failed")),
            };
            reloading.abort();
            let _ = sd_notify::notify(false, &[NotifyState::Stopping]);
            let stop = async {
                daemon.shut_down(stage, &mut servers, stop_signals.next_from_operator()).await;
                servers.shutdown().await;
                tokio::join!(daemon.engine.stop(), daemon.flush());
            };
            // A successor can take over from a daemon that is stopping, too.
            tokio::select! {
                () = stop => {}
                () = hand_over.then(|()| pending()) => {}
            }
            outcome
        };
        if has_successor.load(Ordering::Relaxed) {
            sockets.iter_mut().for_each(Socket::disown_file);
        }
        tracing::info!("stopped");
        outcome
    }
}

/// Returns once a successor accepts the new connections.
async fn hand_over(daemon: &Daemon, sockets: &[Socket], has_successor: &AtomicBool) {
    let fit_kinds = || {
        let status = daemon.engine.status();
        let is_fit = |&kind: &Kind| {
            daemon.config().takes(kind) && daemon.lasting_problem(kind, &status).is_none()
        };
        Kind::ALL.into_iter().filter(is_fit).map(|kind| rpc::kind_name(kind).into()).collect()
    };
    handover::offer(sockets, &daemon.engine, fit_kinds, has_successor).await;
    tracing::info!("a new daemon has taken over");
    daemon.connections.stop_accepting.cancel();
}

async fn find_predecessor(config: &Config) -> Result<Option<(Predecessor, Vec<Socket>)>> {
    let addresses =
        sockets::configured(&config.startup, false).into_iter().map(|(_, address)| address);
    let found = Predecessor::find(&Vec::from_iter(addresses)).await?;
    if found.is_none() {
        tracing::info!("there is no daemon to take over from");
    }
    Ok(found)
}

/// A successor takes over only if it has sound keys and a device for all that its predecessor can prove.
async fn start(
    config: Config,
    set_level: SetLevel,
    mut predecessor: Option<&mut Predecessor>,
) -> Result<Arc<Daemon>> {
    let daemon = Daemon::start(config, set_level, predecessor.as_deref_mut()).await?;
    if predecessor.is_some() {
        daemon.engine.limit_key_size(KEY_LIMIT_IN_HANDOVER);
    }
    tokio::spawn(daemon.clone().watch_keys());
    daemon.keys.until_scanned().await;
    let Some(predecessor) = predecessor else { return Ok(daemon) };

    let preloaded =
        tokio::time::timeout(PRELOAD_TIMEOUT, daemon.keys.until_winning_keys_are_preloaded());
    preloaded.await.context("the WinningPoSt key has not loaded, so the old daemon serves on")?;
    let status = daemon.engine.status();
    for kind in Kind::ALL.into_iter().filter(|&kind| daemon.config().takes(kind)) {
        let name = rpc::kind_name(kind);
        if predecessor.ready.iter().any(|ready| ready == name)
            && let Some(problem) = daemon.lasting_problem(kind, &status)
        {
            bail!(
                "the old daemon serves on, since it can prove {name} and this one cannot: {problem}; fix that, or leave the kind out of daemon.kinds"
            );
        }
    }
    Ok(daemon)
}

async fn relieve(mut predecessor: Predecessor, daemon: Arc<Daemon>) {
    predecessor.relieve().await;
    tracing::info!("took over; large keys are read once the old daemon has exited");
    tokio::spawn(async move {
        predecessor.exited().await;
        tracing::info!("the old daemon has exited");
        daemon.engine.limit_key_size(u64::MAX);
    });
}

fn start_servers(
    daemon: &Arc<Daemon>,
    sockets: &[Socket],
    tls: Option<ServerTlsConfig>,
) -> Result<JoinSet<Result<()>>> {
    let mut servers = JoinSet::new();
    let routes = grpc::routes(daemon)?;
    for socket in sockets {
        let acceptor = Acceptor::new(socket, &daemon.connections)?;
        let address = socket.bound_address();
        if socket.role == Role::Status {
            tracing::info!("status is at http://{address}");
            servers.spawn(http::serve(daemon.clone(), acceptor));
        } else {
            tracing::info!("listening on {address}");
            access::warn_if_unprotected(socket, &daemon.config());
            let tls = tls.clone().filter(|_| socket.tcp_address().is_some());
            servers.spawn(grpc::serve(daemon.clone(), routes.clone(), acceptor, tls));
        }
    }
    Ok(servers)
}

async fn reload_on_sighup(mut hangups: Signal, daemon: Arc<Daemon>, flags: Flags) {
    while hangups.recv().await.is_some() {
        let reloaded = daemon.reload(flags.clone()).await;
        daemon.metrics.count_reload(reloaded.is_ok());
        match reloaded {
            Ok(()) => tracing::info!("reloaded the config"),
            Err(error) => tracing::error!("keeping the old config: {error:#}"),
        }
    }
}

struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
    /// The kernel sends this each second from the soft limit on CPU time, and kills at the hard one.
    cpu_time: Signal,
}

impl StopSignals {
    fn new() -> Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            cpu_time: signal(SignalKind::from_raw(libc::SIGXCPU))?,
        })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
            _ = self.cpu_time.recv() => tracing::error!("{}", ulimit::explain("stopping at SIGXCPU".into())),
        }
    }

    async fn next_from_operator(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
