//! An external processor for damocles. It reads tasks as lines of JSON, has a daemon prove them, and
//! answers each task with one line. Because the daemon does the proving, many processors can share one card
//! and one key.

use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_blocking};

use crate::Client;
use crate::damocles::Stage;
use crate::proto::MAX_REQUEST_BYTES;

#[derive(Deserialize)]
struct Line<'a> {
    id: u64,
    #[serde(borrow)]
    task: &'a RawValue,
}

/// Answers the tasks on standard input. This returns when the input has ended and every task is answered,
/// or when standard output is closed. A task waits up to `patience` for a daemon that is unavailable.
pub async fn serve(stage: Stage, client: Client, patience: Duration) -> Result<()> {
    let client = Arc::new(client);
    let (sender, mut lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut input = io::stdin().lock();
        while let Some(line) = read_line(&mut input).transpose() {
            if sender.blocking_send(line).is_err() {
                break;
            }
        }
    });
    print(format_args!("{} processor ready", stage.name()))?;

    let mut tasks = JoinSet::new();
    loop {
        tokio::select! {
            Some(line) = lines.recv() => {
                tasks.spawn(answer(stage, line.context("cannot read a task")?, client.clone(), patience));
            }
            Some(answered) = tasks.join_next() => answered??,
            else => return Ok(()),
        }
    }
}

/// Reads one line. If the line is over the limit, this keeps one byte more than the limit, so that the
/// caller can tell, and skips the rest.
fn read_line(input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    input.take(MAX_REQUEST_BYTES as u64 + 1).read_until(b'\n', &mut line)?;
    if line.len() > MAX_REQUEST_BYTES && !line.ends_with(b"\n") {
        input.skip_until(b'\n')?;
    }
    Ok(Some(line).filter(|line| !line.is_empty()))
}

async fn answer(
    stage: Stage,
    line: Vec<u8>,
    client: Arc<Client>,
    patience: Duration,
) -> Result<()> {
    let parse = move || {
        let text = encoding_rs::UTF_8.decode_with_bom_removal(&line).0;
        let parsed = match line.len() {
            ..=MAX_REQUEST_BYTES => {
                serde_json::from_str::<Line<'_>>(&text).context("the line is no task")
            }
            _ => Err(anyhow!("the line is longer than the limit of {MAX_REQUEST_BYTES} bytes")),
        };
        match parsed {
            _ if text.trim().is_empty() => None,
            Ok(Line { id, task }) => Some((Some(id), stage.request(task.get()))),
            Err(error) => Some((leading_id(&text), Err(error))),
        }
    };
    let Some((id, request)) = spawn_blocking(parse).await? else { return Ok(()) };
    let proved = async { client.prove_within(&request?, patience).await }.await;
    let error = proved.as_ref().err().map(|error| format!("{error:#}"));
    if let Some(error) = &error {
        tracing::error!(id, "{}", error.replace(char::is_control, " "));
    }
    let output = proved.ok().map(|result| stage.output(&result.proof));
    // damocles matches answers to tasks by id, so a line without an id gets no answer.
    id.map_or(Ok(()), |id| print(json!({"id": id, "err_msg": error, "output": output})))
}

/// Recovers the id from the start of a line that cannot be parsed. The task can then get an error as its
/// answer. Without an answer, damocles would wait for ever.
fn leading_id(line: &str) -> Option<u64> {
    let (key, rest) = line.trim_start().strip_prefix('{')?.split_once(':')?;
    let (number, _) = rest.split_once([',', '}']).filter(|_| key.trim() == r#""id""#)?;
    number.trim().parse().ok()
}

fn print(line: impl std::fmt::Display) -> Result<()> {
    writeln!(io::stdout().lock(), "{line}").context("the parent has gone")
}
