//! A temporary lack of device memory, and a permanent one.

use bytesize::{GIB, MIB};
use proofbay_runtime::executor::DeviceMemory;

use super::*;

/// Room for 8,900 MiB: a key that is never evicted holds 200, and the job's key needs 8,800.
const TOO_LITTLE: DeviceMemory = DeviceMemory { held_bytes: 200 * MIB, free_bytes: 8700 * MIB };
const ENOUGH: DeviceMemory = DeviceMemory { held_bytes: 200 * MIB, free_bytes: 9000 * MIB };

/// A rig whose devices have first reported these amounts of memory.
fn rig(memory: &[DeviceMemory]) -> Rig {
    let mut rig = Rig::new(memory.len() as u32, |_| ());
    rig.cost.least_device_bytes = 8800 * MIB;
    rig.hold = |action| matches!(action, Action::Prove(_));
    for (id, &memory) in (0..).zip(memory) {
        rig.scheduler.device_mut(id).unwrap().memory_bytes = 80 * GIB;
        rig.scheduler.device_memory_seen(id, memory);
    }
    rig
}

/// Makes every call run out of memory for `seconds` seconds.
fn starve(rig: &mut Rig, seconds: u32) {
    for _ in 0..10 * seconds {
        while let Some(call) = rig.next_call() {
            rig.scheduler.device_memory_seen(call.device, TOO_LITTLE);
            rig.fail(call, ErrorClass::OUT_OF_MEMORY);
        }
        rig.advance(Duration::from_millis(100));
    }
}

#[test]
fn a_key_that_has_never_had_room_fails_its_job_in_seconds_and_the_next_at_once() {
    let mut rig = rig(&[TOO_LITTLE]);
    rig.submit("k first", Priority::NORMAL);
    starve(&mut rig, 20);
    let failure = rig.logged("fail")[0];
    for figures in [
        "needs at least 8.6 GiB, which is 100.0 MiB more than the 8.5 GiB",
        "of its 80.0 GiB",
        "more than 8.7 GiB, and keys that are never evicted hold 200.0 MiB",
    ] {
        assert!(failure.contains(figures), "{failure}");
    }
    let attempts = rig.logged("prove").len();
    assert!(attempts < 20, "{attempts}");

    rig.submit("k second", Priority::NORMAL);
    starve(&mut rig, 1);
    assert_eq!((rig.logged("fail").len(), rig.logged("prove").len()), (2, attempts + 2));
}

#[test]
fn a_shortage_that_can_pass_is_waited_for() {
    let mut in_take_over = rig(&[TOO_LITTLE]);
    in_take_over.scheduler.key_size_limit = GIB;
    for mut rig in [rig(&[ENOUGH]), rig(&[TOO_LITTLE, ENOUGH]), in_take_over] {
        rig.submit("k job", Priority::NORMAL);
        starve(&mut rig, 300);
        rig.release_held();
        rig.advance(Duration::from_secs(5));
        assert_eq!(rig.logged("complete"), ["k job"]);
        let last_device = format!("1 on {}", rig.scheduler.devices.len() - 1);
        assert_eq!(rig.logged("prove").last(), Some(&&*last_device));
    }
}

#[test]
fn a_canary_without_room_is_failed_in_place_of_the_job() {
    let mut rig = rig(&[ENOUGH]);
    rig.swap(10, 1, 5);
    rig.scheduler.device_memory_seen(10, TOO_LITTLE);
    rig.advance(Duration::from_secs(60));
    rig.submit("k job", Priority::NORMAL);
    starve(&mut rig, 1);
    assert!(matches!(rig.scheduler.canary(), Some(Canary::Failed(_))));
    rig.swap(20, 1, 0);
    rig.release_held();
    assert_eq!(rig.logged("complete"), ["k job"]);
}
