//! Keys that are larger than the budget or than a device.

use super::*;

const BUDGET: u64 = 32 * KEY_BYTES;

/// A rig whose keys are mapped files that stream. Each key is larger than the budget.
fn rig_with_mapped_keys() -> Rig {
    let mut rig = Rig::new(1, |settings| settings.budget = BUDGET);
    rig.cost.mapped_bytes = 2 * BUDGET;
    rig.cost.streams = true;
    rig
}

fn lockable(rig: &Rig) -> Vec<u64> {
    rig.scheduler.keys.current().map(|(_, key)| key.lockable_bytes).collect()
}

#[test]
fn mapped_keys_share_the_spare_budget_and_none_evicts_another() {
    let mut rig = rig_with_mapped_keys();
    for name in ["a job", "b job", "c job"] {
        rig.submit(name, Priority::NORMAL);
    }
    assert_eq!(rig.logged("complete").len(), 3);
    assert_eq!(lockable(&rig), [12_999, 6000, 2500]);

    rig.cost.streams = false;
    rig.submit("fits job", Priority::NORMAL);
    assert_eq!(lockable(&rig)[3], 0);
}

#[test]
fn a_key_whose_locked_pages_leave_no_room_for_a_witness_is_read_again() {
    let mut rig = rig_with_mapped_keys();
    rig.submit("k first", Priority::NORMAL);
    rig.scheduler
        .configure(EngineSettings { budget: BUDGET / 2 + 100, ..EngineSettings::default() });
    rig.submit("k second", Priority::NORMAL);
    assert_eq!(rig.logged("pack"), ["k first under 1", "k second under 2"]);
    assert!(lockable(&rig)[0] < BUDGET / 4);
}

#[test]
fn a_key_that_cannot_be_mapped_is_estimated_as_a_copy_and_again_for_a_later_job() {
    let mut rig = rig_with_mapped_keys();
    let mapped = rig.cost;
    rig.hold = |action| matches!(action, Action::ReadKey { .. });
    rig.submit("k first", Priority::NORMAL);
    rig.held.clear();
    rig.cost.bytes += std::mem::take(&mut rig.cost.mapped_bytes);
    rig.scheduler.key_not_mappable(1);
    rig.release_held();
    assert!(rig.logged("fail")[0].contains("prepare the key"));

    rig.cost = mapped;
    rig.submit("k second", Priority::NORMAL);
    assert_eq!(rig.logged("complete"), ["k second"]);
}

#[test]
fn a_device_that_is_too_small_gets_a_key_only_when_no_other_is_left() {
    let mut rig = Rig::new(2, |_| ());
    rig.cost.least_device_bytes = 9;
    rig.scheduler.device_mut(0).unwrap().memory_bytes = 8;
    rig.scheduler.device_mut(1).unwrap().memory_bytes = 9;
    rig.hold = |action| matches!(action, Action::Prove(_));
    rig.submit("k 100", Priority::NORMAL);
    assert_eq!(rig.logged("prove"), ["1 on 1"]);
    assert!(rig.scheduler.budget.witness_bytes() <= 4, "witnesses pile up for the idle device");

    (0..6).for_each(|_| rig.scheduler.strike(1, "broken".into()));
    rig.run(Vec::new());
    assert_eq!(rig.logged("prove"), ["1 on 1", "1 on 0"]);
}
