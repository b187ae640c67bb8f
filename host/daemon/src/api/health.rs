//! The standard service `grpc.health.v1.Health`. If the service name in a request is a kind or a circom
//! circuit, the answer is the readiness of that kind or circuit. For the empty name and for
//! `cuzk.v1.ProvingEngine`, the answer is whether every kind that the daemon serves is ready.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tonic::server::NamedService;
use tonic::{Request, Response, Result, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::Health;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use super::Daemon;
use super::proving::ProvingService;
use crate::lifecycle::are_ready;
use proofbay_client::proto::cuzk::proving_engine_server::ProvingEngineServer;

/// A service name for a load balancer to fall back on when no daemon is ready. It reports `SERVING` if the
/// daemon has a usable key for some kind, even while the daemon is drained, is stopping, is trying a backend
/// or has no working device.
const HAS_KEYS: &str = "has-keys";
/// How often `Watch` polls for a change. It polls because readiness can change with time alone.
const WATCH_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(crate) struct HealthService(pub(crate) Arc<Daemon>);

impl HealthService {
    fn status(&self, service: &str) -> Result<HealthCheckResponse> {
        let is_serving = match service {
            "" | ProvingEngineServer::<ProvingService>::NAME => are_ready(&self.0.readiness()),
            HAS_KEYS => self.0.lifecycle.read(|machine| !machine.abilities().kinds.is_empty()),
            name => match self.0.readiness_by_name(name) {
                Some(readiness) => readiness.ready,
                None => {
                    return Err(Status::not_found(
                        "ask for \"\", or for a kind such as winning-post",
                    ));
                }
            },
        };
        let status = if is_serving { ServingStatus::Serving } else { ServingStatus::NotServing };
        Ok(HealthCheckResponse { status: status.into() })
    }
}

#[tonic::async_trait]
impl Health for HealthService {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse>>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>> {
        self.status(&request.get_ref().service).map(Response::new)
    }

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>> {
        let service = request.into_inner().service;
        self.status(&service)?;
        let changes =
            stream::unfold((self.clone(), service, None), async |(health, service, last)| {
                loop {
                    let status = health.status(&service).ok()?;
                    if Some(status) != last {
                        return Some((Ok(status), (health, service, Some(status))));
                    }
                    let pause = tokio::time::sleep(WATCH_INTERVAL);
                    health.0.closed.run_until_cancelled(pause).await?;
                }
            });
        Ok(Response::new(changes.boxed()))
    }
}
