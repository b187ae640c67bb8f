//! Checks the sockets, the files that the daemon opens as it starts, memory, and the process's limits.

use std::path::Path;

use bytesize::ByteSize;
use proofbay_client::Address;
use rustix::process::{Resource, getrlimit};

use super::Findings;
use crate::config::Config;
use crate::files::check_writable_folder;
use crate::lifecycle::has_card;
use crate::net::{self, bind, handover};
use crate::observe::trace::Trace;
use crate::observe::ulimit;

/// Checks each address. Returns true if a daemon may be running: either a daemon answers there, or an address
/// is in use, for example by a systemd socket unit.
pub(super) async fn sockets(findings: &mut Findings<'_>, config: &Config) -> bool {
    let addresses = net::configured(&config.startup, false);
    for (_, address) in &addresses {
        if handover::is_daemon_at(address).await {
            let text = format!("a proofbay daemon is listening on {address}");
            findings.warning("socket", text, "to replace it, run `proofbay serve --take-over`");
            return true;
        }
    }
    let mut is_in_use = false;
    for (index, (_, address)) in addresses.iter().enumerate() {
        let is_repeated = addresses[..index].iter().any(|(_, earlier)| earlier == address)
            && !address.to_string().ends_with(":0");
        match bind::check(address).await {
            Err(error) if is_in_runtime_folder_to_come(address) => findings.warning(
                "socket",
                format!("{error:#}"),
                "install the systemd units, which make its folder, or make it for this user",
            ),
            Err(error) => {
                is_in_use |= error.is::<bind::InUse>();
                let remedy = "change the address, free it, or run doctor as the daemon's user";
                findings.problem("socket", format!("{error:#}"), remedy);
            }
            Ok(()) if is_repeated => {
                findings.problem("socket", format!("{address} is given twice"), "keep one")
            }
            Ok(()) => findings.ok("socket", format!("{address} is free")),
        }
    }
    is_in_use
}

/// Whether the socket is under `/run/proofbay` and that folder does not exist yet. The shipped systemd units
/// create the folder.
fn is_in_runtime_folder_to_come(address: &Address) -> bool {
    let folder = Path::new("/run/proofbay");
    matches!(address, Address::Unix(path) if path.starts_with(folder)) && !folder.exists()
}

pub(super) fn files(findings: &mut Findings<'_>, config: &Config) {
    let remedy = "name another, or run doctor as the daemon's user";
    if let Some(Err(error)) = config.startup.tls.as_ref().map(net::tls) {
        findings.problem("tls", format!("{error:#}"), "correct the files under [access]");
    }
    if let Some(trace) = &config.startup.trace
        && let Err(error) = Trace::check_path(trace)
    {
        findings.problem("trace", format!("cannot write {trace:?}: {error:#}"), remedy);
    }
    if let Some(state) = &config.startup.state {
        match check_writable_folder(&state.folder) {
            Ok(()) => findings.ok("state", format!("{:?} can be written", state.folder)),
            Err(error) => findings.warning(
                "state",
                format!("no history or swap would be kept: {error:#}"),
                remedy,
            ),
        }
    }
    for limit in ulimit::tight_limits() {
        findings.warning("ulimit", limit, "raise it, since it can end the daemon or fail its jobs");
    }
}

pub(super) fn memory(findings: &mut Findings<'_>, config: &Config) {
    let system = rustix::system::sysinfo();
    let [machine, limit, budget] = [
        system.totalram * u64::from(system.mem_unit),
        proofbay_engine::memory_limit(),
        config.engine.budget,
    ]
    .map(ByteSize);
    findings.ok(
        "cgroup",
        if limit < machine {
            format!("it allows {limit} of the machine's {machine}")
        } else {
            "it sets no memory limit".into()
        },
    );
    findings.ok("memory", format!("the budget is {budget}"));
    match getrlimit(Resource::Memlock).current.map(ByteSize) {
        Some(locked) if locked < budget && has_card() => findings.warning(
            "memlock",
            format!("locked memory is limited to {locked}; a driver that honours this cannot pin a key that streams"),
            "set LimitMEMLOCK=infinity in the unit, or run `ulimit -l unlimited`",
        ),
        Some(locked) => findings.ok("memlock", format!("the limit of {locked} is in nothing's way")),
        None => findings.ok("memlock", "there is no limit".into()),
    }
}
