//! Judging a new backend as a canary.

use super::*;
use crate::Rejection;

/// The verdict on a canary whose partitions take `times` milliseconds, against 1,000 under the previous
/// backend.
fn verdict(partitions: usize, times: &[u64]) -> Canary {
    let mut rig = Rig::new(1, |_| ());
    rig.call_time = Duration::from_secs(1);
    rig.submit("k 3", Priority::NORMAL);
    rig.swap(10, 1, partitions);
    for &time in times {
        rig.call_time = Duration::from_millis(time);
        rig.submit("k job", Priority::NORMAL);
    }
    rig.scheduler.canary().unwrap().clone()
}

#[test]
fn it_fails_only_if_most_partitions_are_clearly_slower() {
    let is_failed = |canary| matches!(canary, Canary::Failed(_));
    assert_eq!(verdict(3, &[9000, 1250]), Canary::Running(1));
    assert_eq!(verdict(3, &[9000, 1250, 900]), Canary::Passed);
    assert!(is_failed(verdict(3, &[1251, 1251, 900])));
    assert_eq!(verdict(100, &[2000; 4]), Canary::Running(96));
    assert!(is_failed(verdict(100, &[2000; 5])));
}

#[test]
fn its_fault_stops_all_work_until_the_swap_back_and_costs_no_attempt() {
    let mut rig = Rig::new(2, |_| ());
    rig.hold = |action| matches!(action, Action::Prove(_));
    for round in 1..9 {
        rig.swap(10 * round, 2, 5);
        if round == 1 {
            rig.submit("k job", Priority::NORMAL);
        }
        let call = rig.next_call().unwrap();
        rig.fail(call, ErrorClass::INTERNAL);
        assert!(matches!(rig.scheduler.canary(), Some(Canary::Failed(_))) && rig.held.is_empty());
    }
    rig.swap(100, 2, 0);
    rig.release_held();
    assert_eq!((rig.logged("complete"), rig.scheduler.canary()), (vec!["k job"], None));
}

#[test]
fn it_fails_if_it_keeps_running_out_of_memory() {
    let mut rig = Rig::new(1, |_| ());
    rig.hold = |action| matches!(action, Action::Prove(_));
    rig.swap(10, 1, 5);
    rig.submit("k job", Priority::NORMAL);
    let failed_at = (0..60).find(|_| {
        if let Some(call) = rig.next_call() {
            rig.fail(call, ErrorClass::OUT_OF_MEMORY);
        }
        rig.advance(Duration::from_secs(1));
        matches!(rig.scheduler.canary(), Some(Canary::Failed(_)))
    });
    assert!(failed_at.is_some_and(|second| second > 10), "{failed_at:?}");
    rig.swap(20, 1, 0);
    rig.advance(Duration::from_secs(5));
    rig.release_held();
    assert_eq!(rig.logged("complete"), ["k job"]);
}

#[test]
fn it_fails_if_backups_keep_beating_it() {
    let mut rig = Rig::new(1, |settings| settings.backups = true);
    rig.hold = |action| matches!(action, Action::Prove(_));
    rig.swap(10, 1, 100);
    for _ in 0..5 {
        assert_eq!(rig.scheduler.canary(), Some(&Canary::Running(100)));
        rig.submit("winning job", Priority::CRITICAL);
        rig.advance(Duration::from_secs(2));
        let calls = std::mem::take(&mut rig.held);
        calls.into_iter().rev().for_each(|call| rig.run(vec![call]));
    }
    assert!(matches!(rig.scheduler.canary(), Some(Canary::Failed(_))));
}

#[test]
fn one_that_may_be_slower_passes_however_slow_it_is() {
    let mut rig = Rig::new(1, |_| ());
    rig.call_time = Duration::from_secs(1);
    rig.submit("k 3", Priority::NORMAL);
    rig.swap(10, 1, 1);
    rig.scheduler.allow_slow_canary();
    rig.call_time = Duration::from_secs(9);
    rig.submit("k job", Priority::NORMAL);
    assert_eq!(rig.scheduler.canary(), Some(&Canary::Passed));
}

#[test]
fn an_unexplained_proof_fails_a_canary_and_otherwise_only_its_job() {
    fn reject_next(rig: &mut Rig) {
        let Action::Verify { id, task, .. } = rig.held.remove(0) else { unreachable!() };
        let verdict = Verdict::Rejected(Rejection::Unexplained("odd".into()));
        rig.scheduler.proof_checked(id, task, verdict);
        rig.run(Vec::new());
    }
    let mut rig = Rig::new(1, |_| ());
    rig.hold = |action| matches!(action, Action::Verify { .. });
    rig.swap(10, 1, 5);
    rig.submit("k first", Priority::NORMAL);
    rig.submit("k second", Priority::NORMAL);
    reject_next(&mut rig);
    assert_eq!(rig.scheduler.canary(), Some(&Canary::Failed("odd".into())));

    // The canary's second proof is rejected only after the swap back.
    rig.swap(20, 1, 0);
    reject_next(&mut rig);
    assert!(rig.logged("fail").is_empty());

    reject_next(&mut rig);
    rig.release_held();
    assert_eq!((rig.logged("fail").len(), rig.logged("complete")), (1, vec!["k second"]));
    assert!(rig.scheduler.devices[0].last_error.is_none());
}
