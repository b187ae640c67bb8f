//! The operating system's limits on this process, named before they bite and when they have.

use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// How often [`watch`] looks for a change, such as `prlimit` makes.
const INTERVAL: Duration = Duration::from_secs(5);

struct Limit {
    resource: Resource,
    what: &'static str,
    /// Its flag for `ulimit`, and its key in a systemd unit.
    flag: char,
    unit_key: &'static str,
    /// Below this it can end the daemon, or fail its jobs.
    enough: u64,
    /// What an error says that it has caused.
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
    /// Its value and how to raise it, if the value is below `enough`.
    fn describe_below(&self, enough: u64) -> Option<String> {
        let Self { what, flag, unit_key, .. } = self;
        let value = getrlimit(self.resource).current.filter(|&value| value < enough)?;
        Some(format!(
            "the process is limited to {value} {what}; raise that with `ulimit -{flag}`, or Limit{unit_key} in its unit"
        ))
    }
}

/// Takes all the descriptors that the hard limit allows: each call has a socket, and each witness
/// a file.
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

/// Logs those tight limits that are not `known`, and returns all. Some end a process without a word,
/// so this is logged as an error, which no level hides.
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

/// Adds the limits that may have caused an error to its message. An error from a worker arrives
/// as text, so this goes by the text.
pub(crate) fn explain(message: String) -> String {
    let causes = LIMITS.iter().filter(|limit| message.contains(limit.symptom));
    let causes: Vec<_> = causes.filter_map(|limit| limit.describe_below(u64::MAX)).collect();
    causes.iter().fold(message, |message, cause| format!("{message}; {cause}"))
}
