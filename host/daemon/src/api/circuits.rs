//! Proofs for circom circuits: the gRPC service `Circuits`, and `POST /v1/circuits/NAME/proofs`.

use std::sync::Arc;

use axum::extract::{ConnectInfo, Path, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use proofbay_client::proto::STOPPED_MESSAGE;
use proofbay_client::proto::circuits::circuits_server::Circuits;
use proofbay_client::proto::circuits::{CircuitProof, CircuitRequest};
use proofbay_client::proto::cuzk::await_proof_response::Status as JobStatus;
use proofbay_prover::circom::unpack;
use serde_json::json;
use serde_json::value::RawValue;
use tonic::{Code, Status};

use super::Daemon;
use super::access::{self, Right};
use super::message_reader::MessageReader;
use super::request_limits::{circuit_named, read_circom_job, take_arrival};
use crate::jobs::{Arrival, CancelOnDrop};
use crate::net::Role;
use crate::net::connections::{HttpPeer, OpenCall, Peer};

pub(super) struct CircuitsService(pub(super) Arc<Daemon>);

#[tonic::async_trait]
impl Circuits for CircuitsService {
    async fn prove(
        &self,
        request: tonic::Request<CircuitRequest>,
    ) -> tonic::Result<tonic::Response<CircuitProof>> {
        let (_, mut extensions, _emptied) = request.into_parts();
        let request = extensions
            .remove()
            .ok_or_else(|| Status::internal("the request has not been decoded"))?;
        prove(&self.0, request, take_arrival(&extensions)?).await.map(Into::into)
    }
}

async fn prove(
    daemon: &Daemon,
    request: CircuitRequest,
    arrival: Arrival,
) -> tonic::Result<CircuitProof> {
    let name = circuit_named(daemon, &request.circuit)?;
    let job =
        daemon.jobs.submit_circom(name, &request.request_id, request.input_or_witness, arrival)?;
    let _guard = CancelOnDrop(Some(&job));
    let result = job.result.wait().await;
    let code = match result.status() {
        JobStatus::Completed => {
            let (proof, public) =
                unpack(&result.proof).expect("these are the bytes of a proof that verified");
            return Ok(CircuitProof {
                job_id: job.id.clone(),
                proof_json: proof.to_json().to_string(),
                public_json: public.to_json().to_string(),
                production_key: job.has_production_key(),
                total_ms: result.total_ms,
            });
        }
        JobStatus::Failed if let Some(cause) = job.refusal() => {
            return Err(Status::invalid_argument(cause));
        }
        JobStatus::Failed => job.failure_code(),
        _ if result.error_message.starts_with(STOPPED_MESSAGE) => Code::Unavailable,
        _ => Code::Cancelled,
    };
    Err(Status::new(code, result.error_message.clone()))
}

/// The HTTP route, for a server with this role. The handler checks access itself, so the route needs no guard
/// in front of it.
pub(super) fn route(daemon: &Arc<Daemon>, role: Role) -> Router {
    let handler = async move |State(daemon): State<Arc<Daemon>>,
                              Path(name): Path<String>,
                              request: Request| {
        post_proof(&daemon, role, name, request)
            .await
            .unwrap_or_else(|status| error_response(&status))
    };
    Router::new().route("/v1/circuits/{name}/proofs", post(handler)).with_state(daemon.clone())
}

async fn post_proof(
    daemon: &Daemon,
    role: Role,
    circuit: String,
    request: Request,
) -> tonic::Result<Response> {
    let (parts, body) = request.into_parts();
    let (_call, caller) = match parts.extensions.get() {
        Some(ConnectInfo(HttpPeer(peer))) => (Some(OpenCall::silent(peer.clone())), peer.caller),
        None => {
            let peer = parts.extensions.get::<Arc<Peer>>().cloned();
            (peer.map(OpenCall::new), access::caller(&parts.extensions)?)
        }
    };
    let config = daemon.lifecycle.config();
    access::check(Right::Use, caller, &parts.headers, role, &config)?;
    let text = |name| parts.headers.get(name).and_then(|value| value.to_str().ok());
    // Refuse cross-site requests. A browser lets any web page post to this machine, and the request then
    // comes from an address that the access check trusts.
    let host = parts.uri.authority().map(|it| it.as_str()).or(text("host"));
    if text("origin")
        .is_some_and(|origin| origin.split_once("://").map(|it| it.1) != host || host.is_none())
    {
        return Err(Status::permission_denied("a page of another site may not send jobs"));
    }
    let Some(length) = text("content-length").and_then(|length| length.parse().ok()) else {
        let error =
            json!({"format": 1, "error": "the request has no Content-Length; send it with one"});
        return Ok((StatusCode::LENGTH_REQUIRED, Json(error)).into_response());
    };

    let mut reader = MessageReader::of_length(body, length, config.upload_timeout)?;
    let arrival = read_circom_job(daemon, &mut reader, length, &circuit, caller).await?;
    let input_or_witness = reader.take_message();
    let request_id = text("x-request-id").unwrap_or_default().into();
    let answer =
        prove(daemon, CircuitRequest { circuit, request_id, input_or_witness }, arrival).await?;
    let raw = |json| RawValue::from_string(json).expect("the daemon has written it");
    Ok(Json(json!({
        "format": 1,
        "job_id": answer.job_id,
        "proof": raw(answer.proof_json),
        "public": raw(answer.public_json),
        "production_key": answer.production_key,
        "total_ms": answer.total_ms,
    }))
    .into_response())
}

fn error_response(status: &Status) -> Response {
    let code = match status.code() {
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::DeadlineExceeded => StatusCode::REQUEST_TIMEOUT,
        Code::Cancelled => StatusCode::CONFLICT,
        Code::OutOfRange => StatusCode::PAYLOAD_TOO_LARGE,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unavailable | Code::FailedPrecondition => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (code, Json(json!({"format": 1, "error": status.message()}))).into_response()
}
