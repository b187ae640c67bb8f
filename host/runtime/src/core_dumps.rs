//! Keeping tokens, requests and witnesses out of core dumps.

use rustix::process::{DumpableBehavior, set_dumpable_behavior};

/// Set to 1, this variable allows core dumps, debuggers and profilers.
const DEBUGGABLE_VARIABLE: &str = "PROOFBAY_DEBUGGABLE";

/// Keeps this process from dumping core, unless the environment has `PROOFBAY_DEBUGGABLE=1`. Call it
/// before any secret is read. Workers call it themselves.
///
/// Unlike a core size limit of 0, this also works where the kernel pipes cores to a program, such as
/// systemd-coredump. It also keeps the user's other processes from tracing this one, and from opening its
/// `/proc/PID/fd` and `/proc/PID/maps`. The process can still use `/proc/self/fd`.
pub fn forbid_core_dumps() -> std::io::Result<()> {
    if std::env::var_os(DEBUGGABLE_VARIABLE).is_none_or(|value| value != "1") {
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    }
    Ok(())
}
