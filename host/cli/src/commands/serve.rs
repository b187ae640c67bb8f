//! `proofbay serve`

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::address::Address;
use crate::config::Config;
use crate::{client, daemon, logging};

/// Where cuzk looks for its config, so that its command line works unchanged.
const CUZK_CONFIG: &str = "/data/zk/cuzk.toml";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The config file [default: /data/zk/cuzk.toml, if it exists]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// host:port or unix:///path, in place of the config's. Repeat it for several
    #[arg(short, long, value_name = "ADDR")]
    listen: Vec<Address>,
    /// error, warn, info, debug or trace, in place of the config's. RUST_LOG overrides both
    #[arg(long, value_name = "LEVEL", value_parser = logging::parse_level)]
    log_level: Option<String>,
    /// Write every phase to a trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

pub(crate) fn config_path(given: Option<PathBuf>) -> Option<PathBuf> {
    given.or_else(|| Path::new(CUZK_CONFIG).exists().then(|| CUZK_CONFIG.into()))
}

pub(crate) fn run(Args { config, listen, log_level, trace }: Args) -> Result<()> {
    // A queue of calls is a socket each, and a witness a descriptor.
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let raised = rustix::process::Rlimit { current: files.maximum, ..files };
    let _ = rustix::process::setrlimit(rustix::process::Resource::Nofile, raised);

    let path = config_path(config);
    client::block_on(daemon::run(move || {
        let mut config = Config::read(path.as_deref())?;
        if !listen.is_empty() {
            config.fixed.listen.clone_from(&listen);
        }
        config.fixed.trace = trace.clone().or(config.fixed.trace);
        config.log_level = log_level.clone().unwrap_or(config.log_level);
        Ok(config)
    }))
}
