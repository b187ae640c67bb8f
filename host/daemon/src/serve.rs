//! The daemon's main loop: binding its sockets, serving, and reacting to signals.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;

use crate::config::{Config, Flags};
use crate::listen::{self, Listener};
use crate::{Daemon, grpc, http, request_limits};

/// How long clients get to fetch their last results.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(2);

/// Serves until SIGTERM or SIGINT. The config is read at the start, and at each SIGHUP.
pub async fn serve(flags: Flags) -> Result<()> {
    // Each queued call takes a socket, and each witness a descriptor.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    let hangups = signal(SignalKind::hangup())?;
    let mut terminations = signal(SignalKind::terminate())?;
    let mut interrupts = signal(SignalKind::interrupt())?;
    let mut stop_signal = async || {
        tokio::select! {
            _ = terminations.recv() => {}
            _ = interrupts.recv() => {}
        }
    };

    // The sockets come first: a second daemon must stop before it touches a device or a trace.
    let flags = flags.with_default_config();
    let config = Config::read(&flags)?;
    let tls = config.startup.tls.as_ref().map(grpc::tls).transpose()?;
    let listeners = join_all(config.startup.listen.iter().map(Listener::bind)).await;
    let listeners = listeners.into_iter().collect::<Result<Vec<_>>>()?;
    let status_listener = match &config.startup.status_listen {
        Some(address) => Some(listen::bind_tcp(address).await?),
        None => None,
    };
    let daemon = tokio::select! {
        daemon = Daemon::start(config) => daemon?,
        () = stop_signal() => return Ok(()),
    };

    let mut servers = JoinSet::new();
    let routes = grpc::routes(&daemon).await?;
    if let Some(listener) = status_listener {
        tracing::info!("status is at http://{}", listener.local_addr()?);
        servers.spawn(http::serve(daemon.clone(), listener));
    }
    for listener in listeners {
        tracing::info!("listening on {}", listener.address()?);
        request_limits::warn_if_unprotected(&listener, &daemon.config());
        servers.spawn(grpc::serve(daemon.clone(), routes.clone(), listener, tls.clone()));
    }
    let _ = sd_notify::notify(false, &[NotifyState::Ready]);
    tokio::spawn(daemon.clone().preload());
    let reloading = tokio::spawn(reload_on_sighup(hangups, daemon.clone(), flags));

    let outcome = tokio::select! {
        () = stop_signal() => Ok(()),
        Some(ended) = servers.join_next() => ended?.context("a server has failed"),
    };
    reloading.abort();
    let _ = sd_notify::notify(false, &[NotifyState::Stopping]);
    daemon.drain(stop_signal()).await;
    let _ = daemon.closed.set(());
    let all_closed = async { while servers.join_next().await.is_some() {} };
    let _ = tokio::time::timeout(CLOSING_TIMEOUT, all_closed).await;
    servers.shutdown().await;
    daemon.engine.stop().await;
    tracing::info!("stopped");
    outcome
}

async fn reload_on_sighup(mut hangups: Signal, daemon: Arc<Daemon>, flags: Flags) {
    while hangups.recv().await.is_some() {
        if let Err(error) = async { daemon.reload(Config::read(&flags)?).await }.await {
            tracing::error!("keeping the old config: {error:#}");
        }
    }
}
