//! The conformance program, on real libraries.

use std::process::Command;

use crate::built;

#[test]
fn the_cpu_backend_passes_every_case() {
    let output = Command::new(env!("CARGO_BIN_EXE_proofbay-conformance"))
        .arg("--backend")
        .arg(built("cpu"))
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    let all_passed =
        format!("{} passed; 0 failed; 0 ignored", proofbay_conformance::cases::all().len());
    assert!(output.status.success() && text.contains(&all_passed), "{text}");
}
