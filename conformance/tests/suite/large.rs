//! The cases of `--large`, and their planted bugs. These tests take up to hours on a CPU.

mod c_library;
mod program;

use std::process::ExitCode;
use std::sync::{Mutex, PoisonError};

use libtest_mimic::{Arguments, Completion, Trial};
use proofbay_conformance::cases;

use crate::c_library::c_library;
use crate::program::{LARGE, assert_caught, run_on, survey};

/// These cases need up to 96 GiB of memory. The other large cases need up to 22 GiB.
const LARGEST: [&str; 6] = [
    "large::rows::33554433",
    "large::rows::134217728",
    "large::prepared::rows",
    "large::filecoin::porep-32g",
    "large::filecoin::snap-32g",
    "large::filecoin::wpost-32g",
];

fn main() -> ExitCode {
    macro_rules! trials {
        ($($test:ident: $gib:literal,)*) => { vec![$(slow_trial(stringify!($test), $gib, $test)),*] };
    }
    let trials = trials![
        cases_pass_and_trigger_their_own_bugs: 22,
        cases_catch_the_bugs_that_leave_proofs_right: 22,
        the_largest_cases_pass_and_trigger_their_own_bugs: 96,
        kernel_cases_catch_their_bugs: 22,
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// A test that runs only with `--ignored`, and never concurrently with another test of this file. Even
/// then it is reported as ignored if the machine has less than `gib` GiB of memory.
fn slow_trial(name: &str, gib: u64, test: fn()) -> Trial {
    static TURN: Mutex<()> = Mutex::new(());
    let trial = Trial::ignorable_test(format!("large::{name}"), move || {
        if proofbay_engine::memory_limit() < gib << 30 {
            return Ok(Completion::ignored_with(format!(
                "skipped: this takes {gib} GiB of memory"
            )));
        }
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        test();
        Ok(Completion::Completed)
    });
    trial.with_ignored_flag(true)
}

/// Runs `case` in a survey, where triggered bugs are only recorded. The case must pass, and must trigger
/// its own bug and no bug of another large case.
fn assert_sound(case: &str) {
    let [failed, notes] = survey(&format!("{LARGE} --exact {case}"));
    assert_eq!(failed, [].into());
    let triggered = Vec::from_iter(notes.into_iter().filter(|note| note.starts_with("large::")));
    assert_eq!(triggered, [format!("{case} {case}")]);
    eprintln!("{case} is sound");
}

fn cases_pass_and_trigger_their_own_bugs() {
    let names = cases::large().into_iter().map(|case| case.name);
    names
        .filter(|name| !LARGEST.contains(&name.as_str()) && !name.contains("kernel::"))
        .for_each(|name| assert_sound(&name));
}

/// Only these two bugs need a run of their own. Every other large bug makes a proof wrong, and every case
/// fails on a wrong proof.
fn cases_catch_the_bugs_that_leave_proofs_right() {
    let bugs = ["large::resources::footprint", "large::capability::cancel_is_prompt"];
    bugs.into_iter().for_each(assert_caught);
}

fn the_largest_cases_pass_and_trigger_their_own_bugs() {
    LARGEST.into_iter().for_each(assert_sound);
}

fn kernel_cases_catch_their_bugs() {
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
}
