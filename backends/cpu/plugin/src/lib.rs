//! The CPU backend as `libproofbay_cpu.so`.
//!
//! It is a crate of its own so that programs which link the backend in export no symbol.

proofbay_plugin_api::export_backend!(proofbay_backend_cpu::Cpu);
