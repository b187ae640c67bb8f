//! `proofbay status`

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use proofbay_client::proto::control::{Backend, Device, Key, Memory, Queue, State};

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
        ensure!(!state.stopping, "the daemon is stopping");
        let served = Vec::from_iter(state.kinds.iter().filter(|kind| kind.served));
        ensure!(
            !served.is_empty(),
            "the daemon serves no kind; give it keys, with `proofbay params fetch`"
        );
        let unready = served.iter().filter(|kind| !kind.ready).map(ToString::to_string);
        ensure!(state.ready, Vec::from_iter(unready).join(". And "));
        Ok(())
    })
}

pub(super) fn describe(backend: &Backend) -> String {
    let Backend { name, version, path, sha256, options, base_path, base_sha256, .. } = backend;
    let mut source =
        if path.is_empty() { "built in".into() } else { format!("{path:?}, SHA-256 {sha256:.12}") };
    if !base_path.is_empty() {
        source += &format!(", on the base {base_path:?}, SHA-256 {base_sha256:.12}");
    }
    let options = options.iter().map(|option| format!(" {}={}", option.name, option.value));
    format!("{name} {version} ({source}){}", options.collect::<String>())
}

fn print(state: &State) {
    let uptime = humantime::format_duration(std::time::Duration::from_secs(state.uptime_ms / 1000));
    print_line(format_args!("proofbay {}, up {uptime}", state.version));
    if state.has_successor {
        print_line("         A NEW DAEMON IS TAKING OVER, and this is still the old one");
    }
    if state.draining {
        print_line("         DRAINED: only PoSts are taken, and other calls wait");
    }
    state.kinds.iter().for_each(|kind| print_line(format_args!("kind     {kind}")));
    let backend = state.backend.clone().unwrap_or_default();
    print_line(format_args!("backend  {}", describe(&backend)));
    if backend.canary > 0 {
        print_line(format_args!("         a canary for {} more partitions", backend.canary));
    }
    if !backend.fallback_reason.is_empty() {
        let reason = one_line(&backend.fallback_reason);
        print_line(format_args!(
            "         THE LAST GOOD COPY, since the backend cannot start: {reason}"
        ));
    }
    if !backend.rollback_reason.is_empty() {
        print_line(format_args!(
            "         ROLLED BACK from {}",
            one_line(&backend.rollback_reason)
        ));
    }
    if !state.refused_reload.is_empty() {
        let reason = one_line(&state.refused_reload);
        print_line(format_args!(
            "config   THE LAST RELOAD WAS REFUSED, so the old config holds: {reason}"
        ));
    }
    print_line(match &*state.state_dir {
        "" => "state    none, so a restart forgets the history and every swap".into(),
        folder => format!("state    {folder:?}"),
    });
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
    for circuit in &state.unprepared_keys {
        print_line(format_args!(
            "key      {circuit} is not prepared; `proofbay params prepare {circuit} --backend cuda` makes its start and its proofs faster"
        ));
    }
    print_line(format_args!(
        "{:<14}{:>6}{:>9}{:>9}{:>11}{:>8}",
        "jobs", "held", "pending", "running", "completed", "failed"
    ));
    for Queue { kind, held, pending, running, completed, failed, .. } in &state.queues {
        print_line(format_args!(
            "{kind:<14}{held:>6}{pending:>9}{running:>9}{completed:>11}{failed:>8}"
        ));
    }
}
