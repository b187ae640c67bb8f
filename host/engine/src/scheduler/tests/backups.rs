//! Urgent jobs amid devices that freeze, die and lie.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::{Rejection, STANDBY_DEVICE};

const MS: Duration = Duration::from_millis(1);

/// A rig with backups on, in which a call usually takes `usual`. All further calls are held.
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
    for (time, calls) in [(799, 2), (1, 3), (799, 3), (1, 4), (3000, 4)] {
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
        rig.scheduler.configure(EngineSettings { backups, ..rig.scheduler.settings });
        rig.submit(name, priority);
        rig.advance(Duration::from_secs(60));
        assert_eq!(rig.logged("prove"), ["1 on 0"; 2], "{name}");
    }
}

#[test]
fn quick_failures_do_not_outrun_the_backup() {
    for class in [ErrorClass::INTERNAL, ErrorClass::UNSUPPORTED] {
        let mut rig = Rig::new(1, |settings| settings.backups = true);
        rig.hold = |action| matches!(action, Action::Prove(call) if call.ordinal == 0);
        rig.submit("winning first", Priority::CRITICAL);
        while let Some(call) = rig.next_call() {
            rig.fail(call, class);
        }
        assert_eq!(rig.logged("won"), ["winning first"]);
    }
}

#[test]
fn without_memory_for_a_backup_the_job_itself_goes_to_the_standby() {
    let mut rig = rig(1, MS);
    // Keys and witnesses get seven eighths, which here is the key and one witness.
    rig.scheduler.budget.total = (KEY_BYTES + 1) * 8 / 7;
    rig.submit("winning tight", Priority::CRITICAL);
    let call = rig.next_call().unwrap();
    rig.fail(call, ErrorClass::INTERNAL);
    rig.release_held();
    assert_eq!(rig.logged("prove")[1..], ["1 on 0", "1 on standby"]);
    assert!(rig.logged("backup").is_empty() && rig.logged("complete").len() == 2);
}

#[test]
fn executors_are_replaced_only_when_no_call_of_the_job_shows_a_sign_of_life() {
    let mut rig = rig(1, MS);
    let has_executors =
        |rig: &Rig| [0, STANDBY].map(|id| rig.scheduler.device(id).unwrap().executor.is_some());
    rig.submit("winning slow", Priority::CRITICAL);
    rig.advance(500 * MS);
    let [_, on_standby] = [(); 2].map(|()| rig.next_call().unwrap());
    for _ in 0..5 {
        rig.advance(4999 * MS);
        rig.scheduler.call_advanced(on_standby.call);
    }
    assert_eq!(has_executors(&rig), [true; 2]);
    assert_eq!(rig.scheduler.next_timeout(), Some(rig.scheduler.now + 5000 * MS));
    rig.advance(5000 * MS);
    assert_eq!(has_executors(&rig), [false; 2]);
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Behaviour {
    Sound,
    /// Sound after this many failures.
    Flaky(u32),
    /// The first executor hangs, and its replacement is sound.
    FrozenOnce,
    /// The device is retired, but would be sound if it were tried again.
    Repaired,
    Frozen,
    Failing(ErrorClass),
    Lying,
    /// No executor can start on the device.
    Dead,
}

impl Behaviour {
    fn random(rng: &mut impl Rng) -> Self {
        match rng.gen_range(0..16) {
            0 => Self::Sound,
            1 => Self::Flaky(rng.gen_range(1..4)),
            2 => Self::FrozenOnce,
            3 => Self::Repaired,
            4..7 => Self::Frozen,
            7..9 => Self::Failing(ErrorClass::INTERNAL),
            9..11 => Self::Failing(ErrorClass::UNSUPPORTED),
            11 => Self::Failing(ErrorClass::OUT_OF_MEMORY),
            12..14 => Self::Lying,
            _ => Self::Dead,
        }
    }

    fn could_prove(self) -> bool {
        matches!(self, Self::Sound | Self::Flaky(_) | Self::FrozenOnce | Self::Repaired)
    }
}

/// A device or the standby, with its supervisor.
struct Actor {
    id: DeviceId,
    ordinal: u32,
    behaviour: Behaviour,
    hung_calls: Vec<Dispatch<Names>>,
}

impl Actor {
    fn take_call(&mut self, rig: &mut Rig, call: Dispatch<Names>) {
        match self.behaviour {
            Behaviour::Frozen | Behaviour::FrozenOnce => self.hung_calls.push(call),
            Behaviour::Failing(class) => rig.fail(call, class),
            Behaviour::Flaky(failures @ 1..) => {
                self.behaviour = Behaviour::Flaky(failures - 1);
                rig.fail(call, ErrorClass::INTERNAL);
            }
            Behaviour::Dead => panic!("a call has gone to a device without an executor"),
            behaviour => {
                rig.run(vec![Action::Prove(call)]);
                let verify =
                    rig.held.extract_if(.., |it| matches!(it, Action::Verify { .. })).next();
                if let Some(Action::Verify { id, task, .. }) = verify {
                    let verdict = match behaviour {
                        Behaviour::Lying => Verdict::Rejected(Rejection::WrongProof),
                        _ => Verdict::Valid,
                    };
                    rig.scheduler.proof_checked(id, task, verdict);
                }
            }
        }
    }

    /// Ends the calls of an executor that has been shut down.
    fn end_calls(&mut self, rig: &mut Rig) {
        for call in self.hung_calls.drain(..) {
            rig.scheduler.call_ended(call.call, call.tasks, Err(Fault::ShutDown), None);
        }
        if self.behaviour == Behaviour::FrozenOnce {
            self.behaviour = Behaviour::Sound;
        }
    }

    fn supervise(&mut self, rig: &mut Rig) {
        let device = rig.scheduler.device(self.id).unwrap();
        if device.executor.is_some() || device.is_retired() {
            return;
        }
        self.end_calls(rig);
        match self.behaviour {
            Behaviour::Dead => rig.scheduler.strike(self.id, "dead".into()),
            _ => assert!(rig.scheduler.executor_started(self.id, ())),
        }
    }
}

/// Each device and the standby behave at random, while a swap and a reload happen.
#[test]
fn a_job_is_proved_within_the_chains_time_whenever_any_executor_could_prove_it() {
    let mut provable_seeds = 0;
    for seed in 0..3000 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let devices = rng.gen_range(1..6);
        let is_key_verified = rng.r#gen();
        let mut rig = match is_key_verified {
            true => rig(devices, 40 * MS),
            false => Rig::new(devices, |settings| settings.backups = true),
        };
        rig.hold = |action| matches!(action, Action::Prove(_) | Action::Verify { .. });
        let places = (0..devices).map(|ordinal| (ordinal.into(), ordinal));
        let mut actors =
            Vec::from_iter(places.chain([(STANDBY, STANDBY_DEVICE)]).map(|(id, ordinal)| Actor {
                id,
                ordinal,
                behaviour: Behaviour::random(&mut rng),
                hung_calls: Vec::new(),
            }));
        let behaviours = Vec::from_iter(actors.iter().map(|actor| actor.behaviour));
        let context = format!("seed {seed}, {behaviours:?}");
        for actor in &actors {
            let strikes = match actor.behaviour {
                Behaviour::Dead => rng.gen_range(2..8),
                Behaviour::Repaired => 6,
                _ => 0,
            };
            (0..strikes).for_each(|_| rig.scheduler.strike(actor.id, "dead".into()));
        }
        let jobs = [(); 2].map(|()| rig.submit("winning job", Priority::CRITICAL));
        let is_cancelled = rng.gen_ratio(1, 8);
        let [swap_step, reload_step] = [(); 2].map(|()| rng.gen_range(0..80));

        for step in 0..300 {
            if is_cancelled && step == 3 {
                jobs.iter().for_each(|&job| rig.scheduler.cancel(job));
            }
            while let Some(call) = rig.next_call() {
                let actor = actors.iter_mut().find(|actor| actor.ordinal == call.ordinal);
                actor.unwrap().take_call(&mut rig, call);
            }
            if step == swap_step && !behaviours.contains(&Behaviour::Dead) {
                for actor in actors.iter_mut().take(devices as usize) {
                    actor.id += 10;
                    actor.end_calls(&mut rig);
                }
                rig.swap(10, devices, 0);
            }
            if step == reload_step {
                rig.scheduler.forget_keys();
            }
            actors.iter_mut().for_each(|actor| actor.supervise(&mut rig));
            rig.advance(100 * MS);
        }
        let earlier = usize::from(is_key_verified);
        let could_be_proved = behaviours.iter().any(|behaviour| behaviour.could_prove());
        let would_wait = |behaviour: &Behaviour| {
            matches!(*behaviour, Behaviour::Frozen | Behaviour::Failing(ErrorClass::OUT_OF_MEMORY))
        };
        if !is_cancelled {
            let proved = rig.logged("complete").len() - earlier;
            assert_eq!(proved, if could_be_proved { 2 } else { 0 }, "{context}");
            if !could_be_proved && !behaviours.iter().any(would_wait) {
                assert_eq!(rig.logged("fail").len(), 2, "{context}");
            }
            provable_seeds += usize::from(could_be_proved);
        }

        // Whatever has happened, each job ends once and leaves nothing.
        jobs.iter().for_each(|&job| rig.scheduler.release(job));
        actors.iter_mut().for_each(|actor| actor.end_calls(&mut rig));
        rig.release_held();
        let ended = rig.logged("complete").len() + rig.logged("fail").len();
        assert_eq!(ended, earlier + 2, "{context}");
        let left = (rig.scheduler.jobs.all().count(), rig.scheduler.budget.witness_bytes());
        assert_eq!(left, (earlier, 0), "{context}");
    }
    assert!((1000..2000).contains(&provable_seeds), "{provable_seeds}");
}
