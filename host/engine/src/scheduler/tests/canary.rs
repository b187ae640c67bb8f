//! A new backend on trial.

use super::*;

/// The verdict on a canary whose partitions take these milliseconds, where they took 1,000 before.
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
