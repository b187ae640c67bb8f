//! The operating system's resource limits on this process. This warns of limits that are too low, and names
//! the limit that may have caused an error.

use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// How often [`watch`] checks for a changed limit. `prlimit` can change the limits of a running process.
const INTERVAL: Duration = Duration::from_secs(5);

struct Limit {
    resource: Resource,
    what: &'static str,
    /// The limit's flag for `ulimit`, and its key in a systemd unit without the prefix `Limit`.
    flag: char,
    unit_key: &'static str,
    /// A limit below this value can kill the daemon, or fail its jobs.
    enough: u64,
    /// The text that appears in an error caused by this limit.
    symptom: &'static str,
}

#[rustfmt::skip]
const LIMITS: [Limit; 7] = [
    Limit { resource: Resource::Nofile, what: "open files", flag: 'n', unit_key: "NOFILE", enough: 1024, symptom: "(os error 24)" },
    Limit { resource: Resource::Nproc, what: "threads", flag: 'u', unit_key: "NPROC", enough: 2048, symptom: "(os error 11)" },
    Limit { resource: Resource::Stack, what: "bytes of stack", flag: 's', unit_key: "STACK", enough: 2 << 20, symptom: "overflowed its stack" },
    // Keys and witnesses are files in memory, so this limits them too.
    Limit { resource: Resource::Fsize, what: "bytes in a file", flag: 'f', unit_key: "FSIZE", enough: u64::MAX, symptom: "(os error 27)" },
    Limit { resource: Resource::As, what: "bytes of address space", flag: 'v', unit_key: "AS", enough: u64::MAX, symptom: "(os error 12)" },
    Limit { resource: Resource::Data, what: "bytes of data", flag: 'd', unit_key: "DATA", enough: u64::MAX, symptom: "(os error 12)" },
    Limit { resource: Resource::Cpu, what: "seconds of CPU time", flag: 't', unit_key: "CPU", enough: u64::MAX, symptom: "SIGXCPU" },
];

impl Limit {
    /// If the limit is below `enough`, returns a message with its value and how to raise it.
    fn describe_below(&self, enough: u64) -> Option<String> {
        let Self { what, flag, unit_key, .. } = self;
        let value = getrlimit(self.resource).current.filter(|&value| value < enough)?;
        Some(format!(
            "the process is limited to {value} {what}; raise that with `ulimit -{flag}`, or Limit{unit_key} in its unit"
        ))
    }
}

/// Raises the soft limit on open files to the hard limit, because each connection needs a socket and each
/// witness needs a file.
pub(crate) fn raise_open_files() {
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
}

pub(crate) fn open_files() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// The limits that can end the daemon, or fail its jobs.
pub(crate) fn tight_limits() -> Vec<String> {
    LIMITS.iter().filter_map(|limit| limit.describe_below(limit.enough)).collect()
}

/// Logs the tight limits that are not in `known`, and returns all the tight limits. Some limits kill a
/// process without any message, so each is logged as an error, which no log level hides.
pub(crate) fn log_new(known: &[String]) -> Vec<String> {
    let limits = tight_limits();
    for limit in limits.iter().filter(|limit| !known.contains(limit)) {
        tracing::error!("{limit}, since it can end the daemon or fail its jobs");
    }
    limits
}

pub(crate) async fn watch(mut known: Vec<String>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        known = log_new(&known);
    }
}

/// Appends to an error message the limits that may have caused the error. This matches on the message's text,
/// because an error from a worker arrives only as text.
pub(crate) fn explain(message: String) -> String {
    let causes = LIMITS.iter().filter(|limit| message.contains(limit.symptom));
    let causes: Vec<_> = causes.filter_map(|limit| limit.describe_below(u64::MAX)).collect();
    causes.iter().fold(message, |message, cause| format!("{message}; {cause}"))
}
