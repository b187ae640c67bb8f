//! Jobs that only try a key.

use super::*;
use crate::scheduler::call_times::Work;

fn rig_holding_calls(configure: impl FnOnce(&mut EngineSettings)) -> Rig {
    let mut rig = Rig::new(1, configure);
    rig.hold = |action| matches!(action, Action::Prove(_));
    rig
}

#[test]
fn a_trial_verifies_its_key_and_leaves_no_other_trace() {
    let mut rig = rig_holding_calls(|settings| settings.max_queue = 1);
    rig.swap(10, 1, 5);
    rig.try_key("k trial", Priority::HIGH);
    assert!(rig.accept("", SEAL, Priority::HIGH).is_some(), "the trial has taken a place");
    rig.try_key("k second", Priority::HIGH);
    rig.release_held();

    assert_eq!(rig.logged("complete"), ["k trial", "k second"]);
    assert!(rig.logged("pack").is_empty() && rig.logged("event").is_empty());
    assert!(rig.scheduler.keys[1].has_verified);
    assert_eq!(rig.scheduler.canary(), Some(&Canary::Running(5)));
    let usual = rig.scheduler.call_times.usual(&Work { key: "k".into(), started_early: false });
    assert_eq!((rig.scheduler.devices[0].proofs, usual), (0, None));
}

#[test]
fn a_trial_has_two_attempts_and_no_backup_and_strikes_no_device() {
    let mut rig = Rig::new(1, |settings| settings.backups = true);
    rig.try_key("winning good", Priority::CRITICAL);
    rig.hold = |action| matches!(action, Action::Prove(_));
    rig.try_key("winning bad", Priority::CRITICAL);
    rig.advance(Duration::from_secs(60));
    while let Some(call) = rig.next_call() {
        rig.fail(call, ErrorClass::INTERNAL);
    }
    assert_eq!(rig.logged("prove"), ["1 on 0"; 3]);
    assert!(rig.logged("fail")[0].contains("failed 2 times"));
    assert!(rig.scheduler.devices[0].strikes == 0 && rig.logged("event").is_empty());
}

#[test]
fn a_trial_recalls_no_retired_device() {
    let mut rig = Rig::new(1, |_| ());
    (0..6).for_each(|_| rig.scheduler.strike(0, "broken".into()));
    rig.try_key("k trial", Priority::HIGH);
    assert!(rig.logged("fail")[0].contains("retired") && rig.scheduler.devices[0].is_retired());
}

#[test]
fn a_trials_fault_fails_a_canary_and_the_trial_waits_for_the_swap_back() {
    let mut rig = rig_holding_calls(|_| ());
    rig.swap(10, 1, 5);
    rig.try_key("k trial", Priority::HIGH);
    let call = rig.next_call().unwrap();
    rig.fail(call, ErrorClass::UNSUPPORTED);
    assert!(matches!(rig.scheduler.canary(), Some(Canary::Failed(_))));
    assert!(rig.held.is_empty() && rig.logged("fail").is_empty());
    rig.swap(20, 1, 0);
    rig.release_held();
    assert_eq!(rig.logged("complete"), ["k trial"]);
}

#[test]
fn the_proof_of_a_replaced_backend_passes_no_trial() {
    let mut rig = rig_holding_calls(|_| ());
    rig.try_key("k trial", Priority::HIGH);
    let old = rig.next_call().unwrap();
    rig.swap(10, 1, 0);
    rig.run(vec![Action::Prove(old)]);
    assert!(rig.logged("complete").is_empty());
    rig.release_held();
    assert_eq!((rig.logged("prove").len(), rig.logged("complete")), (2, vec!["k trial"]));
}

#[test]
fn a_preload_waits_for_room_and_evicts_a_recent_key_only_if_it_has_a_deadline() {
    let mut rig = rig_holding_calls(|settings| settings.budget = 2 * KEY_BYTES);
    rig.submit("k job", Priority::NORMAL);
    rig.preload("urgent", Priority::HIGH);
    assert!(rig.logged("complete").is_empty() && rig.logged("fail").is_empty());
    rig.release_held();
    assert_eq!(rig.logged("complete"), ["k job", "urgent"]);

    rig.preload("ordinary", Priority::NORMAL);
    assert!(rig.logged("fail")[0].contains("no room for the ordinary key"));
}
