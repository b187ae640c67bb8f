//! Generates the gRPC code. protox compiles the protocol, so no `protoc` is needed.

use std::path::PathBuf;

use prost::Message;

/// The attributes of the messages that the job history stores. A field that an older release did not write
/// gets its default value.
const STORED: &str = "#[derive(serde::Deserialize)] #[serde(default)]";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    let names = [
        "cuzk/v1/proving.proto",
        "proofbay/v1/control.proto",
        "proofbay/circuits/v1/circuits.proto",
    ];
    let files = protox::compile(names, ["../../proto"])?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("descriptors.bin"), files.encode_to_vec())?;
    let builder = tonic_prost_build::configure();
    Ok(builder
        .bytes(".proofbay.circuits.v1")
        .message_attribute(".proofbay.v1", "#[derive(serde::Serialize)]")
        .message_attribute(".proofbay.v1.Job", STORED)
        .message_attribute(".proofbay.v1.Attempt", STORED)
        .message_attribute(".proofbay.v1.PhaseTime", STORED)
        .compile_fds(files)?)
}
