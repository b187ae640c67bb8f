//! `proofbay jobs`

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use proofbay_client::Client;
use proofbay_client::proto::control::{Attempt, Job, JobList, ListJobsRequest, PhaseTime};
use proofbay_daemon::history::Archive;
use serde_json::json;

use super::block_on;
use crate::client::ClientArgs;
use crate::files::{Output, eprint_line, is_stdio, one_line, print_line};

/// In the list of jobs, a job's error or reason for waiting is cut to this many characters.
const MAX_CAUSE_CHARS: usize = 120;
const YEAR_10000_UNIX_MS: u64 = 253_402_300_800_000;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// List only the jobs that ended without a proof
    #[arg(long)]
    failed: bool,
    /// The most jobs to list
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    limit: u32,
    /// Read the jobs from this state folder instead of asking a daemon
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    client: ClientArgs,
    /// Report in JSON, a line for each job
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show a job with its attempts and phases.
    Show { id: String },
    /// End a job that is waiting or running.
    Cancel { id: String },
    /// Write a failed job's request to a file, for `proofbay prove`.
    Save {
        id: String,
        /// The request file to write, or - for standard output
        #[arg(long, value_name = "REQUEST")]
        out: PathBuf,
    },
}

/// Where jobs are looked up.
enum Source {
    Daemon(Client),
    Folder(Archive),
}

impl Source {
    async fn list(&self, request: ListJobsRequest) -> Result<JobList> {
        match self {
            Self::Daemon(client) => client.jobs(request).await,
            Self::Folder(archive) => Ok(JobList {
                jobs: archive.list(request.failed, request.limit as usize)?,
                warning: String::new(),
            }),
        }
    }

    async fn job(&self, id: &str) -> Result<Job> {
        match self {
            Self::Daemon(client) => client.job(id).await,
            Self::Folder(archive) => {
                archive.job(id)?.with_context(|| format!("there is no job {id:?}"))
            }
        }
    }

    async fn request_file(&self, id: &str) -> Result<Vec<u8>> {
        match self {
            Self::Daemon(client) => client.request_file(id).await,
            Self::Folder(archive) => archive.request(id),
        }
    }

    async fn cancel(&self, id: &str) -> Result<Job> {
        let Self::Daemon(client) = self else {
            bail!("only a daemon can cancel a job; leave --state-dir out")
        };
        if ["pending", "running"].contains(&&*client.job(id).await?.state) {
            client.cancel(id).await?;
        }
        let job = client.job(id).await?;
        ensure!(job.state == "cancelled", "the job has ended already, as {}", job.state);
        Ok(job)
    }
}

pub(crate) fn run(Args { action, failed, limit, state_dir, client, json }: Args) -> Result<()> {
    let print = |job: &Job, as_text: fn(&Job)| match json {
        true => {
            let mut object = json!(job);
            object["format"] = 1.into();
            print_line(object);
        }
        false => as_text(job),
    };
    let normal = |id: String| id.trim().to_lowercase();
    block_on(async {
        let source = match &state_dir {
            Some(folder) => Source::Folder(Archive::open(folder)?),
            None => Source::Daemon(client.connect().await?),
        };
        match action {
            None => {
                let JobList { jobs, warning } =
                    source.list(ListJobsRequest { failed, limit }).await?;
                if !warning.is_empty() {
                    eprint_line(format_args!("warning: {}", one_line(&warning)));
                }
                if !json {
                    print_row([
                        "job",
                        "accepted",
                        "circuit",
                        "state",
                        "time",
                        "request id, and cause",
                    ]);
                }
                jobs.iter().for_each(|job| print(job, print_summary));
            }
            Some(Action::Show { id }) => print(&source.job(&normal(id)).await?, print_details),
            Some(Action::Cancel { id }) => print(&source.cancel(&normal(id)).await?, print_summary),
            Some(Action::Save { id, out }) => {
                // A request holds parts of a sector's data, so only this user may read the file.
                let output = Output::request(&out)?.private()?;
                let contents = source.request_file(&normal(id)).await?;
                output.write(&contents)?;
                if is_stdio(&out) {
                    return Ok(());
                }
                print_line(match json {
                    true => {
                        json!({"format": 1, "out": out.to_string_lossy(), "bytes": contents.len()})
                            .to_string()
                    }
                    false => format!("The request is in {out:?}."),
                });
            }
        }
        Ok(())
    })
}

fn print_row([id, accepted, circuit, state, time, rest]: [&str; 6]) {
    let row = format!("{id:<17} {accepted:<21} {circuit:<13} {state:<12}{time:>10}  {rest}");
    print_line(one_line(&row));
}

fn print_summary(job: &Job) {
    let cause = match &*job.waiting_for {
        "" => job.error.clone(),
        obstacle => format!("waits for {obstacle}"),
    };
    let cause: String = one_line(&cause).chars().take(MAX_CAUSE_CHARS).collect();
    let circuit = if job.circuit.is_empty() { &job.kind } else { &job.circuit };
    let rest = format!("{:?} {cause}", job.request_id);
    print_row([
        &job.id,
        &date(job),
        circuit,
        &job.state,
        &format!("{} ms", job.total_ms),
        rest.trim_end(),
    ]);
}

fn print_details(job: &Job) {
    let Job { queue_wait_ms, srs_load_ms, synthesis_ms, gpu_compute_ms, total_ms, .. } = job;
    let save = format!("kept; `proofbay jobs save {} --out FILE` gives it back", job.id);
    // A request that could not be decoded has no circuit.
    let kind = format!("{} {}", job.kind, job.circuit);
    let lines = [
        ("job", format!("{}, request id {:?}", job.id, job.request_id)),
        (
            "kind",
            format!("{}, miner {}, sector {}", kind.trim_end(), job.miner_id, job.sector_number),
        ),
        ("accepted", date(job)),
        ("state", job.state.clone()),
        ("waits for", job.waiting_for.clone()),
        ("cause", job.error.clone()),
        ("request", if job.has_request { save } else { String::new() }),
        (
            "times",
            format!(
                "total {total_ms} ms, queue {queue_wait_ms}, key {srs_load_ms}, synthesis {synthesis_ms}, gpu {gpu_compute_ms}"
            ),
        ),
    ];
    let attempts = job.attempts.iter().map(|attempt| {
        let Attempt { partition, number, device, backend, start_ms, duration_ms, outcome, error } = attempt;
        let end = match &**outcome {
            "unfinished" => outcome.clone(),
            _ => format!("{outcome} after {duration_ms} ms {error}"),
        };
        ("attempt", format!("{number} of partition {partition}, at {start_ms} ms, on device {device} with {backend:.12}: {end}"))
    });
    let phases = job.phases.iter().map(|PhaseTime { name, count, us }| {
        ("phase", format!("{name:<12}{:>12.1} ms in {count}", *us as f64 / 1e3))
    });
    for (label, text) in
        lines.into_iter().chain(attempts).chain(phases).filter(|(_, text)| !text.is_empty())
    {
        print_line(format_args!("{label:<10}{}", one_line(&text).trim_end()));
    }
}

/// Formats the time at which a job was accepted. In a damaged record that time can be missing, or too large
/// to format.
fn date(job: &Job) -> String {
    if !(1..YEAR_10000_UNIX_MS).contains(&job.accepted_unix_ms) {
        return "unknown".into();
    }
    let accepted = SystemTime::UNIX_EPOCH + Duration::from_millis(job.accepted_unix_ms);
    humantime::format_rfc3339_seconds(accepted).to_string()
}
