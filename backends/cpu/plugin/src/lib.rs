//! The CPU backend as `libproofbay_cpu.so`.
//!
//! The export is in a separate crate so that a program that links the backend statically does not
//! export the plugin's symbol.

proofbay_plugin_api::export_backend!(proofbay_backend_cpu::Cpu);
