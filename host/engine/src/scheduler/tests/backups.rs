//! Urgent jobs amid devices that freeze, die and lie.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::{Rejection, STANDBY_DEVICE};

const MS: Duration = Duration::from_millis(1);

/// Its usual call takes `usual`, and from now on calls are held.
fn rig(devices: u32, usual: Duration) -> Rig {
    let mut rig = Rig::new(devices, |settings| settings.backups = true);
    rig.call_time = usual;
    rig.submit("winning first", Priority::CRITICAL);
    rig.hold = |action| matches!(action, Action::Prove(_));
    rig
}

#[test]
fn a_late_job_goes_to_another_device_and_then_to_the_standby() {
    let mut rig = rig(2, 200 * MS);
    rig.submit("winning late", Priority::CRITICAL);
    assert_eq!(rig.scheduler.next_timeout(), Some(800 * MS));
    for (time, calls) in [(799, 2), (1, 3), (799, 3), (1, 4), (9000, 4)] {
        rig.advance(time * MS);
        assert_eq!(rig.logged("prove").len(), calls);
    }
    assert_eq!(rig.logged("prove")[1..], ["1 on 0", "1 on 1", "1 on standby"]);
    let standby = rig.held.pop().unwrap();
    rig.run(vec![standby]);
    assert_eq!((rig.logged("complete").len(), rig.logged("won")), (2, vec!["winning late"]));

    // Both devices are known to be stalled, so the next job does not wait.
    rig.submit("winning next", Priority::CRITICAL);
    assert_eq!(rig.logged("backup").last(), Some(&"no sound device is ready for it"));
    rig.release_held();
    assert_eq!(rig.logged("complete").len(), 3);
}

#[test]
fn neither_many_frozen_devices_nor_a_slow_usual_call_keep_it_from_the_standby_for_long() {
    let mut rig = rig(8, 1400 * MS);
    rig.submit("winning late", Priority::CRITICAL);
    (0..2).for_each(|_| rig.advance(3000 * MS));
    assert_eq!(rig.logged("prove")[1..], ["1 on 0", "1 on 1", "1 on standby"]);
}

#[test]
fn only_an_urgent_job_under_a_small_key_gets_a_backup_and_only_if_that_is_on() {
    for (name, priority, backups) in [
        ("k large", Priority::CRITICAL, true),
        ("winning low", Priority::NORMAL, true),
        ("winning off", Priority::CRITICAL, false),
    ] {
        let mut rig = rig(1, MS);
        rig.scheduler.configure(Settings { backups, ..rig.scheduler.settings });
        rig.submit(name, priority);
        rig.advance(Duration::from_secs(60));
        assert_eq!(rig.logged("prove"), ["1 on 0"; 2], "{name}");
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Behaviour {
    Sound,
    Frozen,
    Failing,
    Lying,
    Dead,
}

/// Each device does as it likes, amid a swap and a reload. A job completes unless the standby lies
/// too, and always ends once.
#[test]
fn whatever_the_devices_do_a_job_ends_once_and_leaves_nothing() {
    use Behaviour::*;
    for seed in 0..2000 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let devices: Vec<_> = (0..rng.gen_range(1..6))
            .map(|_| [Sound, Frozen, Failing, Lying, Dead][rng.gen_range(0..5)])
            .collect();
        let standby = if rng.gen_ratio(1, 8) { Lying } else { Sound };
        let mut rig = rig(devices.len() as u32, 40 * MS);
        rig.hold = |action| matches!(action, Action::Prove(_) | Action::Verify { .. });
        for (id, _) in (0..).zip(&devices).filter(|(_, behaviour)| **behaviour == Dead) {
            (0..rng.gen_range(2..8)).for_each(|_| rig.scheduler.strike(id, "dead".into()));
        }
        let jobs = [(); 2].map(|()| rig.submit("winning job", Priority::CRITICAL));
        let is_cancelled = rng.gen_ratio(1, 8);
        let [swap_step, reload_step] = [(); 2].map(|()| rng.gen_range(0..40));

        let mut frozen = Vec::new();
        for step in 0..100 {
            if is_cancelled && step == 3 {
                jobs.iter().for_each(|&job| rig.scheduler.cancel(job));
            }
            if step == swap_step && !devices.contains(&Dead) {
                rig.swap(10, devices.len() as u32, 0);
            }
            if step == reload_step {
                rig.scheduler.forget_keys();
            }
            rig.advance(100 * MS);
            let Some(call) = rig.next_call() else { continue };
            let behaviour = if call.ordinal == STANDBY_DEVICE {
                standby
            } else {
                devices[call.ordinal as usize]
            };
            match behaviour {
                Frozen => frozen.push(Action::Prove(call)),
                Failing => rig.fail(call, ErrorClass::INTERNAL),
                Dead => panic!("seed {seed}: a call has gone to a device without an executor"),
                Sound | Lying => {
                    rig.run(vec![Action::Prove(call)]);
                    let verify =
                        rig.held.extract_if(.., |it| matches!(it, Action::Verify { .. })).next();
                    if let Some(Action::Verify { id, task, .. }) = verify {
                        let wrong = Verdict::Rejected(Rejection::WrongProof);
                        rig.scheduler.proof_checked(
                            id,
                            task,
                            if behaviour == Lying { wrong } else { Verdict::Valid },
                        );
                    }
                }
            }
        }
        if standby == Sound && !is_cancelled {
            assert_eq!(rig.logged("complete").len(), 3, "seed {seed}");
        }

        jobs.iter().for_each(|&job| rig.scheduler.release(job));
        rig.held.extend(frozen);
        rig.release_held();
        assert_eq!(rig.logged("complete").len() + rig.logged("fail").len(), 3, "seed {seed}");
        let left = (rig.scheduler.jobs.all().count(), rig.scheduler.budget.witness_bytes());
        assert_eq!(left, (1, 0), "seed {seed}: only the first job is not released");
    }
}
