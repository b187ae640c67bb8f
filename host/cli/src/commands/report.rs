//! What `prove` says about one proof, for people and in JSON.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use bytesize::ByteSize;
use proofbay_prover::{FilecoinProof, KeyForm, Timings};
use serde_json::{Value, json};

pub(super) struct Report<'a> {
    pub(super) proof: &'a FilecoinProof,
    pub(super) backend: &'a str,
    /// The time that reading and decoding the request took.
    pub(super) decoding: Duration,
}

impl Report<'_> {
    /// The time from reading the request to the verified proof, not counting the loading of the key.
    fn total(&self) -> Duration {
        self.decoding + self.proof.time
    }

    /// The times of the host's phases and the backend's, in the order in which a proof goes through them.
    fn phases(&self) -> impl Iterator<Item = (&str, Duration)> {
        let Timings { check, synthesis, verification, ref phases, .. } = self.proof.timings;
        let backends = phases.iter().map(|(name, time)| (name.as_str(), *time));
        [("decode", self.decoding), ("check", check), ("witness", synthesis)]
            .into_iter()
            .chain(backends)
            .chain([("verify", verification)])
    }

    pub(super) fn json(&self, request: &Path, proof: &Path) -> Value {
        json!({
            "format": 1,
            "request": request.to_string_lossy(),
            "proof": proof.to_string_lossy(),
            "circuit": self.proof.circuit.to_string(),
            "backend": self.backend,
            "key": if self.proof.key_form == KeyForm::Params { "plain" } else { "prepared" },
            "production_key": self.proof.production_key,
            "partitions": self.proof.partitions,
            "proof_bytes": self.proof.bytes.len(),
            "total_ms": milliseconds(self.total()),
            "synthesis_ms": milliseconds(self.proof.timings.synthesis),
            "gpu_ms": milliseconds(self.proof.timings.backend),
            "key_load_ms": milliseconds(self.proof.key_load),
            "peak_memory_bytes": peak_memory(),
            "phases": self.phases().map(|(name, time)| json!({"name": name, "ms": milliseconds(time)})).collect::<Vec<_>>(),
        })
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [total, synthesis, gpu, key_load] = [
            self.total(),
            self.proof.timings.synthesis,
            self.proof.timings.backend,
            self.proof.key_load,
        ]
        .map(|time| time.as_millis());
        writeln!(
            f,
            "{} proof of {} bytes, made by the {} backend and verified, under a {} key",
            self.proof.circuit,
            self.proof.bytes.len(),
            self.backend.escape_debug(),
            if self.proof.production_key { "production" } else { "development" }
        )?;
        writeln!(f, "  total {total} ms, synthesis {synthesis} ms, gpu {gpu} ms")?;
        writeln!(
            f,
            "  loading the key took {key_load} ms more; peak memory {}",
            ByteSize(peak_memory().unwrap_or(0))
        )?;
        write!(f, "  {:<14}{:>12}{:>16}", "phase", "ms", "ms a partition")?;
        self.phases()
            .map(|(name, time)| (name.escape_debug().to_string(), milliseconds(time)))
            .try_for_each(|(name, ms)| {
                write!(f, "\n  {name:<14}{ms:>12.1}{:>16.1}", ms / self.proof.partitions as f64)
            })
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

/// The most memory that this process has had resident, shared memory included.
fn peak_memory() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<u64>().ok()? << 10)
}
