//! Each case that lists 2 to 5 add has a planted bug, which no other case of its list catches.

use std::collections::BTreeSet;

use proofbay_conformance::cases;

use crate::program::{ALWAYS_AT_WORK, assert_caught, survey};

/// The cases that lists 2 to 5 add, except the kernel cases, whose bugs are planted in the C libraries.
fn new_cases() -> Vec<String> {
    let new = cases::all().into_iter().skip(cases::list(1).len()).map(|case| case.name);
    new.filter(|name| !name.starts_with("kernel::")).collect()
}

#[test]
fn quick_cases_catch_their_bugs() {
    let bugs = [
        "stress::any_thread",
        "keys::same_shape",
        "loading::cache",
        "buffers::read_only",
        "options::pairs",
        "coset::false_witness",
        "coset::without_c",
        "keys::same_address",
        "devices::at_once",
        "options::colliding_points",
        "extension::growing_witness",
    ];
    bugs.into_iter().for_each(assert_caught);
}

#[test]
#[ignore = "slow: thousands of proofs"]
fn every_new_case_catches_its_bug() {
    new_cases().iter().for_each(|bug| assert_caught(bug));
    assert_caught("large::rows::2097153");
}

#[test]
#[ignore = "slow: the whole list"]
fn no_other_case_catches_a_bug() {
    let [failed, notes] = survey("--test-threads 2");
    assert_eq!(failed, ALWAYS_AT_WORK.map(String::from).into());
    // A case of a later list may also trigger an earlier list's bug, so the check below ignores such
    // pairs.
    let list_of = |name| {
        (1..=cases::LIST_VERSION)
            .find(|&list| cases::list(list).iter().any(|case| case.name == name))
    };
    let is_early = |note: &&String| {
        note.split_once(' ')
            .is_some_and(|(bug, case)| list_of(case.to_owned()) <= list_of(bug.to_owned()))
    };
    let triggered = new_cases().into_iter().filter(|case| !failed.contains(case));
    let expected = BTreeSet::from_iter(triggered.map(|case| format!("{case} {case}")));
    assert_eq!(BTreeSet::from_iter(notes.iter().filter(is_early).cloned()), expected);
}
