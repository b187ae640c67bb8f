//! What `prove` says about one proof, for people and in JSON.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use bytesize::ByteSize;
use proofbay_engine::Timings;
use proofbay_filecoin::CircuitId;
use serde_json::{Value, json};

pub(super) struct Report {
    pub(super) circuit: CircuitId,
    pub(super) backend: String,
    pub(super) partitions: usize,
    pub(super) proof_bytes: usize,
    /// From reading the request to the verified proof, without `key_load`.
    pub(super) total: Duration,
    pub(super) key_load: Duration,
    pub(super) decoding: Duration,
    pub(super) timings: Timings,
}

impl Report {
    /// The host's phases and the backend's, in the order of a proof.
    fn phases(&self) -> impl Iterator<Item = (&str, Duration)> {
        let Timings { check, synthesis, verification, ref phases, .. } = self.timings;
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
            "circuit": self.circuit.to_string(),
            "backend": self.backend,
            "partitions": self.partitions,
            "proof_bytes": self.proof_bytes,
            "total_ms": milliseconds(self.total),
            "synthesis_ms": milliseconds(self.timings.synthesis),
            "gpu_ms": milliseconds(self.timings.backend),
            "key_load_ms": milliseconds(self.key_load),
            "peak_memory_bytes": peak_memory(),
            "phases": self.phases().map(|(name, time)| json!({"name": name, "ms": milliseconds(time)})).collect::<Vec<_>>(),
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [total, synthesis, gpu, key_load] =
            [self.total, self.timings.synthesis, self.timings.backend, self.key_load]
                .map(|time| time.as_millis());
        writeln!(
            f,
            "{} proof of {} bytes, made by the {} backend and verified",
            self.circuit,
            self.proof_bytes,
            self.backend.escape_debug()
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
                write!(f, "\n  {name:<14}{ms:>12.1}{:>16.1}", ms / self.partitions as f64)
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
