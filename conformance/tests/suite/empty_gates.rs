//! A run that has tested or compared nothing is an error.

use crate::outputs::Folder;

#[test]
fn conformance_fails_if_no_case_has_run() {
    let folder = Folder::new();
    for (arguments, cause) in [
        ("kernels::", "no case to run"),
        ("--exact rows --report report", "no case to run"),
        ("rows:: --skip rows", "no case to run"),
        ("--ignored", "no case to run"),
        ("--derived rows::", "no case to run"),
        ("rows:: --bench", "no case to run"),
    ] {
        folder.assert_refused(&format!("conformance --backend cpu {arguments}"), cause);
    }
    assert!(!folder.0.path().join("report").exists());
    folder.run("conformance --backend cpu --list --ignored").unwrap();
}

#[test]
fn tune_fails_if_it_has_no_switch_to_try() {
    let folder = Folder::new();
    for (arguments, cause) in [
        ("--backend faulty --switch witness", "cannot be tuned"),
        ("--backend faulty --switch careful --option careful=on", "cannot be tuned"),
        ("--backend faulty --switch carefull", "there is no switch"),
    ] {
        folder.assert_refused(&format!("bench tune wpost-2k {arguments}"), cause);
    }
    assert!(!folder.0.path().join("faulty-pretended.json").exists());
}
