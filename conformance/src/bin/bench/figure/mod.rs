//! `proofbay-bench figure`: the parsing and the arithmetic of the scripts that measure a daemon.

mod memory;
mod trace;

use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use self::trace::Trace;

#[derive(clap::Subcommand)]
pub(crate) enum Figure {
    /// Print a mark: the number of events now in a trace. The next four commands read only the events
    /// after a mark.
    Mark { trace: PathBuf },
    /// The number of calls to the backend.
    Calls(TraceSince),
    /// Each phase's milliseconds for one partition.
    Profile(TraceSince),
    /// The seconds that a proof takes in a queue, and how busy the backend is.
    Throughput {
        #[command(flatten)]
        since: TraceSince,
        /// How many proofs were made since the mark
        #[arg(value_parser = clap::value_parser!(u32).range(1..))]
        proofs: u32,
    },
    /// The longest time between two calls to the backend.
    Pause(TraceSince),
    /// The median and the longest latency, from the output of `proofbay submit --json` on standard input.
    Latencies,
    /// One value of the JSON on standard input.
    Field {
        /// A JSON pointer, such as /devices/0/worker_pid
        pointer: String,
    },
    /// The seconds that have passed since an earlier time.
    Elapsed {
        /// The earlier time, as `date +%s.%N` printed it
        start: f64,
    },
    /// The most memory that a process has had resident.
    PeakMemory { pid: u32 },
    /// How much of these processes' memory the kernel cannot reclaim.
    UnreclaimableMemory {
        #[arg(required = true)]
        pids: Vec<u32>,
    },
}

#[derive(clap::Args)]
pub(crate) struct TraceSince {
    /// The file that `proofbay serve --trace` writes
    trace: PathBuf,
    /// What `mark` printed
    mark: usize,
}

impl TraceSince {
    fn read(&self) -> Result<Trace> {
        Trace::read(&self.trace, self.mark)
    }
}

impl Figure {
    /// The line to print.
    pub(crate) fn compute(self) -> Result<String> {
        let stdin = || io::read_to_string(io::stdin()).context("cannot read standard input");
        Ok(match self {
            Self::Mark { trace } => trace::mark(&trace)?.to_string(),
            Self::Calls(since) => since.read()?.calls().count().to_string(),
            Self::Profile(since) => since.read()?.profile()?,
            Self::Throughput { since, proofs } => since.read()?.throughput(proofs)?,
            Self::Pause(since) => since.read()?.longest_pause()?,
            Self::Latencies => latencies(&stdin()?)?,
            Self::Field { pointer } => field(&stdin()?, &pointer)?,
            Self::Elapsed { start } => {
                format!("{:.1} s", SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64() - start)
            }
            Self::PeakMemory { pid } => memory::peak(pid)?,
            Self::UnreclaimableMemory { pids } => memory::unreclaimable(&pids)?,
        })
    }
}

fn latencies(reports: &str) -> Result<String> {
    #[derive(Deserialize)]
    struct JobReport {
        latency_ms: u64,
        total_ms: u64,
    }

    let reports = serde_json::Deserializer::from_str(reports)
        .into_iter()
        .collect::<Result<Vec<JobReport>, _>>()
        .context("a line is not the report of one job that has its proof")?;
    ensure!(!reports.is_empty(), "no job is reported");
    let summary = |time: fn(&JobReport) -> u64| {
        let mut times = Vec::from_iter(reports.iter().map(time));
        times.sort_unstable();
        format!("median {} ms, at most {}", times[(times.len() - 1) / 2], times[times.len() - 1])
    };
    Ok(format!("{}; in the daemon, {}", summary(|job| job.latency_ms), summary(|job| job.total_ms)))
}

fn field(json: &str, pointer: &str) -> Result<String> {
    let document: Value = serde_json::from_str(json).context("the input is not JSON")?;
    let value = document.pointer(pointer).with_context(|| format!("the JSON has no {pointer}"))?;
    Ok(value.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn latencies_are_sorted_as_numbers_and_a_failed_job_is_an_error() {
        let reports = [100, 9, 2000, 30]
            .map(|ms| format!("{{\"latency_ms\":{ms},\"total_ms\":{}}}\n", ms - 2))
            .concat();
        assert_eq!(
            latencies(&reports).unwrap(),
            "median 30 ms, at most 2000; in the daemon, median 28 ms, at most 1998"
        );
        assert!(latencies(&(reports + r#"{"error":"no answer"}"#)).is_err());
        assert!(latencies("").is_err());
    }

    #[test]
    fn a_field_is_found_by_its_place_and_a_missing_one_is_an_error() {
        let state = r#"{"standby":{"worker_pid":7},"devices":[{"worker_pid":8}]}"#;
        assert_eq!(field(state, "/devices/0/worker_pid").unwrap(), "8");
        assert!(field(state, "/devices/1/worker_pid").is_err());
    }
}
