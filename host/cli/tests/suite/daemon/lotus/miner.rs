//! A mock of lotus-miner's API, as far as a worker meets it.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, MutexGuard};

use base64::prelude::*;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, block_in_place};

use crate::daemon::harness::RUNTIME;

/// The token of `MINER_API_INFO`, the one with which the miner calls, and one that can only read.
pub(super) const ADMIN_TOKEN: &str = "secret.of.the.operator";
pub(super) const CALLBACK_TOKEN: &str = "secret.of.the.miner";
pub(super) const READ_TOKEN: &str = "secret.of.a.reader";

pub(super) struct Miner {
    pub(super) port: u16,
    state: Arc<Mutex<State>>,
    server: JoinHandle<()>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) actor: &'static str,
    pub(super) api_version: u32,
    /// It then closes each connection unanswered. It keeps its port, which another test could take.
    pub(super) is_away: bool,
    /// The parameters of each call that has come while it was away.
    pub(super) missed: Vec<String>,
    /// It takes so many results without answering, as if the answer had been lost.
    pub(super) answers_to_lose: usize,
    pub(super) restarts: u32,
    /// For each time that a worker has joined: its address, and its answers by method.
    pub(super) joins: Vec<(String, Value)>,
    /// The ids of the calls that it waits for, and how often it has listed them.
    pub(super) jobs: Vec<Value>,
    pub(super) listings: usize,
    /// By a call's UUID: the method and the parameters that have returned its result.
    pub(super) results: BTreeMap<String, (String, Value)>,
}

impl Miner {
    pub(super) fn start(actor: &'static str) -> Self {
        let state = Arc::new(Mutex::new(State { actor, api_version: 66816, ..State::default() }));
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let shared = state.clone();
        let server = RUNTIME.spawn(async move {
            loop {
                let stream = TokioIo::new(listener.accept().await.unwrap().0);
                let state = shared.clone();
                let service = service_fn(move |request| reply(state.clone(), request));
                tokio::spawn(http1::Builder::new().serve_connection(stream, service));
            }
        });
        Self { port, state, server }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(super) fn api_info(&self) -> String {
        format!("{ADMIN_TOKEN}:/ip4/127.0.0.1/tcp/{}/http", self.port)
    }

    /// Has a worker start a task, which the worker must accept. Returns the call's id.
    #[track_caller]
    pub(super) fn assign(&self, worker: &str, (method, params): &(&str, Value)) -> Value {
        let id = call(worker, method, params.clone()).unwrap();
        assert_eq!(id["Sector"], params[0]["ID"]);
        self.state().jobs.push(id.clone());
        id
    }

    /// A call's proof or error, once that has come by the method that belongs to `task`.
    pub(super) fn result(&self, task: &str, id: &Value) -> Option<Result<Vec<u8>, Value>> {
        let (method, params) = self.state().results.get(id["ID"].as_str()?)?.clone();
        assert_eq!((method, &params[0]), (format!("Return{task}"), id));
        Some(match (&params[1], &params[2]) {
            (Value::String(proof), Value::Null) => Ok(BASE64_STANDARD.decode(proof).unwrap()),
            (Value::Null, error @ Value::Object(_)) => Err(error.clone()),
            _ => panic!("{params}"),
        })
    }
}

impl Drop for Miner {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn reply(
    state: Arc<Mutex<State>>,
    request: Request<Incoming>,
) -> anyhow::Result<Response<String>> {
    let (head, body) = request.into_parts();
    let request: Value = serde_json::from_slice(&body.collect().await?.to_bytes())?;
    let token = head.headers["authorization"].to_str()?.strip_prefix("Bearer ").unwrap();
    if head.uri != "/rpc/v0" || permissions(token).is_err() {
        let status = if head.uri == "/rpc/v0" { 401 } else { 404 };
        return Ok(Response::builder().status(status).body(String::new())?);
    }
    let method = request["method"].as_str().unwrap().strip_prefix("Filecoin.").unwrap();
    let mut reply = json!({"jsonrpc": "2.0", "id": request["id"]});
    match block_in_place(|| answer(&state, method, &request["params"])) {
        Some(Ok(result)) => reply["result"] = result,
        Some(Err(message)) => reply["error"] = json!({"code": 1, "message": message}),
        None => anyhow::bail!("the connection closes"),
    }
    Ok(Response::new(reply.to_string()))
}

fn answer(shared: &Mutex<State>, method: &str, params: &Value) -> Option<Result<Value, String>> {
    let mut state = shared.lock().unwrap();
    if state.is_away {
        state.missed.push(params.to_string());
        return None;
    }
    Some(match method {
        "Version" => Ok(json!({"Version": "mock", "APIVersion": state.api_version})),
        "ActorAddress" if !state.actor.is_empty() => Ok(state.actor.into()),
        "Session" => Ok(format!("00000000-0000-4000-8000-{:012}", state.restarts).into()),
        "AuthVerify" => permissions(params[0].as_str().unwrap()),
        "WorkerJobs" => {
            state.listings += 1;
            let jobs: Value = state.jobs.iter().map(|id| json!({"ID": id, "RunWait": 0})).collect();
            Ok(json!({"00000000-0000-0000-0000-000000000000": jobs}))
        }
        "WorkerConnect" => {
            drop(state);
            let url = params[0].as_str().unwrap();
            let worker = url.strip_prefix("http://").unwrap().strip_suffix("/rpc/v0").unwrap();
            let ask = |method| Ok((method, call(worker, method, json!([]))?));
            let answers: Result<Value, String> =
                ["Version", "Session", "Info", "TaskTypes"].into_iter().map(ask).collect();
            answers.map(|answers| {
                shared.lock().unwrap().joins.push((worker.into(), answers));
                Value::Null
            })
        }
        "ReturnSealCommit2" | "ReturnProveReplicaUpdate2" => {
            let uuid = params[0]["ID"].as_str().unwrap();
            if state.results.contains_key(uuid) {
                return Some(Err(format!("result for call {uuid} already reported")));
            }
            state.results.insert(uuid.into(), (method.into(), params.clone()));
            if state.answers_to_lose > 0 {
                state.answers_to_lose -= 1;
                return None;
            }
            Ok(Value::Null)
        }
        _ => Err(format!("method 'Filecoin.{method}' not found")),
    })
}

fn permissions(token: &str) -> Result<Value, String> {
    match token {
        ADMIN_TOKEN => Ok(json!(["read", "write", "sign", "admin"])),
        CALLBACK_TOKEN => Ok(json!(["admin"])),
        READ_TOKEN => Ok(json!(["read"])),
        _ => Err("JWT Verification failed".into()),
    }
}

/// Calls a worker as the miner does, and returns the result or the error.
pub(super) fn call(worker: &str, method: &str, params: Value) -> Result<Value, String> {
    let method = format!("Filecoin.{method}");
    let body = json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params, "meta": {}});
    let body = body.to_string();
    let reply = post(worker, CALLBACK_TOKEN, body.len(), &body).map_err(|it| it.to_string())?;
    let (head, body) = reply.split_once("\r\n\r\n").ok_or("there is no reply")?;
    assert!(head.starts_with("HTTP/1.1 200"), "{reply}");
    let mut answer: Value = serde_json::from_str(body).unwrap();
    assert_eq!(answer["id"], 7);
    match answer.get("error") {
        Some(error) => Err(error.to_string()),
        None => Ok(answer["result"].take()),
    }
}

/// The whole reply to a request that announces `length` bytes, and brings `body`.
pub(super) fn post(worker: &str, token: &str, length: usize, body: &str) -> io::Result<String> {
    let authorization =
        if token.is_empty() { String::new() } else { format!("Authorization: Bearer {token}\r\n") };
    let head = format!("POST /rpc/v0 HTTP/1.1\r\nHost: {worker}\r\n{authorization}");
    let mut stream = TcpStream::connect(worker)?;
    stream.write_all(format!("{head}Content-Length: {length}\r\n\r\n{body}").as_bytes())?;
    io::read_to_string(stream)
}
