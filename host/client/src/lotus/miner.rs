//! The miner's API: JSON-RPC 2.0 over HTTP, with a connection for each call.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http_body_util::{BodyExt, Limited};
use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::ApiInfo;
use super::store::Failure;
use super::task::{CallId, Task};

/// 1.5.0, a byte for each part. Lotus takes two versions as compatible if only their last parts differ.
const API_VERSION: u32 = 0x01_05_00;
const CALL_LIMIT: Duration = Duration::from_secs(30);
/// The longest answer is the list of jobs, with about 200 bytes for each.
const MAX_ANSWER_BYTES: usize = 64 << 20;
const MAX_MESSAGE_CHARS: usize = 500;
/// The miner's two ways to say that it has a call's result already.
const DUPLICATE_RESULT: [&str; 2] = ["already reported", "already has a response"];

#[derive(Debug, thiserror::Error)]
pub(super) enum MinerError {
    /// Waiting can cure this one.
    #[error("cannot reach the miner at {address}: {cause}")]
    Away { address: String, cause: String },
    #[error(
        "the miner at {0} refuses the token in MINER_API_INFO; make one with `lotus-miner auth api-info --perm admin`"
    )]
    BadToken(String),
    #[error("{0} does not answer as lotus-miner does; check the address in MINER_API_INFO")]
    NoMiner(String),
    #[error("the miner answers {method} with: {message}")]
    Failed { method: &'static str, message: String },
}

pub(super) struct Miner(ApiInfo);

#[derive(Deserialize)]
struct Answer {
    /// Required, so that other JSON does not parse as an answer.
    #[serde(rename = "jsonrpc")]
    _version: String,
    #[serde(default)]
    result: Value,
    error: Option<AnswerError>,
}

#[derive(Deserialize)]
struct AnswerError {
    message: String,
}

impl Miner {
    pub(super) fn new(info: ApiInfo) -> Self {
        Self(info)
    }

    pub(super) fn address(&self) -> &str {
        &self.0.address
    }

    /// Checks that this is a miner that the worker can serve, and returns its actor's address.
    pub(super) async fn identify(&self) -> Result<String> {
        #[derive(Deserialize)]
        struct Version {
            #[serde(rename = "APIVersion")]
            api: u32,
        }

        let Version { api } = self.call("Version", json!([])).await?;
        let [_, major, minor, _] = api.to_be_bytes();
        ensure!(
            api >> 8 == API_VERSION >> 8,
            "the miner at {} has version {major}.{minor} of its API, and this worker knows 1.5; check the address in MINER_API_INFO, or upgrade proofbay",
            self.address()
        );
        ensure!(
            self.is_admin(&self.0.token).await?,
            "the token in MINER_API_INFO lacks the admin permission; make one with `lotus-miner auth api-info --perm admin`"
        );
        Ok(self.actor().await?)
    }

    /// The miner's address on the chain, such as `f01000`.
    pub(super) async fn actor(&self) -> Result<String, MinerError> {
        match self.call::<String>("ActorAddress", json!([])).await {
            Ok(actor) if is_actor(&actor) => Ok(actor),
            // A full node has the same version, and lacks this method.
            Ok(_) | Err(MinerError::Failed { .. }) => {
                Err(MinerError::NoMiner(self.address().into()))
            }
            Err(error) => Err(error),
        }
    }

    pub(super) async fn is_admin(&self, token: &str) -> Result<bool, MinerError> {
        match self.call::<Option<Vec<String>>>("AuthVerify", json!([token])).await {
            Ok(permissions) => Ok(permissions.into_iter().flatten().any(|it| it == "admin")),
            Err(MinerError::Failed { .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Changes whenever the miner restarts.
    pub(super) async fn session(&self) -> Result<String, MinerError> {
        self.call("Session", json!([])).await
    }

    /// Has the miner call the worker at `address`, and take it on.
    pub(super) async fn connect_worker(&self, address: &str) -> Result<(), MinerError> {
        self.call("WorkerConnect", json!([format!("http://{address}/rpc/v0")])).await
    }

    /// Whether `lotus-miner sealing jobs` would list the call.
    pub(super) async fn lists(&self, id: CallId) -> Result<bool, MinerError> {
        #[derive(Deserialize)]
        struct Job {
            #[serde(rename = "ID")]
            id: CallId,
        }

        let by_worker: HashMap<String, Vec<Job>> = self.call("WorkerJobs", json!([])).await?;
        Ok(by_worker.values().flatten().any(|job| job.id == id))
    }

    /// Succeeds once the miner has a result for the call.
    pub(super) async fn deliver(
        &self,
        task: Task,
        id: CallId,
        result: Result<&[u8], &Failure>,
    ) -> Result<(), MinerError> {
        let params = match result {
            Ok(proof) => json!([id, STANDARD.encode(proof), null]),
            Err(Failure { code, message }) => json!([id, null, {"Code": code, "Message": message}]),
        };
        match self.call(task.return_method(), params).await {
            Err(MinerError::Failed { message, .. })
                if DUPLICATE_RESULT.iter().any(|words| message.contains(words)) =>
            {
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: &'static str,
        params: Value,
    ) -> Result<T, MinerError> {
        let address = self.0.address.clone();
        let name = format!("Filecoin.{method}");
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": name, "params": params});
        let posted = tokio::time::timeout(CALL_LIMIT, self.post(body.to_string())).await;
        let posted = posted.unwrap_or_else(|_| Err(anyhow!("no answer in {CALL_LIMIT:?}")));
        let (status, body) = match posted {
            Ok(reply) => reply,
            Err(error) => {
                return Err(MinerError::Away { address, cause: error.root_cause().to_string() });
            }
        };
        match serde_json::from_slice(&body) {
            Ok(Answer { error: Some(AnswerError { message }), .. }) => {
                let message = message.replace(&self.0.token, "[token]");
                let message = format!("{message:.MAX_MESSAGE_CHARS$}");
                Err(MinerError::Failed { method, message })
            }
            Ok(Answer { result, .. }) if status.is_success() => {
                serde_json::from_value(result).map_err(|_| MinerError::NoMiner(address))
            }
            _ if status == StatusCode::UNAUTHORIZED => Err(MinerError::BadToken(address)),
            // A proxy says this while the miner behind it is away.
            _ if status.is_server_error() => {
                Err(MinerError::Away { address, cause: status.to_string() })
            }
            _ => Err(MinerError::NoMiner(address)),
        }
    }

    async fn post(&self, body: String) -> Result<(StatusCode, Bytes)> {
        let ApiInfo { token, address, path } = &self.0;
        let request = Request::post(path)
            .header(HOST, address)
            .header(AUTHORIZATION, format!("Bearer {token}"))
            .header(CONTENT_TYPE, "application/json")
            .body(body)?;
        let stream = TokioIo::new(TcpStream::connect(address).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        // The connection ends once the sender and the reply have been dropped.
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
        Ok((head.status, body.map_err(anyhow::Error::from_boxed)?.to_bytes()))
    }
}

/// Whether the text is a network's letter, a zero and an actor's number. It becomes part of file names.
pub(super) fn is_actor(text: &str) -> bool {
    let number = text.strip_prefix("f0").or(text.strip_prefix("t0"));
    number.is_some_and(|number| number.parse::<u64>().is_ok_and(|it| it.to_string() == number))
}
