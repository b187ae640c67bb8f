//! The conformance program, on real libraries.

use std::process::Command;

use crate::built;

/// bellperson needs minutes on two cores for these. The program itself runs them by default.
const LARGE: [&str; 3] = ["rows::262145", "rows::1048576", "filecoin::snap-2k"];

#[test]
fn the_cpu_backend_equals_bellperson() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_proofbay-conformance"));
    command.arg("--backend").arg(built("cpu")).args(LARGE.iter().flat_map(|name| ["--skip", name]));
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    let passed = proofbay_conformance::cases::all().len() - LARGE.len();
    assert!(
        output.status.success() && text.contains(&format!("{passed} passed; 0 failed")),
        "{text}"
    );
}
