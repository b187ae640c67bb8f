//! `proofbay status`

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use proofbay_daemon::rpc::control::{Backend, Device, Key, Memory, Queue, State};

use super::block_on;
use crate::client::ClientArgs;
use crate::files::{one_line, print_line};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    client: ClientArgs,
    /// Report in JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> Result<()> {
    block_on(async {
        let state = args.client.connect().await?.state().await?;
        if args.json {
            print_line(serde_json::to_string(&state)?)
        } else {
            print(&state)
        }
        ensure!(
            state.healthy,
            if state.stopping { "the daemon is stopping" } else { "no device can work" }
        );
        Ok(())
    })
}

pub(super) fn describe(Backend { name, version, path, sha256, options, .. }: &Backend) -> String {
    let source =
        if path.is_empty() { "built in".into() } else { format!("{path:?}, SHA-256 {sha256:.12}") };
    let options = options.iter().map(|option| format!(" {}={}", option.name, option.value));
    format!("{name} {version} ({source}){}", options.collect::<String>())
}

fn print(state: &State) {
    let uptime = humantime::format_duration(std::time::Duration::from_secs(state.uptime_ms / 1000));
    print_line(format_args!("proofbay {}, up {uptime}", state.version));
    state.kinds.iter().for_each(|kind| print_line(format_args!("kind     {kind}")));
    let backend = state.backend.clone().unwrap_or_default();
    print_line(format_args!("backend  {}", describe(&backend)));
    if backend.canary > 0 {
        print_line(format_args!("         on trial for {} more partitions", backend.canary));
    }
    if !backend.fallback_reason.is_empty() {
        let reason = one_line(&backend.fallback_reason);
        print_line(format_args!(
            "         THE LAST GOOD COPY, since the backend cannot start: {reason}"
        ));
    }
    let Memory { budget_bytes, key_bytes, witness_bytes, request_bytes } =
        state.memory.unwrap_or_default();
    let [budget, keys, witnesses, requests] =
        [budget_bytes, key_bytes, witness_bytes, request_bytes].map(ByteSize);
    print_line(format_args!(
        "memory   {keys} of keys, {witnesses} of witnesses and {requests} of requests, in {budget}"
    ));

    for device @ Device { ordinal, name, condition, proofs, restarts, .. } in &state.devices {
        let mut line = format!(
            "device {ordinal} {name}: {condition}, {proofs} partitions proved, {restarts} restarts"
        );
        let held = format!("{} of {}", ByteSize(device.held_bytes), ByteSize(device.memory_bytes));
        let details = [
            ("holds", if device.memory_bytes > 0 { &held } else { "" }),
            ("reserved for", &device.reserved_for.join(", ")),
            ("working on", &device.job_id),
            ("last fault:", &device.trouble),
        ];
        for (label, text) in details.iter().filter(|(_, text)| !text.is_empty()) {
            line += &format!("\n         {label} {text}");
        }
        print_line(line);
    }
    if !state.standby.is_empty() {
        print_line(format_args!("standby  the CPU, for late WinningPoSts: {}", state.standby));
    }
    for Key { circuit, place, bytes, users } in &state.keys {
        print_line(format_args!(
            "key      {circuit}: {} ({place}), used by {users} jobs",
            ByteSize(*bytes)
        ));
    }
    print_line(format_args!(
        "{:<14}{:>9}{:>9}{:>11}{:>8}",
        "jobs", "pending", "running", "completed", "failed"
    ));
    for Queue { kind, pending, running, completed, failed, .. } in &state.queues {
        print_line(format_args!("{kind:<14}{pending:>9}{running:>9}{completed:>11}{failed:>8}"));
    }
}
