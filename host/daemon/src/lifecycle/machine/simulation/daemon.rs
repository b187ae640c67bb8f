//! A simulated daemon: a real machine, with a model of the engine and of each effect.

use std::collections::BTreeMap;

use rand::Rng;
use rand::seq::IteratorRandom;

use super::world::{Contents, Flaw, KINDS, Quality, World, circuit, hash, is};
use crate::config::Kind;
use crate::lifecycle::KeyFiles;
use crate::lifecycle::build::Build;
use crate::lifecycle::key_files::KeyFile;
use crate::lifecycle::machine::{
    Effect, Epoch, Installed, KeyFailure, Machine, Report, Setback, StartFailure, Ticket,
};
use crate::lifecycle::record::Record;

pub(super) struct Daemon {
    pub(super) machine: Machine,
    /// The effects that have begun, and end at some later step.
    pub(super) pending: Vec<Effect>,
    /// The backend in the engine, and the epoch by which the machine identifies it.
    pub(super) backend: Option<(Build, Epoch)>,
    pub(super) is_canary: bool,
    /// The keys in memory, as their files were when they were read.
    pub(super) memory: BTreeMap<Kind, Contents>,
    /// The version of each key's file at the last scan.
    pub(super) scanned: BTreeMap<Kind, u64>,
    /// The swaps that operators have asked for. The flag says whether the swap must survive a restart as soon
    /// as it is confirmed, without waiting for its canary.
    pub(super) swaps: BTreeMap<Ticket, (Build, bool)>,
    /// The id of the daemon that this one replaces, and the kinds which that daemon had proved, each with the
    /// version of its key's file.
    pub(super) predecessor: Option<(usize, Vec<(Kind, u64)>)>,
    /// The hash of a build that this daemon forgave before it had reported the build's rollback.
    forgiven: Option<String>,
    /// A write of the record that an injected [`Flaw`] has postponed.
    late_write: Option<Record>,
}

impl Daemon {
    pub(super) fn new(machine: Machine, predecessor: Option<(usize, Vec<(Kind, u64)>)>) -> Self {
        Self {
            machine,
            pending: Vec::new(),
            backend: None,
            is_canary: false,
            memory: BTreeMap::new(),
            scanned: BTreeMap::new(),
            swaps: BTreeMap::new(),
            predecessor,
            forgiven: None,
            late_write: None,
        }
    }
}

impl World {
    /// Reports an event to a daemon's machine, and begins the effects that the machine decides on. Does
    /// nothing if the daemon has gone.
    pub(super) fn tell<T>(&mut self, id: usize, tell: impl FnOnce(&mut Machine) -> T) -> Option<T> {
        let machine = &mut self.daemons.get_mut(&id)?.machine;
        machine.set_time(self.now);
        let output = tell(machine);
        for effect in machine.decide() {
            self.begin(id, effect);
        }
        self.note_rollback_begun(id);
        Some(output)
    }

    pub(super) fn tell_owner<T>(&mut self, tell: impl FnOnce(&mut Machine) -> T) {
        self.owner.and_then(|owner| self.tell(owner, tell));
    }

    /// Completes one pending effect, chosen at random. Returns false if no effect is under way.
    pub(super) fn end_an_effect(&mut self) -> bool {
        let pending =
            self.daemons.iter().flat_map(|(&id, it)| (0..it.pending.len()).map(move |k| (id, k)));
        let Some((id, index)) = pending.choose(&mut self.rng) else { return false };
        let effect = self.daemon(id).pending.remove(index);
        self.end(id, effect);
        true
    }

    pub(super) fn daemon(&mut self, id: usize) -> &mut Daemon {
        self.daemons.get_mut(&id).expect("the daemon runs")
    }

    pub(super) fn scan(&mut self, id: usize) {
        let file = |(&kind, &(contents, version)): (&Kind, _)| {
            let problem = (contents == Contents::CutShort).then(|| "it is cut short".into());
            let version = [Some((version, 0, 0, 0)), None, None];
            let is_large = kind == Kind::WindowPoSt;
            (circuit(kind), KeyFile { version, problem, is_large, lacks_prepared: false })
        };
        let files = KeyFiles(self.keys.iter().map(file).collect());
        let versions = self.keys.iter().map(|(&kind, key)| (kind, key.1)).collect();
        let Some(daemon) = self.daemons.get_mut(&id) else { return };
        daemon.scanned = versions;
        let config = daemon.machine.config().clone();
        if daemon.backend.is_some() {
            self.show_memory(id);
            self.tell(id, |machine| machine.keys_scanned(&config, files));
        }
    }

    pub(super) fn show_memory(&mut self, id: usize) {
        let circuits = self.daemon(id).memory.keys().map(|&kind| circuit(kind)).collect();
        self.tell(id, |machine| machine.keys_in_memory(&circuits));
    }

    /// The outcome that a proof of `kind` would have now in daemon `id`.
    pub(super) fn outcome(&self, id: usize, kind: Kind) -> Result<(), KeyFailure> {
        let daemon = &self.daemons[&id];
        let (backend, _) = daemon.backend.as_ref().expect("a backend has started");
        // The engine keeps a key under which a proof has verified, and reads any other key from its file
        // again.
        let contents = daemon.memory.get(&kind).copied().filter(|&it| it == Contents::Sound);
        let failure =
            |may_be_backend_fault| Err(KeyFailure { cause: "no".into(), may_be_backend_fault });
        match contents.unwrap_or(self.keys[&kind].0) {
            Contents::CutShort => failure(false),
            Contents::Sound if !is(backend, Quality::Wrong) => Ok(()),
            _ => failure(true),
        }
    }

    pub(super) fn prove(&mut self, id: usize, kind: Kind) -> Result<(), KeyFailure> {
        let outcome = self.outcome(id, kind);
        let file = self.keys[&kind].0;
        let memory = &mut self.daemon(id).memory;
        if memory.get(&kind) != Some(&Contents::Sound) {
            memory.remove(&kind);
            memory.extend((file != Contents::CutShort).then_some((kind, file)));
        }
        self.show_memory(id);
        outcome
    }

    fn begin(&mut self, id: usize, effect: Effect) {
        let flaw = self.flaw;
        let is_owner = self.owner == Some(id);
        let Some(daemon) = self.daemons.get_mut(&id) else { return };
        match effect {
            Effect::Save(record)
                if flaw == Some(Flaw::AnswersBeforeSaving)
                    || flaw == Some(Flaw::SavesAfterActing)
                        && daemon.machine.is_changing_backend() =>
            {
                daemon.late_write = Some(record);
                self.tell(id, |machine| machine.saved(true));
            }
            Effect::EndCanary => daemon.is_canary = false,
            Effect::Configure { .. } => {}
            Effect::Answer(ticket, answer) => self.answered(id, ticket, answer.is_ok()),
            Effect::Report(Report::CanaryPassed) if flaw == Some(Flaw::WritesAfterHandingOver) => {
                let record = daemon.machine.record().clone();
                daemon.pending.push(Effect::Save(record));
            }
            Effect::Report(Report::Setback(Setback::Rollback(cause))) if is_owner => {
                let forgiven = daemon.forgiven.take();
                if daemon.machine.has_successor() {
                    self.count("a rollback amid a take-over");
                }
                if !forgiven.is_some_and(|sha256| cause.contains(&sha256)) {
                    self.rolled_back(&cause);
                }
            }
            Effect::Report(Report::Forgiven(build)) => {
                if !self.rejected.remove(&hash(&build)) {
                    daemon.forgiven = Some(hash(&build));
                }
                self.count("a build is forgiven for a key's fault");
            }
            Effect::Report(_) => {}
            Effect::Open => self.opened(id),
            Effect::GiveUp(_) if daemon.predecessor.is_some() => self.count("a refused take-over"),
            Effect::GiveUp(cause) => self.fail(format_args!("a daemon cannot start: {cause}")),
            effect => {
                daemon.pending.push(effect);
                // The owner has stopped accepting connections.
                if is_owner && !daemon.machine.owns_state() && daemon.machine.is_stopping() {
                    self.owner = None;
                }
            }
        }
    }

    fn end(&mut self, id: usize, effect: Effect) {
        match effect {
            Effect::Save(record) => {
                self.write(id, record);
                self.tell(id, |machine| machine.saved(true));
            }
            Effect::Install(install) => self.install(id, install.build, install.canary),
            Effect::Try(trial) => {
                let is_successor = self.daemon(id).predecessor.is_some() && self.owner != Some(id);
                let is_trusted = self.has(Flaw::TrustsKeysUnproved)
                    || self.has(Flaw::TakesOverUntried) && is_successor;
                let is_wanted = self.daemon(id).machine.is_trying(trial);
                let outcome = is_wanted.then(|| self.prove(id, trial.circuit.kind()));
                let outcome = outcome.map(|outcome| if is_trusted { Ok(()) } else { outcome });
                self.tell(id, |machine| machine.trial_ended(trial, outcome));
            }
            Effect::Scan => {
                if let Some(record) = self.daemon(id).late_write.take()
                    && self.owner == Some(id)
                {
                    self.write(id, record);
                }
                self.scan(id);
            }
            Effect::AskForRoom => {
                if let Some(predecessor) = self.predecessor_of(id) {
                    self.daemon(predecessor).memory.remove(&Kind::WindowPoSt);
                    self.tell(predecessor, Machine::lend_memory);
                    self.show_memory(predecessor);
                }
                self.tell(id, Machine::room_given);
            }
            Effect::TakeOver => self.take_over(id),
            Effect::Close => drop(self.tell(id, Machine::connections_closed)),
            Effect::Release => self.released(id),
            _ => unreachable!("the other effects end as they begin"),
        }
    }

    fn write(&mut self, id: usize, record: Record) {
        // A released daemon may still write: an abort does not wait for a write in progress, but the folder
        // stays locked until that write has ended.
        if self.owner != Some(id) && !self.daemon(id).machine.is_released() {
            self.fail(format_args!("daemon {id} writes the state of another daemon"));
        }
        if self.owner == Some(id) && !self.has(Flaw::KeepsNoState) {
            self.disk = serde_json::from_value(serde_json::to_value(record).unwrap()).unwrap();
        }
    }

    fn install(&mut self, id: usize, build: Build, canary: usize) {
        if is(&build, Quality::Dead) {
            let failure = StartFailure { cause: "it is dead".into(), lacks_memory: false };
            self.tell(id, |machine| machine.installed(Err(failure)));
            return;
        }
        let daemon = self.daemon(id);
        daemon.backend = Some((build, 0));
        daemon.is_canary = canary > 0;
        let installed = Installed { options: Vec::new(), unserved: Vec::new() };
        let epoch = self.tell(id, |machine| machine.installed(Ok(installed)));
        self.daemon(id).backend.iter_mut().for_each(|backend| backend.1 = epoch.unwrap_or(0));
    }

    /// The engine's verdict on a canary.
    pub(super) fn judge_canary(&mut self, id: usize) {
        let is_unlucky = self.rng.gen_bool(0.7);
        let daemon = self.daemon(id);
        if let Some((build, epoch)) = daemon.backend.clone().filter(|_| daemon.is_canary) {
            let fails = is(&build, Quality::Wrong) || is(&build, Quality::Flaky) && is_unlucky;
            let verdict = if fails { Err("it has failed".into()) } else { Ok(()) };
            self.tell(id, |machine| machine.canary_judged(epoch, verdict));
        }
    }

    /// The id of the predecessor of daemon `id`, or `None` once the predecessor has been released or has
    /// gone.
    fn predecessor_of(&self, id: usize) -> Option<usize> {
        let (predecessor, _) = self.daemons[&id].predecessor.as_ref()?;
        self.daemons.get(predecessor).filter(|it| !it.machine.is_released()).map(|_| *predecessor)
    }

    fn take_over(&mut self, id: usize) {
        if self.daemon(id).machine.is_released() {
            return;
        }
        let predecessor = self.predecessor_of(id);
        let record = match predecessor {
            None => self.disk.clone(),
            Some(predecessor) => match self.tell(predecessor, |it| it.hand_over(true)).flatten() {
                Some(_) if self.has(Flaw::KeepsNoState) => Record::default(),
                Some(record) => record,
                None => return self.daemon(id).pending.push(Effect::TakeOver),
            },
        };
        self.count("a take-over");
        self.owner = Some(id);
        let wanted = Ok(self.library.clone());
        self.check_take_over(id);
        self.tell(id, |machine| machine.took_over(record, wanted));
        if predecessor.is_none() {
            self.tell(id, Machine::predecessor_gone);
        }
    }

    fn released(&mut self, id: usize) {
        self.daemon(id).memory.clear();
        self.daemon(id).pending.clear();
        self.daemon(id).backend = None;
        self.tell_neighbours(id);
    }

    /// Tells the predecessor and the successor of daemon `id` that their connection to it has closed.
    pub(super) fn tell_neighbours(&mut self, id: usize) {
        if let Some(predecessor) = self
            .predecessor_of(id)
            .filter(|&it| self.owner == Some(it) || self.daemons[&it].machine.owns_state())
        {
            self.tell(predecessor, Machine::successor_left);
        }
        self.daemon(id).predecessor = None;
        let follows = |daemon: &Daemon| daemon.predecessor.as_ref().is_some_and(|it| it.0 == id);
        if let Some(owner) = self.owner.filter(|owner| follows(&self.daemons[owner])) {
            self.tell(owner, Machine::predecessor_gone);
        }
    }

    /// The kinds whose keys a daemon has proved, each with the version of its key's file.
    pub(super) fn proved_kinds(&self, id: usize) -> Vec<(Kind, u64)> {
        let keys = self.daemons[&id].machine.abilities().keys;
        let proved = KINDS.into_iter().filter(|&kind| keys.contains(&circuit(kind)));
        proved.map(|kind| (kind, self.keys[&kind].1)).collect()
    }

    pub(super) fn serving_hash(&self, id: usize) -> Option<String> {
        self.daemons[&id].backend.as_ref().map(|(build, _)| hash(build))
    }
}
