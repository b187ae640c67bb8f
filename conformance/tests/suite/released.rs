//! What was written against an earlier release still builds and runs.

use std::path::Path;
use std::process::Command;

#[test]
fn a_program_with_the_names_of_release_0_1_proves() {
    let program =
        Path::new(env!("CARGO_BIN_EXE_proofbay-bench")).with_file_name("examples/released_names");
    let output = Command::new(program).output().expect("`cargo test` builds the examples");
    assert!(output.status.success() && output.stdout == b"6 proofs verify\n", "{output:?}");
}
