//! The gRPC server: the two services, health and reflection.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::middleware::from_fn_with_state;
use futures_util::stream;
use proofbay_filecoin::MAX_REQUEST_BYTES;
use tonic::service::Routes;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};
use tonic_health::pb::health_server::HealthServer;

use crate::Daemon;
use crate::config::Tls;
use crate::control::ControlService;
use crate::files::read_pem;
use crate::health::HealthService;
use crate::proving::ProvingService;
use crate::request_limits::{self, SMALL_MESSAGE_BYTES};
use crate::rpc::DESCRIPTORS;
use crate::rpc::control::control_server::ControlServer;
use crate::rpc::cuzk::proving_engine_server::ProvingEngineServer;
use crate::sockets::connections::Acceptor;

/// A request is tens of megabytes, which the default window of 64 KiB would slow.
const WINDOW_BYTES: u32 = 4 << 20;

pub(crate) fn routes(daemon: &Arc<Daemon>) -> Result<Routes> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let proving = ProvingEngineServer::new(ProvingService(daemon.clone()));
    let routes = Routes::new(proving.max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(ControlServer::new(ControlService(daemon.clone())))
        .add_service(HealthServer::new(HealthService(daemon.clone())))
        .add_service(reflection().build_v1()?.max_decoding_message_size(SMALL_MESSAGE_BYTES))
        .add_service(reflection().build_v1alpha()?.max_decoding_message_size(SMALL_MESSAGE_BYTES));
    Ok(routes
        .into_axum_router()
        .layer(from_fn_with_state(daemon.clone(), request_limits::enforce))
        .into())
}

/// Reads the files, and fails now if they do not fit together.
pub(crate) fn tls(Tls { certificate, key, client_ca }: &Tls) -> Result<ServerTlsConfig> {
    let mut tls =
        ServerTlsConfig::new().identity(Identity::from_pem(read_pem(certificate)?, read_pem(key)?));
    if let Some(authority) = client_ca {
        tls = tls.client_ca_root(Certificate::from_pem(read_pem(authority)?));
    }
    Server::builder()
        .tls_config(tls.clone())
        .context("cannot use access.tls_cert, tls_key and client_ca together")?;
    Ok(tls)
}

/// Serves until the daemon closes, and then until the calls that are open have ended.
pub(crate) async fn serve(
    daemon: Arc<Daemon>,
    routes: Routes,
    acceptor: Acceptor,
    tls: Option<ServerTlsConfig>,
) -> Result<()> {
    let server = match tls {
        Some(tls) => Server::builder().tls_config(tls.timeout(Duration::from_secs(10)))?,
        None => Server::builder(),
    };
    // Pings find a client that has vanished, whose job is then cancelled.
    let server = server
        .http2_keepalive_interval(Some(Duration::from_secs(30)))
        .http2_keepalive_timeout(Some(Duration::from_secs(60)))
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(4 * WINDOW_BYTES)
        .add_routes(routes);
    let incoming = stream::unfold(acceptor, async |acceptor| {
        Some((Ok::<_, std::io::Error>(acceptor.next().await), acceptor))
    });
    Ok(server.serve_with_incoming_shutdown(incoming, daemon.intake.closed.cancelled()).await?)
}
