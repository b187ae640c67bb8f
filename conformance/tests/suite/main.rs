//! Tests of the host's crates together with real libraries.

mod bench;
mod c_abi;
mod c_library;
mod conformance;
mod empty_gates;
mod key_paths;
mod keys;
mod loader;
mod output;
mod outputs;
mod planted;
mod prepared;
mod program;
mod rejections;
mod reports;

use std::sync::Arc;

use proofbay_backend_cpu::Cpu;
use proofbay_runtime::{Library, OpenDevice};

use crate::program::library_path;

/// The built-in backend. It is opened only once, because its fixed-base tables take a moment to make.
fn cpu() -> &'static Arc<OpenDevice> {
    static DEVICE: std::sync::OnceLock<Arc<OpenDevice>> = std::sync::OnceLock::new();
    DEVICE
        .get_or_init(|| OpenDevice::open(&Library::built_in::<Cpu>().unwrap(), 0, 2, &[]).unwrap())
}
