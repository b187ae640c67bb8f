//! The gRPC server: `ProvingEngine`, `Circuits` and `Control`, plus health and reflection. It also serves the
//! HTTP route for circom proofs, so that HTTP/2 clients can use this server's TLS or Unix sockets.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::Request;
use axum::middleware::from_fn_with_state;
use futures_util::stream;
use proofbay_client::proto::circuits::circuits_server::CircuitsServer;
use proofbay_client::proto::control::control_server::ControlServer;
use proofbay_client::proto::cuzk::proving_engine_server::ProvingEngineServer;
use proofbay_client::proto::{DESCRIPTORS, MAX_REQUEST_BYTES};
use tokio::sync::{OnceCell, SetOnce};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::{Server, ServerTlsConfig};
use tonic_health::pb::health_server::HealthServer;
use tower::ServiceExt;

use super::Daemon;
use super::circuits::{self, CircuitsService};
use super::control::ControlService;
use super::health::HealthService;
use super::message_reader::MIN_PROGRESS_BYTES;
use super::proving::ProvingService;
use super::request_limits::{self, SMALL_MESSAGE_BYTES};
use crate::net::Role;
use crate::net::acceptor::Acceptor;

/// The HTTP/2 flow-control window of each stream. A request is tens of megabytes, and the default window of
/// 64 KiB would slow its upload.
const WINDOW_BYTES: u32 = 4 << 20;
/// The largest HTTP/2 frame that a client may send. Each frame costs system calls, so the default of 16 KiB
/// slows an upload. Bytes count as received only when their frame is whole, so a frame larger than this would
/// fail a slow upload that keeps its pace.
const FRAME_BYTES: u32 = MIN_PROGRESS_BYTES as u32;

/// Holds calls until the daemon has started.
pub(crate) struct Gate {
    pub(crate) daemon: Arc<SetOnce<Arc<Daemon>>>,
    /// Cancelled when the server should shut down gracefully, and ask its clients to disconnect.
    pub(crate) closed: CancellationToken,
}

fn routes(daemon: &Arc<Daemon>) -> Router {
    const VALID: &str = "the descriptors come from the build";
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let proving = ProvingEngineServer::new(ProvingService(daemon.clone()));
    let routes = Routes::new(proving.max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(CircuitsServer::new(CircuitsService(daemon.clone())))
        .add_service(ControlServer::new(ControlService(daemon.clone())))
        .add_service(HealthServer::new(HealthService(daemon.clone())))
        .add_service(
            reflection().build_v1().expect(VALID).max_decoding_message_size(SMALL_MESSAGE_BYTES),
        )
        .add_service(
            reflection()
                .build_v1alpha()
                .expect(VALID)
                .max_decoding_message_size(SMALL_MESSAGE_BYTES),
        );
    routes
        .into_axum_router()
        .layer(from_fn_with_state(daemon.clone(), request_limits::enforce))
        .merge(circuits::route(daemon, Role::Grpc))
}

/// Serves until the daemon closes, and then until the calls that are open have ended.
pub(crate) async fn serve(
    Gate { daemon, closed }: Gate,
    acceptor: Acceptor,
    tls: Option<ServerTlsConfig>,
) -> Result<()> {
    let server = match tls {
        Some(tls) => Server::builder().tls_config(tls.timeout(Duration::from_secs(10)))?,
        None => Server::builder(),
    };
    let router = Arc::new(OnceCell::new());
    let gated = Router::new().fallback(async move |request: Request| {
        let router = router.get_or_init(async || routes(daemon.wait().await)).await;
        router.clone().oneshot(request).await
    });
    // Keep-alive pings detect a client that has vanished, so that its job can be cancelled.
    let server = server
        .http2_keepalive_interval(Some(Duration::from_secs(30)))
        .http2_keepalive_timeout(Some(Duration::from_secs(60)))
        .max_frame_size(FRAME_BYTES)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(4 * WINDOW_BYTES)
        .add_routes(gated.into());
    let incoming = stream::unfold(acceptor, async |mut acceptor| {
        Some((Ok::<_, std::io::Error>(acceptor.next().await), acceptor))
    });
    Ok(server.serve_with_incoming_shutdown(incoming, closed.cancelled()).await?)
}
