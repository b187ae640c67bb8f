//! Particular orders of events. The [simulation](super::simulation) covers the rest.

mod backups;
mod canary;
mod early_start;
mod memory;
mod rig;
mod shortage;
mod trials;

use proofbay_plugin_api::{Error, ErrorClass, Priority};
use proofbay_runtime::Fault;

use self::rig::*;
use super::queue::MAX_GROUP;
use super::*;
use crate::Failure;

#[test]
fn the_oldest_goes_first_and_the_urgent_never_wait_for_the_rest() {
    let mut rig = Rig::new(1, |_| ());
    rig.hold = |action| matches!(action, Action::Decode { .. });
    rig.submit("k first", Priority::NORMAL);
    rig.submit("k low", Priority::LOW);
    let [older, younger] =
        ["k older", "k younger"].map(|name| rig.accept(name, SEAL, Priority::NORMAL));
    rig.scheduler.submit(younger.unwrap().0);
    rig.scheduler.submit(older.unwrap().0);
    rig.submit("k urgent", Priority::CRITICAL);
    assert_eq!(rig.logged("decode"), ["k first", "k urgent"]);
    rig.release_held();
    assert_eq!(rig.logged("decode")[2..], ["k older", "k younger", "k low"]);
    assert_eq!(rig.logged("complete"), ["k urgent", "k first", "k older", "k younger", "k low"]);
}

#[test]
fn sorting_by_kind_lets_only_a_few_pass_an_older_job() {
    for (sort_by_type, passed) in [(false, 0), (true, MAX_GROUP - 1)] {
        let mut rig = Rig::new(1, |settings| settings.sort_by_type = sort_by_type);
        let mut accept = |kind| rig.accept("", kind, Priority::NORMAL).unwrap().0;
        accept(SEAL);
        let older = accept(UPDATE);
        assert_eq!((0..20).filter(|_| accept(SEAL) < older).count(), passed);
    }
}

#[test]
fn a_full_queue_still_takes_a_more_urgent_job() {
    let mut rig = Rig::new(1, |settings| settings.max_queue = 1);
    let ahead = |priority| rig.accept("", SEAL, priority).map(|(_, ahead)| ahead);
    let priorities = [Priority::NORMAL, Priority::NORMAL, Priority::LOW, Priority::CRITICAL];
    assert_eq!(priorities.map(ahead), [Some(0), None, None, Some(0)]);
}

#[test]
fn a_request_is_told_to_wait_only_if_its_share_could_hold_it() {
    let mut budget = Budget::new(128 << 20);
    let refusal = budget.reserve_request(13 << 20, Priority::NORMAL).unwrap_err().to_string();
    assert!(refusal.contains("needs 13.0 MiB of memory, which is 1.0 MiB more than the 12.0 MiB"));
    budget.reserve_request(13 << 20, Priority::HIGH).unwrap();
    let refusal = budget.reserve_request(12 << 20, Priority::NORMAL);
    assert!(matches!(refusal, Err(Failure::NoRoomInQueue { .. })));
}

#[test]
fn a_cold_circuit_is_compiled_once_and_its_key_read_for_that_compilation() {
    let mut rig = Rig::new(1, |_| ());
    rig.hold = |action| matches!(action, Action::EstimateKey { .. });
    for name in ["k a", "k b", "k c"] {
        rig.submit(name, Priority::NORMAL);
    }
    rig.release_held();
    assert_eq!((rig.logged("compile"), rig.logged("read")), (vec!["k a"], vec!["k a"]));
    assert_eq!(rig.logged("complete").len(), 3);

    // The key's cost is remembered, so after an eviction the key is not estimated again.
    rig.scheduler.keys.evict("k").unwrap();
    rig.submit("k d", Priority::NORMAL);
    assert_eq!(
        (rig.logged("compile"), rig.logged("read")),
        (vec!["k a"], vec!["k a", "and compile"])
    );
}

#[test]
fn a_key_is_idle_from_the_end_of_its_reading_even_if_its_job_has_left() {
    let mut rig = Rig::new(1, |_| ());
    rig.hold = |action| matches!(action, Action::ReadKey { .. });
    let job = rig.submit("k a", Priority::NORMAL);
    rig.scheduler.cancel(job);
    rig.run(Vec::new());
    rig.advance(Duration::from_secs(600));
    rig.release_held();
    let idle_since = |seconds| {
        rig.scheduler.keys.eviction_candidate(None, Some(Duration::from_secs(seconds))).is_some()
    };
    assert!(!idle_since(599) && idle_since(600));
}

#[test]
fn only_a_deadline_and_not_a_priority_keeps_a_job_out_of_a_batch() {
    for (has_deadline, calls) in [(false, &["2 on 0"][..]), (true, &["1 on 0"; 2])] {
        let mut rig = Rig::new(1, |settings| settings.max_batch = 2);
        let priority = Priority::HIGH;
        let class = JobClass { priority, has_deadline, batches: true, ..JobClass::new("seal") };
        let (job, _) = rig.scheduler.accept("k 2", "".into(), class).unwrap();
        rig.scheduler.submit(job);
        rig.run(Vec::new());
        assert_eq!(rig.logged("prove"), calls);
    }
}

#[test]
fn jobs_that_join_others_wait_for_none_and_share_the_next_call() {
    // Batches of more than `room` run out of memory. That fails no job, even without retries.
    for (joins_ready_jobs, room, sizes) in
        [(true, 3, &[1, 3][..]), (true, 2, &[1, 3, 1, 2]), (false, 3, &[1; 4])]
    {
        let mut rig = Rig::new(1, |settings| settings.retry = false);
        rig.hold = |action| matches!(action, Action::Prove(_));
        let class = JobClass { batches: true, joins_ready_jobs, ..JobClass::new("circuit") };
        for _ in 0..4 {
            let (job, _) = rig.scheduler.accept("k 1", "".into(), class).unwrap();
            rig.scheduler.submit(job);
            rig.run(Vec::new());
        }
        let mut calls = Vec::new();
        while let Some(call) = rig.next_call() {
            calls.push(call.tasks.len());
            match call.tasks.len() > room {
                true => rig.fail(call, ErrorClass::OUT_OF_MEMORY),
                false => rig.run(vec![Action::Prove(call)]),
            }
        }
        assert_eq!(calls, sizes);
        assert_eq!(rig.logged("complete").len(), 4);
    }
}

#[test]
fn under_a_streamed_key_each_device_gets_its_part_of_a_job_in_one_call() {
    let mut rig = Rig::new(2, |_| ());
    rig.cost.streams = true;
    rig.hold = |action| matches!(action, Action::Prove(_));
    rig.submit("k 13", Priority::NORMAL);
    assert_eq!(rig.logged("prove"), ["7 on 0", "6 on 1"]);
}

#[test]
fn on_a_card_the_partitions_of_a_job_that_are_ready_share_a_call() {
    for (batch_ready, sizes) in [(true, &[1, 4, 5][..]), (false, &[1; 10])] {
        let mut rig = Rig::new(1, |settings| settings.batch_ready = batch_ready);
        rig.scheduler.limits.overlaps = true;
        rig.cost.least_device_bytes = 1;
        rig.hold = |action| matches!(action, Action::Prove(_));
        rig.submit("k warm", Priority::NORMAL);
        let warm = rig.next_call().unwrap();
        rig.run(vec![Action::Prove(warm)]);
        rig.submit("k 5", Priority::NORMAL);
        rig.submit("k 5", Priority::NORMAL);
        let mut calls = Vec::new();
        while let Some(call) = rig.next_call() {
            calls.push(call.tasks.len());
            rig.run(vec![Action::Prove(call)]);
        }
        assert_eq!(calls, sizes);
    }
}

#[test]
fn a_lone_partition_waits_for_a_batch_until_its_time_is_up() {
    let mut rig = Rig::new(1, |settings| settings.max_batch = 2);
    rig.submit("k 3", Priority::NORMAL);
    assert_eq!(rig.logged("prove"), ["2 on 0"]);
    assert_eq!(rig.scheduler.next_timeout(), Some(EngineSettings::default().max_batch_wait));
    rig.scheduler.set_time(EngineSettings::default().max_batch_wait);
    rig.run(Vec::new());
    assert_eq!(rig.logged("prove"), ["2 on 0", "1 on 0"]);
}

#[test]
fn jobs_whose_key_is_being_read_keep_no_other_from_the_device() {
    let mut rig = Rig::new(1, |_| ());
    rig.submit("warm a", Priority::NORMAL);
    rig.hold = |action| matches!(action, Action::ReadKey { .. });
    for name in ["cold a", "cold b", "cold c", "cold d", "warm b"] {
        rig.submit(name, Priority::NORMAL);
    }
    assert_eq!(rig.logged("complete"), ["warm a", "warm b"]);
}

#[test]
fn a_job_that_waits_for_an_idle_key_is_passed_but_not_delayed() {
    let mut rig = Rig::new(1, |settings| settings.budget = 2 * KEY_BYTES);
    let min_idle = EngineSettings::default().eviction_min_idle;
    rig.submit("old a", Priority::NORMAL);
    rig.submit("new a", Priority::NORMAL);
    rig.scheduler.set_time(min_idle / 2);
    rig.submit("old b", Priority::NORMAL);
    assert_eq!(rig.logged("complete"), ["old a", "old b"]);
    assert_eq!(rig.scheduler.next_timeout(), Some(min_idle));
    rig.scheduler.set_time(min_idle);
    rig.run(Vec::new());
    assert_eq!(rig.logged("complete")[2..], ["new a"]);
}

#[test]
fn without_retries_the_first_fault_ends_the_job_and_the_device_stays() {
    let mut rig = Rig::new(1, |settings| settings.retry = false);
    rig.hold = |action| matches!(action, Action::Prove(_));
    for class in [ErrorClass::OUT_OF_MEMORY, ErrorClass::INTERNAL].repeat(8) {
        rig.submit("k a", Priority::NORMAL);
        let Some(Action::Prove(call)) = rig.held.pop() else { panic!("no call was made") };
        let fault = Fault::Backend(Error::new(class, "no"));
        rig.scheduler.call_ended(call.call, call.tasks, Err(fault), Some(&[]));
        rig.run(Vec::new());
        let expected = format!("partition 0 failed once, on device 0: {}", Error::new(class, "no"));
        assert_eq!(rig.logged("fail").last(), Some(&&*expected));
    }
    assert_eq!(rig.logged("fail").len(), 16);
}

#[test]
fn stopping_ends_every_job() {
    let mut rig = Rig::new(1, |_| ());
    rig.hold = |action| matches!(action, Action::ReadKey { .. });
    rig.submit("k a", Priority::NORMAL);
    rig.scheduler.stop();
    rig.submit("k b", Priority::NORMAL);
    assert_eq!(rig.logged("fail"), [Failure::Stopped.to_string().as_str(); 2]);
}

#[test]
fn batches_are_full_again_once_a_lack_of_memory_has_passed() {
    let mut rig = Rig::new(1, |settings| {
        settings.max_batch = 4;
        settings.max_batch_wait = Duration::ZERO;
        settings.lookahead = 3;
    });
    // The sizes of a job's calls, while batches of more than `room` run out of memory.
    let mut sizes = |room: usize| {
        rig.hold = |action| matches!(action, Action::Prove(_));
        rig.submit("k 200", Priority::NORMAL);
        let mut sizes = Vec::new();
        while let Some(call) = rig.next_call() {
            sizes.push(call.tasks.len());
            match call.tasks.len() > room {
                true => rig.fail(call, ErrorClass::OUT_OF_MEMORY),
                false => rig.run(vec![Action::Prove(call)]),
            }
            rig.advance(Duration::from_secs(1));
        }
        sizes
    };
    let full = |sizes: &[usize]| sizes.iter().filter(|&&size| size > 2).count();
    assert!((2..8).contains(&full(&sizes(2))), "a lasting shortage is met only a few times");
    let recovered = [sizes(4), sizes(4), sizes(4), sizes(4)];
    assert!(full(&recovered[3]) >= 49, "{recovered:?}");
}

#[test]
fn forgetting_keys_reaches_every_job_that_has_not_been_on_a_device() {
    let mut rig = Rig::new(1, |_| ());
    rig.hold = |action| matches!(action, Action::Prove(_));
    for name in ["k running", "k ready", "k queued"] {
        rig.submit(name, Priority::NORMAL);
    }
    rig.scheduler.forget_keys();
    rig.run(Vec::new());
    rig.release_held();
    assert_eq!(rig.logged("pack"), ["k running under 1", "k ready under 2", "k queued under 2"]);
}

#[test]
fn idle_keys_go_when_the_budget_is_lowered() {
    let mut rig = Rig::new(1, |_| ());
    for name in ["a job", "b job", "c job"] {
        rig.submit(name, Priority::NORMAL);
        rig.advance(Duration::from_secs(1));
    }
    rig.scheduler.configure(EngineSettings { budget: 2 * KEY_BYTES, ..EngineSettings::default() });
    rig.run(Vec::new());
    let kept = rig.scheduler.keys.current().map(|(_, key)| &*key.spec.name);
    assert_eq!(Vec::from_iter(kept), ["c"]);
}

#[test]
fn under_a_size_limit_only_jobs_whose_large_key_is_unread_wait() {
    let mut rig = Rig::new(1, |_| ());
    rig.submit("warm a", Priority::NORMAL);
    rig.scheduler.key_size_limit = KEY_BYTES - 1;
    let cold = rig.submit("cold a", Priority::HIGH);
    rig.submit("warm b", Priority::NORMAL);
    rig.submit("winning a", Priority::CRITICAL);
    assert_eq!(rig.logged("complete"), ["warm a", "warm b", "winning a"]);
    assert_eq!(rig.scheduler.wait_reason(cold), Some(WaitReason::KeySizeLimit("cold".into())));
    rig.scheduler.key_size_limit = u64::MAX;
    rig.run(Vec::new());
    assert_eq!(rig.logged("complete")[3..], ["cold a"]);
}

#[test]
fn a_job_that_reads_files_keeps_no_other_from_being_decoded() {
    let mut rig = Rig::new(1, |_| ());
    rig.hold = |action| matches!(action, Action::Decode { job: "k aggregate", .. });
    let aggregate = rig.submit("k aggregate", Priority::NORMAL);
    rig.submit("k plain", Priority::NORMAL);
    assert!(rig.logged("complete").is_empty());
    rig.scheduler.job_reads_files(aggregate);
    rig.run(Vec::new());
    assert_eq!(rig.logged("complete"), ["k plain"]);
    assert_eq!(rig.scheduler.wait_reason(aggregate), Some(WaitReason::Files));
}

#[test]
fn under_a_revoked_key_a_job_starts_over_and_nobody_is_blamed() {
    let mut rig = Rig::new(1, |_| ());
    rig.submit("k first", Priority::NORMAL);
    rig.hold = |action| matches!(action, Action::Prove(_));
    rig.submit("k 3", Priority::NORMAL);
    for _ in 0..10 {
        let proved = rig.held.pop().unwrap();
        rig.run(vec![proved]);
        let call = rig.next_call().unwrap();
        rig.scheduler.key_damaged(rig.scheduler.keys.find("k").unwrap());
        rig.fail(call, ErrorClass::INTERNAL);
    }
    rig.release_held();
    assert_eq!(rig.logged("complete"), ["k first", "k 3"]);
    assert_eq!(rig.scheduler.keys.all_resident().count(), 1);
}
