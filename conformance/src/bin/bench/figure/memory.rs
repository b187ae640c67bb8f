//! A process's memory, from `/proc`.

use anyhow::{Context, Result};

pub(super) fn peak(pid: u32) -> Result<String> {
    let gib = sum_in_gib(pid, "status", &["VmHWM"])?;
    Ok(format!("the peak of host memory: {gib:.1} GiB"))
}

/// Adds up the memory of these processes that the kernel cannot reclaim. A daemon and its workers map the
/// same shared memory, so each process counts only its proportional share of it. The sum includes pages
/// that a driver has pinned, and a key that is mapped from a tmpfs.
pub(super) fn unreclaimable(pids: &[u32]) -> Result<String> {
    let mut gib = 0.0;
    for &pid in pids {
        gib += sum_in_gib(pid, "smaps_rollup", &["Pss_Anon", "Pss_Shmem"])?;
        gib += sum_in_gib(pid, "status", &["VmPin", "VmLck"])?;
    }
    Ok(format!("{gib:.1} GiB that the kernel cannot reclaim"))
}

/// Adds up the named lines of a file in `/proc/PID`. They have the form `NAME: 123 kB`.
fn sum_in_gib(pid: u32, file: &str, names: &[&str]) -> Result<f64> {
    let path = format!("/proc/{pid}/{file}");
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    let kib = |name: &&str| {
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        let kib = value.and_then(|value| value.trim().strip_suffix(" kB")?.parse::<f64>().ok());
        kib.with_context(|| format!("{path} has no {name}"))
    };
    Ok(names.iter().map(kib).sum::<Result<f64>>()? / f64::from(1 << 20))
}
