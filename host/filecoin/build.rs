//! Compiles the protocol to the descriptor from which request files are read and written.

use std::path::PathBuf;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto/cuzk");
    let mut compiler = protox::Compiler::new(["../../proto"])?;
    compiler.open_file("cuzk/v1/proving.proto")?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    Ok(std::fs::write(out.join("proving.bin"), compiler.encode_file_descriptor_set())?)
}
