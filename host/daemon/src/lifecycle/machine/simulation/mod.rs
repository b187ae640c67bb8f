//! A seeded simulation of daemons that replace each other on one address, with one state folder.
//!
//! Operators swap, reload, drain, stop and take over, clients call, keys and libraries break, and any
//! daemon is killed at any step. Effects end in any order. [`checks`] has what must hold throughout.

mod checks;
mod daemon;
mod outside;
mod world;

use std::panic::catch_unwind;

use self::world::{Flaw, World};

const STEPS: usize = 600;

fn run(seed: u64, flaw: Option<Flaw>) -> World {
    let mut world = World::new(seed, flaw);
    (0..STEPS).for_each(|_| world.step());
    world.settle();
    world
}

#[test]
fn the_rules_hold_through_any_order_of_events_and_a_kill_at_any_step() {
    let mut seen = std::collections::BTreeMap::<_, usize>::new();
    for seed in 0..300 {
        for (event, count) in run(seed, None).counts {
            *seen.entry(event).or_default() += count;
        }
    }
    for event in [
        "a confirmed swap outlasts its daemon",
        "a start avoids a rejected build",
        "a kill amid a swap",
        "a take-over",
        "a refused take-over",
        "a rollback amid a take-over",
        "a call is passed on",
        "a job meets a ready daemon",
        "three daemons at once",
    ] {
        assert!(
            seen.get(event) >= Some(&5),
            "the simulation hardly covers this: {event}, in {seen:#?}"
        );
    }
}

/// Each flaw is a fault that release 0.1 had. It is injected between the machine and the world, to show that
/// the checks can detect it.
#[test]
fn the_simulation_finds_each_fault_of_the_first_release() {
    for (flaw, complaint) in [
        (Flaw::KeepsNoState, "a rejected build serves"),
        (Flaw::SavesAfterActing, "an untried build serves"),
        (Flaw::AnswersBeforeSaving, "a confirmed swap is lost"),
        (Flaw::WritesAfterHandingOver, "writes the state of another daemon"),
        (Flaw::TrustsKeysUnproved, "is ready, and the next job would fail"),
        (Flaw::TakesOverUntried, "has made things worse"),
        (Flaw::RefusesWhileDrained, "a call that waiting would cure is refused"),
    ] {
        let is_found = (0..300).any(|seed| {
            let panic = catch_unwind(|| run(seed, Some(flaw))).err();
            panic
                .and_then(|it| it.downcast::<String>().ok())
                .is_some_and(|it| it.contains(complaint))
        });
        assert!(is_found, "{flaw:?} has not been found");
    }
}
