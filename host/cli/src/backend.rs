//! Choosing a backend and a device on the command line.

use proofbay_prover::{Builder, Prover};

#[derive(clap::Args)]
pub(crate) struct BackendArgs {
    /// A backend's path, or its name in PROOFBAY_BACKEND_PATH or beside this program [default: the built-in cpu]
    #[arg(long)]
    backend: Option<String>,
    /// An option for the backend
    #[arg(long = "option", value_name = "KEY=VALUE", value_parser = proofbay_runtime::parse_option)]
    options: Vec<(String, String)>,
    /// The backend's device to use
    #[arg(long, value_name = "ORDINAL", default_value_t = 0)]
    device: u32,
}

impl BackendArgs {
    pub(crate) fn is_default(&self) -> bool {
        self.backend.is_none()
    }

    /// A command holds one key at a time, so the memory budget is unlimited: a budget could only
    /// refuse a key that might fit.
    pub(crate) fn builder(self) -> Builder {
        let builder = Prover::builder().device(self.device).memory_budget(u64::MAX);
        // SAFETY: proofbay replaces a prepared file only by renaming. If another program writes to
        // one, the command dies or its proof fails to verify, and nothing is written.
        let builder = unsafe { builder.map_large_keys() };
        let builder = self.backend.into_iter().fold(builder, Builder::backend);
        self.options.into_iter().fold(builder, |builder, (name, value)| builder.option(name, value))
    }
}
