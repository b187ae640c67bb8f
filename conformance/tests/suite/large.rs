//! The cases of `--large`, and their planted bugs. These tests take up to hours on a CPU.

use std::sync::{Mutex, PoisonError};

use proofbay_conformance::cases;

use crate::c_library::c_library;
use crate::conformance::run_on;
use crate::planted::{LARGE, assert_caught, survey};

/// These take up to 96 GiB of memory, and the others up to 22.
const LARGEST: [&str; 6] = [
    "large::rows::33554433",
    "large::rows::134217728",
    "large::prepared::rows",
    "large::filecoin::porep-32g",
    "large::filecoin::snap-32g",
    "large::filecoin::wpost-32g",
];

/// Runs a test if the machine has the memory, and no other of these beside it.
fn with_memory(gib: u64, test: impl FnOnce()) {
    static TURN: Mutex<()> = Mutex::new(());
    if proofbay_engine::memory_limit() < gib << 30 {
        return eprintln!("skipped: this takes {gib} GiB of memory");
    }
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    test();
}

/// The case passes while the bugs do no harm, and of the large cases' bugs it triggers its own alone.
fn assert_sound(case: &str) {
    let [failed, notes] = survey(&format!("{LARGE} --exact {case}"));
    assert_eq!(failed, [].into());
    let triggered = Vec::from_iter(notes.into_iter().filter(|note| note.starts_with("large::")));
    assert_eq!(triggered, [format!("{case} {case}")]);
    eprintln!("{case} is sound");
}

#[test]
#[ignore = "slow: proofs of 2^24 rows and more"]
fn cases_pass_and_trigger_their_own_bugs() {
    with_memory(22, || {
        let names = cases::large().into_iter().map(|case| case.name);
        names
            .filter(|name| !LARGEST.contains(&name.as_str()) && !name.contains("kernel::"))
            .for_each(|name| assert_sound(&name));
    });
}

/// The other bugs spoil a proof, which no case lets pass.
#[test]
#[ignore = "slow: proofs of 2^24 rows and more"]
fn cases_catch_the_bugs_that_leave_proofs_right() {
    let bugs = ["large::resources::footprint", "large::capability::cancel_is_prompt"];
    with_memory(22, || bugs.into_iter().for_each(assert_caught));
}

#[test]
#[ignore = "slow: proofs of 2^27 rows"]
fn the_largest_cases_pass_and_trigger_their_own_bugs() {
    with_memory(96, || LARGEST.into_iter().for_each(assert_sound));
}

#[test]
#[ignore = "slow: makes 2^27 points, twice"]
fn kernel_cases_catch_their_bugs() {
    with_memory(22, || {
        let library = c_library("planted_large");
        for (kernel, size) in
            [("msm_g1", "131073"), ("msm_g2", "131073"), ("keep_g1", "131073"), ("ntt", "2^23")]
        {
            let (passed, output) = run_on(&library, &format!("--exact kernel::{kernel}"), &[]);
            assert!(passed, "{output}");
            let arguments = format!("{LARGE} --exact large::kernel::{kernel}");
            let (passed, output) = run_on(&library, &arguments, &[]);
            assert!(!passed && output.contains(&format!("failing size is {size}")), "{output}");
        }
    });
}
