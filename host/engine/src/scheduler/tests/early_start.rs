//! Starting a call before its witness is whole.

use super::*;

/// A rig on which one job under the key `window` has been proved, in a call of one second.
fn warm_rig(streams: bool) -> Rig {
    let mut rig = Rig::new(1, |_| ());
    rig.cost.streams = streams;
    rig.call_time = Duration::from_secs(1);
    rig.submit("window first", Priority::HIGH);
    rig
}

#[test]
fn only_a_key_that_is_read_and_does_not_stream_starts_early() {
    for (streams, expected) in [(false, &["window second"][..]), (true, &[])] {
        let mut rig = warm_rig(streams);
        rig.submit("window second", Priority::HIGH);
        assert_eq!(rig.logged("begin"), expected);
        assert_eq!(rig.logged("complete").len(), 2);
    }
}

#[test]
fn a_canary_that_waits_for_its_witness_is_compared_only_with_calls_that_did() {
    let verdict = |earlier_early_starts: usize| {
        let mut rig = warm_rig(false);
        for _ in 0..earlier_early_starts {
            rig.submit("window earlier", Priority::HIGH);
        }
        rig.swap(10, 1, 1);
        rig.call_time = Duration::from_secs(2);
        rig.submit("window canary", Priority::HIGH);
        assert_eq!(rig.logged("begin").last(), Some(&"window canary"));
        rig.scheduler.canary().unwrap().clone()
    };
    assert_eq!(verdict(0), Canary::Passed);
    assert!(matches!(verdict(1), Canary::Failed(_)));
}

#[test]
fn a_canary_that_does_not_start_early_is_timed_even_if_all_earlier_calls_did() {
    let mut rig = Rig::new(1, |_| ());
    rig.call_time = Duration::from_secs(1);
    rig.preload("window", Priority::HIGH);
    rig.submit("window earlier", Priority::HIGH);
    rig.swap(10, 1, 1);
    rig.scheduler.limits.takes_growing_witnesses = false;
    rig.call_time = Duration::from_secs(2);
    rig.submit("window canary", Priority::HIGH);
    assert_eq!(rig.logged("begin"), ["window earlier"]);
    assert!(matches!(rig.scheduler.canary(), Some(Canary::Failed(_))));
}
