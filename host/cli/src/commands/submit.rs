//! `proofbay submit`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::StreamExt;
use proofbay_client::proto::cuzk::{AwaitProofResponse, SubmitProofRequest};
use proofbay_daemon::to_message;
use serde_json::{Value, json};

use super::block_on;
use crate::client::DaemonArgs;
use crate::files::{self, Output, eprint_line, print_line};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Request files, or - for standard input
    #[arg(required = true, value_name = "REQUEST")]
    requests: Vec<PathBuf>,
    #[command(flatten)]
    client: DaemonArgs,
    /// How many jobs to send, taking the requests in turn [default: one for each]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    count: Option<u32>,
    /// How many jobs to keep in flight
    #[arg(short = 'j', long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: u16,
    /// The jobs' priority, in place of the one in each request
    #[arg(long, value_parser = PRIORITIES, ignore_case = true)]
    priority: Option<String>,
    /// Give up on a job after this long, as in 30m
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// The proof file; or the folder that gets NAME.proof for NAME.json, and NAME.2.proof for its second job
    #[arg(long, value_name = "PROOF")]
    out: Option<PathBuf>,
    /// Report in JSON: a line for each job, and a summary line
    #[arg(long)]
    json: bool,
}

const PRIORITIES: [&str; 4] = ["low", "normal", "high", "critical"];

pub(crate) fn run(args: Args) -> Result<()> {
    let read = |path| {
        files::read_request(path).map(to_message).with_context(|| format!("request {path:?}"))
    };
    let mut requests = args.requests.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?;
    let named =
        |name: &String| PRIORITIES.iter().position(|known| known.eq_ignore_ascii_case(name));
    if let Some(index) = args.priority.as_ref().and_then(named) {
        requests.iter_mut().for_each(|request| request.priority = index as i32 + 1);
    }
    let paths = args.out.as_ref().map(|out| files::proof_paths(&args.requests, out)).transpose()?;
    block_on(submit_all(&args, &requests, paths))
}

async fn submit_all(
    args: &Args,
    requests: &[SubmitProofRequest],
    paths: Option<Vec<PathBuf>>,
) -> Result<()> {
    let client = args.client.connect().await?;
    let count = args.count.map_or(requests.len(), |n| n as usize);
    let limit = args.timeout.unwrap_or(Duration::MAX);
    let job = async |number: usize| {
        let round = number / requests.len() + 1;
        let index = number % requests.len();
        let path =
            paths.as_ref().map(|paths| match args.out.as_deref().is_some_and(files::is_folder) {
                true if round > 1 => paths[index].with_extension(format!("{round}.proof")),
                _ => paths[index].clone(),
            });
        let attempt = async {
            let output = path.as_deref().map(Output::proof).transpose()?;
            let start = Instant::now();
            let result = tokio::time::timeout(limit, client.prove(&requests[index])).await;
            let result = result.map_err(|_| anyhow!("no answer within {limit:?}"))??;
            let latency = start.elapsed();
            output.map(|output| output.write(&result.proof)).transpose()?;
            anyhow::Ok((result, latency))
        };
        (&args.requests[index], attempt.await)
    };
    let report = |object: Value, text: String| {
        let line = if args.json { object.to_string() } else { text };
        if args.out.as_deref().is_some_and(files::is_stdio) {
            eprint_line(line)
        } else {
            print_line(line)
        }
    };

    let start = Instant::now();
    let mut latencies = Vec::new();
    let mut jobs =
        futures_util::stream::iter(0..count).map(job).buffer_unordered(args.concurrency.into());
    while let Some((request, outcome)) = jobs.next().await {
        let name = request.to_string_lossy();
        match outcome {
            Ok((result, latency)) => {
                let AwaitProofResponse {
                    job_id,
                    proof,
                    queue_wait_ms,
                    srs_load_ms,
                    synthesis_ms,
                    gpu_compute_ms,
                    total_ms,
                    ..
                } = result;
                latencies.push(latency);
                report(
                    json!({
                        "format": 1, "request": name, "job_id": job_id, "proof_bytes": proof.len(),
                        "latency_ms": latency.as_millis() as u64, "queue_wait_ms": queue_wait_ms, "srs_load_ms": srs_load_ms,
                        "synthesis_ms": synthesis_ms, "gpu_compute_ms": gpu_compute_ms, "total_ms": total_ms,
                    }),
                    format!(
                        "{name}: {} bytes; total {total_ms} ms, queue {queue_wait_ms}, key {srs_load_ms}, synthesis {synthesis_ms}, gpu {gpu_compute_ms}",
                        proof.len()
                    ),
                );
            }
            Err(error) => {
                eprint_line(format_args!("error: request {request:?}: {error:#}"));
                if args.json {
                    report(
                        json!({"format": 1, "request": name, "error": format!("{error:#}")}),
                        String::new(),
                    );
                }
            }
        }
    }

    let seconds = start.elapsed().as_secs_f64();
    let completed = latencies.len();
    latencies.sort();
    let [min, median, p95, max] = [0, 50, 95, 100].map(|percent| {
        let rank = (completed * percent).div_ceil(100).max(1);
        latencies.get(rank - 1).map_or(0, |latency| latency.as_millis() as u64)
    });
    let rate = completed as f64 * 60.0 / seconds;
    if count > 1 {
        report(
            json!({
                "format": 1, "completed": completed, "failed": count - completed, "seconds": seconds,
                "proofs_per_minute": rate, "latency_ms": {"min": min, "median": median, "p95": p95, "max": max},
            }),
            format!(
                "{completed} of {count} in {seconds:.1} s, {rate:.1} a minute; latency min {min} ms, median {median}, p95 {p95}, max {max}"
            ),
        );
    }
    ensure!(completed == count, "{} of {count} jobs have no proof", count - completed);
    Ok(())
}
