//! What operators, clients and accidents do.

use std::sync::Arc;

use rand::Rng;
use rand::seq::SliceRandom;

use super::daemon::Daemon;
use super::world::{Call, Contents, Flaw, KINDS, Quality, World, build, circuit, hash};
use crate::config::{Config, Flags, Kind};
use crate::lifecycle::machine::{Admission, Effect, Machine, Predecessor, Request, Start};
use crate::lifecycle::record::Record;

impl World {
    pub(super) fn act_from_outside(&mut self) {
        let daemon = self.any_daemon();
        let kind = *KINDS.choose(&mut self.rng).unwrap();
        match self.rng.gen_range(0..24) {
            _ if self.owner.is_none() && self.may_start() => self.start_daemon(false),
            0..3 => self.swap(),
            3 => self.ask(Request::RollBack),
            4 => self.replace_library(),
            5 => {
                self.threads += self.rng.gen_range(0..2);
                self.confirmed = None;
                self.ask(Request::Reload(Ok((self.config(), Ok(self.library.clone())))));
            }
            6..8 => {
                let is_draining = self.rng.r#gen();
                self.tell_owner(|machine| machine.set_draining(is_draining));
            }
            8..12 => self.start_daemon(true),
            12 => self.tell_owner(|machine| (!machine.is_stopping()).then(|| machine.stop())),
            13..15 => daemon.into_iter().for_each(|id| self.kill(id)),
            15..19 => daemon.into_iter().for_each(|id| self.judge_canary(id)),
            19 => daemon.into_iter().for_each(|id| {
                self.daemon(id).memory.remove(&kind);
                self.show_memory(id);
            }),
            20 => {
                let damage =
                    *[Contents::DamagedWithin, Contents::CutShort].choose(&mut self.rng).unwrap();
                self.keys.insert(kind, (damage, self.keys[&kind].1 + 1));
            }
            _ => self.keys.values_mut().filter(|key| key.0 != Contents::Sound).for_each(|key| {
                *key = (Contents::Sound, key.1 + 1);
            }),
        }
    }

    /// Whether the address is free. A daemon holds the address until it has handed over or been released.
    pub(super) fn may_start(&self) -> bool {
        let is_done = |daemon: &Daemon| {
            daemon.machine.is_stopping()
                && !daemon.machine.owns_state()
                && !daemon.pending.iter().any(|effect| matches!(effect, Effect::Release))
        };
        self.daemons.values().all(is_done)
    }

    pub(super) fn start_daemon(&mut self, takes_over: bool) {
        let (predecessor, record) = match self.owner.filter(|_| takes_over) {
            None if takes_over => return,
            None => (None, self.disk.clone()),
            Some(owner) => {
                let machine = &self.daemons[&owner].machine;
                if machine.has_successor() || !machine.owns_state() || machine.change.is_some() {
                    return;
                }
                let (abilities, record) =
                    self.tell(owner, Machine::successor_came).flatten().unwrap();
                (Some((owner, abilities)), record)
            }
        };
        let record = if self.has(Flaw::KeepsNoState) { Record::default() } else { record };
        if record.is_rejected(&self.library) {
            self.count("a start avoids a rejected build");
        }
        let known = predecessor.as_ref().map(|&(owner, _)| (owner, self.proved_kinds(owner)));
        let machine = Machine::new(Start {
            config: self.config(),
            record,
            wanted: Ok(self.library.clone()),
            has_state_folder: true,
            is_activated: self.is_activated && !takes_over,
            predecessor: predecessor.map(|(_, abilities)| Predecessor::new(abilities, true)),
        });
        self.last_id += 1;
        self.daemons.insert(self.last_id, Daemon::new(machine, known));
        self.owner.get_or_insert(self.last_id);
        self.tell(self.last_id, |_| ());
        if self.daemons.len() >= 3 {
            self.count("three daemons at once");
        }
    }

    pub(super) fn call(&mut self) {
        let kind = *KINDS.choose(&mut self.rng).unwrap();
        if let Some(daemon) = self.owner {
            self.tell(daemon, |machine| machine.call_opened(kind));
            self.calls.push(Call { kind, daemon, taken_in: None });
        }
    }

    /// Takes one call a step further, as the task of its job would.
    pub(super) fn advance_a_call(&mut self) {
        if self.calls.is_empty() {
            return;
        }
        let mut call = self.calls.remove(self.rng.gen_range(0..self.calls.len()));
        let Call { kind, daemon: id, taken_in } = call;
        let machine = &self.daemons[&id].machine;
        let admission = match machine.admission(kind) {
            Admission::Hold(_) if self.has(Flaw::RefusesWhileDrained) => Admission::Stopped,
            admission => admission,
        };
        match (taken_in, admission) {
            (Some(_), _) if machine.must_leave(kind, true) => {
                self.tell(id, |machine| machine.job_left(kind));
                call.taken_in = None;
            }
            (Some(epoch), _) => {
                let outcome = self.prove(id, kind);
                self.tell(id, |machine| machine.key_used(circuit(kind), epoch, outcome));
                self.tell(id, |machine| machine.job_left(kind));
                return self.answer(id, kind);
            }
            (None, Admission::Take) => {
                call.taken_in =
                    self.tell(id, |machine| (machine.job_taken(kind), machine.epoch()).1);
            }
            (None, Admission::PassOn) if let Some(next) = self.owner.filter(|&next| next != id) => {
                self.count("a call is passed on");
                self.tell(next, |machine| machine.call_opened(kind));
                self.answer(id, kind);
                call.daemon = next;
            }
            (None, Admission::PassOn | Admission::Hold(_)) => {}
            (None, Admission::Stopped | Admission::NotServed) => {
                self.check_refusal(id);
                return self.answer(id, kind);
            }
        }
        self.calls.push(call);
    }

    fn answer(&mut self, id: usize, kind: Kind) {
        self.tell(id, |machine| machine.call_answered(kind));
    }

    fn config(&self) -> Arc<Config> {
        let text = format!(
            "srs.preload = ['wpost-2k', 'winning-2k']\ngpus.gpu_threads = {}",
            self.threads
        );
        Config::parse(&text, &Flags::default(), 1 << 34).unwrap().into()
    }

    fn replace_library(&mut self) {
        let qualities = [
            Quality::Good,
            Quality::Good,
            Quality::Flaky,
            Quality::Flaky,
            Quality::Wrong,
            Quality::Dead,
        ];
        self.library = build(*qualities.choose(&mut self.rng).unwrap(), self.rng.r#gen());
        // A start reads the library's file as it is then, so an earlier swap is no longer expected to last.
        self.confirmed = None;
    }

    fn swap(&mut self) {
        let is_idle = |machine: &Machine| machine.change.is_none() && machine.requests.is_empty();
        let Some(owner) = self.owner.filter(|owner| is_idle(&self.daemons[owner].machine)) else {
            return;
        };
        if self.rng.gen_bool(0.8) {
            self.replace_library();
        }
        let build = self.library.clone();
        let canary = *[None, None, Some(0), Some(5)].choose(&mut self.rng).unwrap();
        let ticket = self.rng.r#gen();
        self.rejected.remove(&hash(&build));
        self.untried.remove(&hash(&build));
        self.daemon(owner).swaps.insert(ticket, (build.clone(), canary != Some(5)));
        let request = Request::Swap { build, canary, replaces_sound: true };
        self.tell(owner, |machine| machine.request(ticket, request));
    }

    fn ask(&mut self, request: Request) {
        let ticket = self.rng.r#gen();
        self.tell_owner(|machine| machine.request(ticket, request));
    }

    /// Kills a daemon. Its calls are lost with its connections.
    fn kill(&mut self, id: usize) {
        self.note_kill(id);
        self.owner.take_if(|owner| *owner == id);
        self.tell_neighbours(id);
        self.daemons.remove(&id);
        self.calls.retain(|call| call.daemon != id);
    }
}
