//! `proofbay-conformance` and `proofbay-bench`, when standard output and standard error are full or
//! closed.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use crate::library_path;

#[test]
fn a_full_or_closed_output_costs_neither_the_exit_status_nor_the_report() {
    let outputs: [fn() -> Stdio; 2] = [
        || File::options().write(true).open("/dev/full").unwrap().into(),
        || std::io::pipe().unwrap().1.into(),
    ];
    for output in outputs {
        let folder = tempfile::tempdir().unwrap();
        fs::copy(library_path("cpu"), folder.path().join("cpu.so")).unwrap();
        let exit_code = |program, arguments: &str| {
            let mut command = Command::new(program);
            command.args(arguments.split(' ')).current_dir(&folder);
            command.stdout(output()).stderr(output()).status().unwrap().code()
        };
        let suite = env!("CARGO_BIN_EXE_proofbay-conformance");
        assert_eq!(exit_code(suite, "--backend ./cpu.so --list"), Some(0));
        assert_eq!(
            exit_code(suite, "--backend ./cpu.so --junit junit.xml --exact rows::3"),
            Some(0)
        );
        assert!(fs::read_to_string(folder.path().join("junit.xml")).unwrap().contains("rows::3"));
        assert_eq!(exit_code(suite, "--backend ./missing.so"), Some(1));
        assert_eq!(
            exit_code(env!("CARGO_BIN_EXE_proofbay-bench"), "run --backend ./missing.so"),
            Some(1)
        );
    }
}
