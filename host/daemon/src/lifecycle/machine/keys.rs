//! Which keys have been proved under the backend that serves, and which gets the next trial.
//!
//! A key is *proved* from a verified proof until something contradicts that: another backend, other
//! files, another budget, or a job that fails under it. A *trial* is a proof of a sample, made to find out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use proofbay_filecoin::{CircuitId, Kind, SectorSize};

use super::{Effect, Machine, Report};
use crate::config::Config;
use crate::lifecycle::key_files::{KeyFile, KeyFiles};

/// A failed key is tried again after pauses that double, from the first of these to the second.
const MIN_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(3600);

/// Counts the events that outdate a proof. A proof says nothing about a key if its job was begun in
/// an epoch before the key's last such event.
pub(crate) type Epoch = u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Trial {
    pub(crate) circuit: CircuitId,
    epoch: Epoch,
}

/// Why a job or a trial has failed under a key.
#[derive(Clone)]
pub(crate) struct KeyFailure {
    pub(crate) cause: String,
    /// False if the key's files cannot be read, which no backend would change.
    pub(crate) may_be_the_backends: bool,
}

/// Whether a key, or all the keys of a kind, can be relied on. The worst comes last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    Proved,
    /// Its files look sound, and nothing has been proved under it.
    Untried(CircuitId),
    /// It waits for its trial, or is in it.
    Pending(CircuitId),
    Unusable(String),
}

#[derive(Default)]
pub(super) struct Keys {
    /// None until the key folder of this config has answered.
    files: Option<KeyFiles>,
    /// Whether the folder has failed to answer the scan that is under way.
    is_silent: bool,
    states: BTreeMap<CircuitId, Key>,
    epoch: Epoch,
    trial: Option<Trial>,
}

#[derive(Default)]
struct Key {
    verdict: Option<Result<(), KeyFailure>>,
    /// Proofs from before this epoch do not count.
    valid_from: Epoch,
    is_in_memory: bool,
    /// Whether its files have changed since it was read. The copy in memory serves on.
    is_stale: bool,
    /// Whether it gets a trial even though it is not preloaded.
    is_wanted: bool,
    /// When it gets another trial after a failure, and the pause that led up to that.
    retry: Option<(Duration, Duration)>,
}

impl Keys {
    pub(super) fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub(super) fn have_been_scanned(&self) -> bool {
        self.files.is_some() || self.is_silent
    }

    pub(super) fn retry_times(&self) -> impl Iterator<Item = Duration> {
        self.states.values().filter_map(|key| Some(key.retry?.0))
    }

    /// Forgets all proofs, and has the `wanted` keys tried. Returns the new backend's first epoch.
    pub(super) fn backend_changed(&mut self, wanted: &BTreeSet<CircuitId>) -> Epoch {
        self.forget(|_, _| true);
        self.want(wanted);
        self.epoch
    }

    pub(super) fn want(&mut self, wanted: &BTreeSet<CircuitId>) {
        wanted.iter().for_each(|&circuit| self.key(circuit).is_wanted = true);
    }

    /// Every failed key gets another chance, and the preloaded keys that have left memory come back.
    pub(super) fn config_changed(&mut self, old: &Config, new: &Config) {
        if !new.has_same_keys(old) {
            self.files = None;
            self.states.values_mut().for_each(|key| key.is_in_memory = false);
        }
        let has_less_memory = new.engine.budget < old.engine.budget;
        self.forget(|_, key| has_less_memory || !key.is_in_memory || !key.is_proved());
    }

    /// Has the preloaded keys that have left memory come back.
    pub(super) fn forget_absent(&mut self) {
        self.forget(|_, key| !key.is_in_memory);
    }

    /// Forgets what is known of the keys that `matches` picks.
    fn forget(&mut self, matches: impl Fn(CircuitId, &Key) -> bool) {
        self.epoch += 1;
        let valid_from = self.epoch;
        for circuit in CircuitId::all() {
            let key = self.key(circuit);
            if matches(circuit, key) {
                let is_stale = key.is_stale && key.is_in_memory;
                *key = Key { verdict: None, valid_from, is_stale, retry: None, ..*key };
                self.trial.take_if(|trial| trial.circuit == circuit);
            }
        }
    }

    fn key(&mut self, circuit: CircuitId) -> &mut Key {
        self.states.entry(circuit).or_default()
    }

    fn has(&self, circuit: CircuitId, holds: impl Fn(&Key) -> bool) -> bool {
        self.states.get(&circuit).is_some_and(holds)
    }

    fn file(&self, circuit: CircuitId) -> Option<&KeyFile> {
        self.files.as_ref()?.get(circuit)
    }

    fn failure(&self, circuit: CircuitId) -> Option<&KeyFailure> {
        self.states.get(&circuit)?.verdict.as_ref()?.as_ref().err()
    }
}

impl Key {
    fn is_proved(&self) -> bool {
        matches!(self.verdict, Some(Ok(())))
    }
}

impl Machine {
    pub(crate) fn epoch(&self) -> Epoch {
        self.keys.epoch
    }

    /// The served keys that would prove faster from a prepared file, and have none.
    pub(crate) fn unprepared_keys(&self) -> impl Iterator<Item = CircuitId> {
        let taken = Kind::ALL.into_iter().filter(|&kind| self.config.takes(kind));
        let served = taken.flat_map(|kind| self.served_circuits(kind));
        served.filter(|&circuit| self.keys.file(circuit).is_some_and(|file| file.lacks_prepared))
    }

    /// The key folder of `config` has been looked at.
    pub(crate) fn keys_scanned(&mut self, config: &Config, files: KeyFiles) {
        if !config.has_same_keys(&self.config) {
            return;
        }
        self.keys.is_silent = false;
        let known = self.keys.files.replace(files);
        for circuit in CircuitId::all() {
            let has_changed = match &known {
                Some(known) => known.get(circuit) != self.keys.file(circuit),
                None => false,
            };
            let key = self.keys.key(circuit);
            key.is_stale |= has_changed && key.is_in_memory;
            if has_changed && !(key.is_in_memory && key.is_proved()) {
                self.keys.forget(|other, _| other == circuit);
            }
            if (has_changed || known.is_none())
                && self.is_preloaded(circuit)
                && let Some(problem) = self.file_problem(circuit)
            {
                self.report(Report::KeyFailed(circuit, problem));
            }
        }
    }

    /// The key folder has not answered in time.
    pub(crate) fn key_folder_hangs(&mut self) {
        self.keys.is_silent = true;
    }

    /// These keys are in memory now, and no others.
    pub(crate) fn keys_in_memory(&mut self, circuits: &BTreeSet<CircuitId>) {
        for circuit in CircuitId::all() {
            let key = self.keys.key(circuit);
            key.is_in_memory = circuits.contains(&circuit);
            if key.is_stale && !key.is_in_memory {
                self.keys.forget(|other, _| other == circuit);
            }
        }
    }

    /// A key's mapped file has changed under it, so that the copy in memory is gone too.
    pub(crate) fn key_damaged(&mut self, circuit: CircuitId) {
        self.keys.key(circuit).is_in_memory = false;
        self.keys.forget(|other, _| other == circuit);
        self.effects.push(Effect::Scan);
    }

    /// The engine has failed to read a key. A trial under way reports that by itself.
    pub(crate) fn key_unreadable(&mut self, circuit: CircuitId, cause: String) {
        let is_tried = self.keys.trial.is_some_and(|trial| trial.circuit == circuit);
        if !is_tried
            && matches!(self.key_standing(circuit), Standing::Proved | Standing::Untried(_))
        {
            let failure = KeyFailure { cause, may_be_the_backends: false };
            self.key_used(circuit, self.keys.epoch, Err(failure));
        }
    }

    /// What a job that was begun in `epoch` has shown about its key.
    pub(crate) fn key_used(
        &mut self,
        circuit: CircuitId,
        epoch: Epoch,
        outcome: Result<(), KeyFailure>,
    ) {
        let now = self.now;
        let key = self.keys.key(circuit);
        if epoch < key.valid_from {
            return;
        }
        key.retry = outcome.as_ref().err().map(|_| {
            let pause = key.retry.map_or(MIN_PAUSE, |(_, pause)| MAX_PAUSE.min(2 * pause));
            (now + pause, pause)
        });
        let has_failed = outcome.is_err();
        key.verdict = Some(outcome);
        key.is_wanted = false;
        self.judge_doubted_build(circuit, epoch, has_failed);
    }

    pub(crate) fn is_trying(&self, trial: Trial) -> bool {
        self.keys.trial == Some(trial) && self.may_try(trial.circuit)
    }

    /// The result of [`Effect::Try`], or none if the trial was called off.
    pub(crate) fn trial_ended(&mut self, trial: Trial, outcome: Option<Result<(), KeyFailure>>) {
        let circuit = trial.circuit;
        if self.keys.trial.take_if(|running| *running == trial).is_some()
            && let Some(outcome) = outcome
        {
            self.report(match &outcome {
                Ok(()) => Report::KeyProved(circuit),
                Err(failure) => Report::KeyFailed(circuit, failure.cause.clone()),
            });
            self.key_used(circuit, trial.epoch, outcome);
        }
    }

    /// The circuits that stand for a kind: those to be preloaded, or else the largest in the folder,
    /// or else those in memory.
    pub(crate) fn served_circuits(&self, kind: Kind) -> Vec<CircuitId> {
        let no_files = KeyFiles::default();
        let mut circuits = self.keys.files.as_ref().unwrap_or(&no_files).served(&self.config, kind);
        if circuits.is_empty() {
            let of_kind = CircuitId::all().filter(|circuit| circuit.kind == kind);
            circuits.extend(of_kind.filter(|&it| self.keys.has(it, |key| key.is_in_memory)));
        }
        circuits
    }

    /// That of the kind's worst key.
    pub(crate) fn standing(&self, kind: Kind) -> Standing {
        let standings = self.served_circuits(kind).into_iter().map(|it| self.key_standing(it));
        standings.max().unwrap_or_else(|| {
            let none = || format!("there is no key for it in {:?}", self.config.params);
            Standing::Unusable(self.folder_problem().unwrap_or_else(none))
        })
    }

    /// Says so if the key folder does not answer.
    pub(crate) fn folder_problem(&self) -> Option<String> {
        let folder = &self.config.params;
        match (self.keys.is_silent, &self.keys.files) {
            (true, _) => {
                Some(format!("the key folder {folder:?} has not answered; check its storage"))
            }
            (false, None) => Some(format!("the key folder {folder:?} is being read")),
            (false, Some(_)) => None,
        }
    }

    /// Refuses what would take hours on a CPU that nobody has asked for.
    pub(crate) fn check_cpu_size(&self, circuit: CircuitId) -> Result<(), String> {
        let is_too_large = circuit.size >= SectorSize::GiB32 && circuit.kind != Kind::WinningPoSt;
        let (cause, remedy) = match is_too_large {
            true if self.is_cpu_by_default() => ("no NVIDIA card was found", "check the driver"),
            true if self.is_cpu_by_setback() => ("the backend has failed", "swap a sound one in"),
            _ => return Ok(()),
        };
        Err(format!(
            "{cause}, and {circuit} takes hours on a CPU; {remedy}, or to go on anyway set backend.path = \"cpu\""
        ))
    }

    /// The keys that a new backend must prove under. Those are the preloaded keys, the proved keys in
    /// memory, and the served keys that are small. A key that is known to fail is left out, since its
    /// failure would say nothing about the backend.
    pub(super) fn keys_to_try(&self) -> BTreeSet<CircuitId> {
        let is_worth_it = |&circuit: &CircuitId| {
            self.is_preloaded(circuit)
                || self
                    .keys
                    .has(circuit, |key| key.is_wanted || key.is_in_memory && key.is_proved())
                || self.served_circuits(circuit.kind).contains(&circuit) && !self.is_large(circuit)
        };
        let taken = CircuitId::all().filter(|circuit| self.config.takes(circuit.kind));
        let sound = taken.filter(|&it| !matches!(self.key_standing(it), Standing::Unusable(_)));
        sound.filter(is_worth_it).collect()
    }

    pub(super) fn proved_keys(&self) -> impl Iterator<Item = CircuitId> {
        CircuitId::all().filter(|&circuit| self.key_standing(circuit) == Standing::Proved)
    }

    pub(super) fn awaits_trial(&self, circuit: CircuitId) -> bool {
        self.key_standing(circuit) == Standing::Pending(circuit)
    }

    /// How the backend has failed under a key, unless the key's files are to blame.
    pub(super) fn backend_fault_under(&self, circuit: CircuitId) -> Option<String> {
        let failure = self.keys.failure(circuit).filter(|failure| failure.may_be_the_backends)?;
        Some(format!("under the {circuit} key, {}", failure.cause))
    }

    /// Whether two daemons should not hold the key at once.
    pub(super) fn is_large(&self, circuit: CircuitId) -> bool {
        self.keys.file(circuit).is_some_and(|file| file.is_large)
    }

    pub(super) fn key_standing(&self, circuit: CircuitId) -> Standing {
        let failure = self.keys.failure(circuit).map(|failure| failure.cause.clone());
        match self.obstacle(circuit).or(failure) {
            Some(problem) => Standing::Unusable(problem),
            None if self.keys.has(circuit, Key::is_proved) => Standing::Proved,
            None if self.is_preloaded(circuit) || self.keys.has(circuit, |key| key.is_wanted) => {
                Standing::Pending(circuit)
            }
            None => Standing::Untried(circuit),
        }
    }

    /// Starts the next trial. There is one at a time, and the most urgent kind goes first.
    pub(super) fn start_trial(&mut self) {
        let is_due = |&circuit: &CircuitId| {
            let has_paused = |key: &Key| key.retry.is_some_and(|(at, _)| self.now >= at);
            let is_served =
                self.is_preloaded(circuit) || self.served_circuits(circuit.kind).contains(&circuit);
            let is_retry = self.keys.has(circuit, has_paused)
                && is_served
                && self.config.takes(circuit.kind)
                && self.obstacle(circuit).is_none();
            (is_retry || self.awaits_trial(circuit)) && self.may_try(circuit)
        };
        let has_reason = |&circuit: &CircuitId| {
            self.is_preloaded(circuit)
                || self.keys.has(circuit, |it| it.is_wanted || it.retry.is_some())
        };
        if self.keys.trial.is_none()
            && let Some(circuit) =
                CircuitId::all().filter(has_reason).filter(is_due).max_by_key(|it| it.kind)
        {
            let trial = Trial { circuit, epoch: self.keys.epoch };
            self.keys.trial = Some(trial);
            self.effects.push(Effect::Try(trial));
        }
    }

    /// False while another daemon needs the memory that the key would take.
    pub(crate) fn may_read(&self, circuit: CircuitId) -> bool {
        !self.is_large(circuit) || self.has_room_for_large_keys()
    }

    fn may_try(&self, circuit: CircuitId) -> bool {
        self.serving.is_some() && self.wants_trials() && self.may_read(circuit)
    }

    /// The config's keys, and any 32 or 64 GiB WinningPoSt key in the folder even if it is not listed:
    /// loading that on demand could miss a block's deadline.
    fn is_preloaded(&self, circuit: CircuitId) -> bool {
        let is_urgent = circuit.kind == Kind::WinningPoSt
            && circuit.size >= SectorSize::GiB32
            && self.keys.file(circuit).is_some();
        self.config.takes(circuit.kind) && (is_urgent || self.config.preload.contains(&circuit))
    }

    /// What is sure to fail a job under the key. A key in memory does not need its files.
    fn obstacle(&self, circuit: CircuitId) -> Option<String> {
        let needs_files = !self.keys.has(circuit, |key| key.is_in_memory);
        let of_files = || self.folder_problem().or_else(|| self.file_problem(circuit));
        needs_files.then(of_files).flatten().or_else(|| self.check_cpu_size(circuit).err())
    }

    fn file_problem(&self, circuit: CircuitId) -> Option<String> {
        self.keys.files.as_ref()?.problem(&self.config, circuit)
    }
}
