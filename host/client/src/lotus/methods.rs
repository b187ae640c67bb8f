//! The methods of Lotus's worker API that the miner calls, in JSON-RPC 2.0.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Instant;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::task::block_in_place;
use uuid::Uuid;

use super::status::Session;
use super::store::Name;
use super::task::{CallId, SEAL_PROOF_TYPES, SectorRef, Task};
use super::{Worker, call};
use crate::requests::parse;

/// 1.7.0, a byte for each part.
const API_VERSION: u32 = 0x01_07_00;

/// Lotus's code for a method that has failed, and then JSON-RPC's own codes.
const FAILED: i32 = 1;
const PARSE_ERROR: i32 = -32700;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;

/// A result, or an error's code and message.
type Outcome = Result<Value, (i32, String)>;

#[derive(Deserialize)]
struct RpcRequest<'a> {
    #[serde(default)]
    id: Value,
    method: String,
    #[serde(borrow)]
    params: Option<Vec<&'a RawValue>>,
}

/// The answer to a request's body. `host` is the address at which the miner has called.
pub(super) async fn answer(worker: &Arc<Worker>, host: &str, body: &[u8]) -> Value {
    let request = block_in_place(|| parse::<RpcRequest<'_>>("the request", str::from_utf8(body)?));
    let (id, outcome) = match request {
        Ok(RpcRequest { id, method, params }) => {
            (id, dispatch(worker, host, &method, &params.unwrap_or_default()).await)
        }
        Err(error) => (Value::Null, Err((PARSE_ERROR, format!("{error:#}")))),
    };
    match outcome {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err((code, message)) => {
            json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
        }
    }
}

async fn dispatch(worker: &Arc<Worker>, host: &str, method: &str, params: &[&RawValue]) -> Outcome {
    let name = method.strip_prefix("Filecoin.").unwrap_or_default();
    if let Some(task) = Task::ALL.into_iter().find(|task| task.method() == name) {
        return start(worker, task, params).await;
    }
    let mut status = worker.status.lock();
    match name {
        "Version" => Ok(API_VERSION.into()),
        "Session" => match status.session(Instant::now()) {
            Session::Open => Ok(worker.session.to_string().into()),
            Session::Paused(cause) => Err((FAILED, format!("proofbay takes no calls: {cause}"))),
            Session::Closed => Ok(Uuid::nil().to_string().into()),
        },
        "TaskTypes" => {
            Ok(status.tasks().iter().map(|task| (task.task_type(), json!({}))).collect())
        }
        "Paths" => Ok(json!([])),
        "Info" => {
            status.info_calls += 1;
            Ok(info(host, worker.settings.concurrent))
        }
        _ => Err((METHOD_NOT_FOUND, format!("proofbay's worker has no method {method:.100}"))),
    }
}

/// Accepts any call that names a sector. Without a sector there can be no id to accept it under.
async fn start(worker: &Arc<Worker>, task: Task, params: &[&RawValue]) -> Outcome {
    let (sector, params) = params.split_first().unwrap_or((&RawValue::NULL, &[]));
    let sector: SectorRef =
        parse("the sector", sector.get()).map_err(|error| (INVALID_PARAMS, error.to_string()))?;
    let id = CallId { sector: sector.id, uuid: Uuid::new_v4() };
    let name = Name { id, task, actor: worker.actor.wait().await.clone() };
    block_in_place(|| call::accept(worker, name, task.request(sector, params)));
    Ok(json!(id))
}

/// With `IgnoreResources` the miner goes by `MaxConcurrent` alone. It has no limit for a proof type that
/// is not listed, and it divides by the memory and the CPUs, so those are placeholders above zero.
fn info(host: &str, concurrent: NonZeroU16) -> Value {
    let limit = json!({"MaxConcurrent": concurrent});
    let by_type: Value = (0..SEAL_PROOF_TYPES).map(|it| (it.to_string(), limit.clone())).collect();
    let by_task: Value = Task::ALL.iter().map(|it| (it.task_type(), by_type.clone())).collect();
    json!({
        "Hostname": format!("proofbay@{host}"),
        "IgnoreResources": true,
        "Resources": {"MemPhysical": 1 << 30, "CPUs": 1, "GPUs": [], "Resources": by_task},
    })
}
