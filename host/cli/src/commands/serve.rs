//! `proofbay serve`

use std::path::PathBuf;

use anyhow::Result;
use proofbay_client::Address;
use proofbay_daemon::{Flags, Server, parse_level};

use super::block_on;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The config file [default: /data/zk/cuzk.toml, if it exists]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// host:port or unix:///path, in place of the config's. Repeat it for several
    #[arg(short, long, value_name = "ADDR")]
    listen: Vec<Address>,
    /// error, warn, info, debug or trace, in place of the config's. RUST_LOG overrides both
    #[arg(long, value_name = "LEVEL", value_parser = parse_level)]
    log_level: Option<String>,
    /// Write the timing of every phase to a trace file for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Take over the sockets of the running daemon, which then finishes its jobs and exits
    #[arg(long)]
    take_over: bool,
}

/// # Safety
///
/// No other thread may be running, because the process forks under socket activation.
pub(crate) unsafe fn run(Args { config, listen, log_level, trace, take_over }: Args) -> Result<()> {
    let flags = Flags { config, listen, log_level, trace, take_over, ..Flags::default() };
    // SAFETY: `Server::new` requires that no other thread is running, which the caller guarantees.
    let server = unsafe { Server::new(flags) }?;
    block_on(server.run())
}
