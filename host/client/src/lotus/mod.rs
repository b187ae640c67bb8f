//! A stand-in for `lotus-worker`. It takes Commit2 and ProveReplicaUpdate2 from an unmodified
//! lotus-miner, has a daemon prove them, and returns the proofs.
//!
//! Three habits of the miner shape the design:
//!
//! - The miner neither times out nor reassigns a call that a worker has accepted. So each call is
//!   stored before it is accepted, and stays stored until the miner has its result.
//! - A sector's third failure sends it back to PreCommit1. So a failure is returned only if the call
//!   itself is at fault, and every fault of the daemon is waited out.
//! - The miner remembers a call that was refused, and fails its retries without sending them. So the
//!   worker refuses no call. To pause, the worker answers the miner's `Session` poll with an error.
//!
//! The worker offers no PoSt: the miner gives such a worker no sealing work, and would lose a block if
//! the worker died just before a WinningPoSt.
//!
//! | File | Holds |
//! |---|---|
//! | `server`, `tokens`, `methods` | What the miner calls |
//! | `api_info`, `miner`, `membership` | How the worker calls the miner, and joins it |
//! | `task`, `call`, `store` | A call's way from its parameters to its delivered result |
//! | `status` | Whether the worker wants calls, and whether it may exit |

mod api_info;
mod call;
mod membership;
mod methods;
mod miner;
mod server;
mod status;
mod store;
mod task;
mod tokens;

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::SetOnce;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

pub use self::api_info::ApiInfo;
pub use self::membership::Advertised;
use self::miner::Miner;
use self::status::Status;
use self::store::Store;
use self::tokens::Tokens;
use crate::Client;
use crate::proto::cuzk::SubmitProofRequest;

/// How often the worker looks at the miner, the daemon and its folder.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// How often a stopping worker asks whether it may exit.
const EXIT_POLL: Duration = Duration::from_millis(50);
/// How long the last uploads may take beyond the shutdown timeout.
const LAST_UPLOADS_LIMIT: Duration = Duration::from_secs(20);

/// How a worker is set up.
pub struct Settings {
    /// The miner, with an admin token.
    pub miner: ApiInfo,
    /// `host:port`.
    pub listen: String,
    /// The address that the miner calls, if that is not `listen`.
    pub advertise: Option<Advertised>,
    /// The folder of the stored calls, if not the default one.
    pub state_dir: Option<PathBuf>,
    /// How many calls of each task the miner may have open here.
    pub concurrent: NonZeroU16,
    /// How long open calls may delay a stop.
    pub shutdown_timeout: Duration,
    /// Whether a request passes every check short of proving. The daemon's answer does not say whose
    /// fault a failure is, and this crate cannot decode requests.
    pub is_valid: fn(SubmitProofRequest) -> bool,
}

/// What the worker's tasks share.
struct Worker {
    settings: Settings,
    daemon: Client,
    miner: Miner,
    /// The miner's address on the chain, such as `f01000`, once the miner has answered.
    actor: SetOnce<String>,
    /// A random UUID, by which the miner detects a worker's restart.
    session: Uuid,
    tokens: Tokens,
    last_refusal: Mutex<Warning>,
    store: Store,
    status: Mutex<Status>,
}

/// Serves the miner until SIGTERM or SIGINT. It needs a runtime with several threads.
pub async fn serve(settings: Settings, daemon: Client) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut next_signal = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let store = Store::open(settings.state_dir.clone())?;
    let listener = TcpListener::bind(&settings.listen).await.with_context(|| {
        format!("cannot listen on {:?}; give --listen a free host:port", settings.listen)
    })?;
    let local = listener.local_addr()?;
    tracing::info!("listening on {local}");
    tracing::info!("calls are stored in {:?}", store.folder());

    let worker = Arc::new(Worker {
        miner: Miner::new(settings.miner.clone()),
        settings,
        daemon,
        actor: SetOnce::new(),
        session: Uuid::new_v4(),
        tokens: Tokens::new(),
        last_refusal: Mutex::default(),
        store,
        status: Mutex::default(),
    });
    let closed = CancellationToken::new();
    let connections = TaskTracker::new();
    let server = server::serve(worker.clone(), listener, connections.clone());
    tokio::spawn(closed.clone().run_until_cancelled_owned(server));
    tokio::spawn(watch_daemon_and_folder(worker.clone()));
    tokio::select! {
        // This ends only if the miner refuses the worker for good.
        refusal = tokio::spawn(membership::keep(worker.clone(), local)) => return Err(refusal?),
        () = next_signal() => {}
    }

    tracing::info!("stopping; a second signal ends the worker at once");
    worker.status.lock().stop();
    let stopping_since = Instant::now();
    let until_it_may_exit = async || {
        let is_late = || stopping_since.elapsed() >= worker.settings.shutdown_timeout;
        while !worker.status.lock().may_exit(is_late(), Instant::now()) {
            tokio::time::sleep(EXIT_POLL).await;
        }
    };
    let stop = async {
        until_it_may_exit().await;
        closed.cancel();
        connections.close();
        let unused = worker.settings.shutdown_timeout.saturating_sub(stopping_since.elapsed());
        let limit = unused.saturating_add(LAST_UPLOADS_LIMIT);
        let _ = tokio::time::timeout(limit, connections.wait()).await;
        // One of those uploads may have been a call.
        until_it_may_exit().await;
    };
    tokio::select! {
        () = stop => {}
        () = next_signal() => {}
    }
    let actor = worker.actor.get().map(String::as_str);
    let unclaimed = block_in_place(|| worker.store.count_abandoned(actor))
        .with_context(|| format!("cannot list {:?}", worker.store.folder()))?;
    match worker.status.lock().open_calls() + unclaimed {
        0 => tracing::info!("stopped, with no call left"),
        left => tracing::warn!(
            "stopped, and the miner still waits for {left} of its calls; start a worker on {:?} to finish them",
            worker.store.folder()
        ),
    }
    Ok(())
}

/// Keeps the status up to date, so that the miner's questions are answered without any wait.
async fn watch_daemon_and_folder(worker: Arc<Worker>) {
    let mut last_pause = None;
    loop {
        let daemon = worker.daemon.state().await;
        let folder = block_in_place(|| worker.store.check());
        let pause = worker.status.lock().observe(daemon, folder);
        match &pause {
            _ if pause == last_pause => {}
            Some(cause) => tracing::warn!("asking the miner for no calls, because {cause}"),
            None => tracing::info!("asking the miner for calls again"),
        }
        last_pause = pause;
        tokio::time::sleep(HEARTBEAT).await;
    }
}

/// Logs a repeated warning only when its text changes.
#[derive(Default)]
struct Warning(String);

impl Warning {
    fn log(&mut self, message: String) {
        if message != self.0 {
            tracing::warn!("{}", message.replace(char::is_control, " "));
            self.0 = message;
        }
    }
}
