//! Choosing a backend and a device on the command line.

use proofbay_prover::{Builder, Prover};

#[derive(clap::Args)]
pub(crate) struct BackendArgs {
    /// A backend's path, or a name to look up in PROOFBAY_BACKEND_PATH and this program's folder
    /// [default: the built-in cpu]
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

    /// A builder for the chosen backend and device. Its memory budget is unlimited: a command holds one key
    /// at a time, so a budget would have nothing to share out, and could only refuse a key that might fit.
    pub(crate) fn builder(self) -> Builder {
        let builder = Prover::builder().device(self.device).memory_budget(u64::MAX);
        // SAFETY: a mapped prepared file must not change while it is in use, and proofbay replaces such a
        // file only by renaming. If another program writes to the file, the command dies or its proof fails
        // to verify, and no proof is written.
        let builder = unsafe { builder.map_large_keys() };
        let builder = self.backend.into_iter().fold(builder, Builder::backend);
        self.options.into_iter().fold(builder, |builder, (name, value)| builder.option(name, value))
    }
}
