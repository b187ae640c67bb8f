//! Which keys have been proved under the backend that serves, and which gets the next trial.
//!
//! A key counts as *proved* once a proof under it has verified. It stays so until something casts doubt on
//! that proof: a new backend, changed files, a smaller budget, or a job that fails under the key. A *trial*
//! tests a key by proving a sample. A circom circuit has a sample only if its config gives one. Without a
//! sample, the trial only loads the key.

use std::collections::BTreeSet;
use std::time::Duration;

use proofbay_filecoin::SectorSize;

use super::key_states::{Epoch, Key, KeyFailure, Trial};
use super::{Effect, Machine, Report};
use crate::config::{Config, KeyName, Kind};
use crate::lifecycle::key_files::KeyFiles;

/// A failed key is tried again after a pause, which doubles each time from `MIN_PAUSE` up to `MAX_PAUSE`.
const MIN_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(3600);

/// Whether a key, or all the keys of a kind, can be relied on. The variants are ordered from best to worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    Proved,
    /// The key's files look sound, but nothing has been proved under the key.
    Untried(KeyName),
    /// The key's trial is due or under way.
    Pending(KeyName),
    Unusable(String),
}

impl Machine {
    pub(crate) fn epoch(&self) -> Epoch {
        self.keys.epoch
    }

    /// The served keys that have no prepared file, and would prove faster with one.
    pub(crate) fn unprepared_keys(&self) -> impl Iterator<Item = KeyName> {
        let taken = Kind::ALL.into_iter().filter(|&kind| self.config.takes(kind));
        let served = taken.flat_map(|kind| self.served_circuits(kind));
        served.filter(|&circuit| self.keys.file(circuit).is_some_and(|file| file.lacks_prepared))
    }

    /// Receives the result of a scan of `config`'s key folder.
    pub(crate) fn keys_scanned(&mut self, config: &Config, files: KeyFiles) {
        if !config.has_same_keys(&self.config) {
            return;
        }
        self.keys.is_silent = false;
        let known = self.keys.files.replace(files);
        for circuit in self.keys.names() {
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

    /// Records that exactly these keys are in memory now.
    pub(crate) fn keys_in_memory(&mut self, circuits: &BTreeSet<KeyName>) {
        for circuit in self.keys.names() {
            let key = self.keys.key(circuit);
            key.is_in_memory = circuits.contains(&circuit);
            if key.is_stale && !key.is_in_memory {
                self.keys.forget(|other, _| other == circuit);
            }
        }
    }

    /// A key's file has changed while it was memory-mapped, so the key in memory is lost too.
    pub(crate) fn key_damaged(&mut self, circuit: KeyName) {
        self.keys.states.entry(circuit).and_modify(|key| key.is_in_memory = false);
        self.keys.forget(|other, _| other == circuit);
        self.effects.push(Effect::Scan);
    }

    /// The engine has failed to read a key. This is ignored during the key's trial, because the trial reports
    /// the failure itself.
    pub(crate) fn key_unreadable(&mut self, circuit: KeyName, cause: String) {
        let is_tried = self.keys.trial.is_some_and(|trial| trial.circuit == circuit);
        if !is_tried
            && matches!(self.key_standing(circuit), Standing::Proved | Standing::Untried(_))
        {
            let failure = KeyFailure { cause, may_be_backend_fault: false };
            self.key_used(circuit, self.keys.epoch, Err(failure));
        }
    }

    /// Records the outcome of a job or trial under a key. The outcome is ignored if `epoch`, in which the job
    /// began, is older than the key's `valid_from`.
    pub(crate) fn key_used(
        &mut self,
        circuit: KeyName,
        epoch: Epoch,
        outcome: Result<(), KeyFailure>,
    ) {
        let now = self.now;
        let key = self.keys.states.get_mut(&circuit);
        let Some(key) = key.filter(|key| epoch >= key.valid_from) else { return };
        key.retry = outcome.as_ref().err().map(|_| {
            let pause = key.retry.map_or(MIN_PAUSE, |(_, pause)| MAX_PAUSE.min(2 * pause));
            (now + pause, pause)
        });
        let has_failed = outcome.is_err();
        key.verdict = Some(outcome);
        key.is_only_loaded = false;
        key.is_wanted = false;
        self.judge_doubted_build(circuit, epoch, has_failed);
    }

    pub(crate) fn is_trying(&self, trial: Trial) -> bool {
        self.keys.trial == Some(trial) && self.may_try(trial.circuit)
    }

    /// Receives the result of [`Effect::Try`]. `outcome` is `None` if the trial was called off.
    pub(crate) fn trial_ended(&mut self, trial: Trial, outcome: Option<Result<(), KeyFailure>>) {
        let circuit = trial.circuit;
        if self.keys.trial.take_if(|running| *running == trial).is_some()
            && let Some(outcome) = outcome
        {
            let has_sample = match circuit {
                KeyName::Filecoin(_) => true,
                KeyName::Circom(name) => self.config.circuits[&name].sample.is_some(),
            };
            let was_proved = self.key_standing(circuit) == Standing::Proved;
            self.report(match &outcome {
                Ok(()) if !has_sample => Report::KeyLoaded(circuit),
                Ok(()) => Report::KeyProved(circuit),
                Err(failure) => Report::KeyFailed(circuit, failure.cause.clone()),
            });
            self.key_used(circuit, trial.epoch, outcome);
            self.keys.key(circuit).is_only_loaded = !has_sample && !was_proved;
        }
    }

    /// The circuits by which a kind is judged: the kind's preloaded circuits, or else its largest circuit
    /// with a key in the folder, or else its circuits whose keys are in memory.
    pub(crate) fn served_circuits(&self, kind: Kind) -> Vec<KeyName> {
        let no_files = KeyFiles::default();
        let mut circuits =
            self.keys.files.as_ref().unwrap_or(&no_files).served_keys(&self.config, kind);
        if circuits.is_empty() {
            let of_kind = self.keys.names().filter(|circuit| circuit.kind() == kind);
            circuits.extend(of_kind.filter(|&it| self.keys.has(it, |key| key.is_in_memory)));
        }
        circuits
    }

    /// The standing of the kind's worst key.
    pub(crate) fn standing(&self, kind: Kind) -> Standing {
        let standings = self.served_circuits(kind).into_iter().map(|it| self.key_standing(it));
        standings.max().unwrap_or_else(|| {
            let none = || format!("there is no key for it in {:?}", self.config.params);
            Standing::Unusable(self.folder_problem().unwrap_or_else(none))
        })
    }

    /// A message if the key folder hangs or has not been scanned yet.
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

    /// Fails for a circuit that would take hours on the CPU, if the CPU backend serves without anyone having
    /// chosen it.
    pub(crate) fn check_cpu_size(&self, circuit: KeyName) -> Result<(), String> {
        let is_too_large = has_large_sectors(circuit) && circuit.kind() != Kind::WinningPoSt;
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
    pub(super) fn keys_to_try(&self) -> BTreeSet<KeyName> {
        let is_worth_it = |&circuit: &KeyName| {
            self.is_preloaded(circuit)
                || self
                    .keys
                    .has(circuit, |key| key.is_wanted || key.is_in_memory && key.is_proved())
                || self.served_circuits(circuit.kind()).contains(&circuit)
                    && !self.is_large(circuit)
        };
        let taken = self.keys.names().filter(|circuit| self.config.takes(circuit.kind()));
        let sound = taken.filter(|&it| !matches!(self.key_standing(it), Standing::Unusable(_)));
        sound.filter(is_worth_it).collect()
    }

    pub(super) fn proved_keys(&self) -> impl Iterator<Item = KeyName> {
        self.keys.names().filter(|&circuit| self.key_standing(circuit) == Standing::Proved)
    }

    pub(super) fn awaits_trial(&self, circuit: KeyName) -> bool {
        self.key_standing(circuit) == Standing::Pending(circuit)
    }

    /// Describes the key's latest failure, if the backend may be to blame for it.
    pub(super) fn backend_fault_under(&self, circuit: KeyName) -> Option<String> {
        let failure = self.keys.failure(circuit).filter(|failure| failure.may_be_backend_fault)?;
        Some(format!("under the {circuit} key, {}", failure.cause))
    }

    /// Whether two daemons should not hold the key at once.
    pub(super) fn is_large(&self, circuit: KeyName) -> bool {
        self.keys.file(circuit).is_some_and(|file| file.is_large)
    }

    pub(crate) fn key_standing(&self, circuit: KeyName) -> Standing {
        let failure = self.keys.failure(circuit).map(|failure| failure.cause.clone());
        match self.obstacle(circuit).or(failure) {
            Some(problem) => Standing::Unusable(problem),
            None if self.keys.has(circuit, |key| key.is_proved() && key.is_only_loaded) => {
                Standing::Untried(circuit)
            }
            None if self.keys.has(circuit, Key::is_proved) => Standing::Proved,
            None if self.is_preloaded(circuit) || self.keys.has(circuit, |key| key.is_wanted) => {
                Standing::Pending(circuit)
            }
            None => Standing::Untried(circuit),
        }
    }

    /// Starts the next trial. There is one at a time, and the most urgent kind goes first.
    pub(super) fn start_trial(&mut self) {
        let is_due = |&circuit: &KeyName| {
            let has_paused = |key: &Key| key.retry.is_some_and(|(at, _)| self.now >= at);
            let is_served = self.is_preloaded(circuit)
                || self.served_circuits(circuit.kind()).contains(&circuit);
            let is_retry = self.keys.has(circuit, has_paused)
                && is_served
                && self.config.takes(circuit.kind())
                && self.obstacle(circuit).is_none();
            (is_retry || self.awaits_trial(circuit)) && self.may_try(circuit)
        };
        let has_reason = |&circuit: &KeyName| {
            self.is_preloaded(circuit)
                || self.keys.has(circuit, |it| it.is_wanted || it.retry.is_some())
        };
        if self.keys.trial.is_none()
            && let Some(circuit) = self
                .keys
                .names()
                .filter(has_reason)
                .filter(is_due)
                .max_by_key(|it| (it.kind().usual_priority(), it.kind()))
        {
            let trial = Trial { circuit, epoch: self.keys.epoch };
            self.keys.trial = Some(trial);
            self.effects.push(Effect::Try(trial));
        }
    }

    /// False while another daemon needs the memory that the key would take.
    pub(crate) fn may_read(&self, circuit: KeyName) -> bool {
        !self.is_large(circuit) || self.has_room_for_large_keys()
    }

    fn may_try(&self, circuit: KeyName) -> bool {
        self.serving.is_some() && self.wants_trials() && self.may_read(circuit)
    }

    /// Whether a key is loaded ahead of its first job. That holds for the keys that the config lists. It also
    /// holds for any 32 or 64 GiB WinningPoSt key in the folder, because loading such a key on demand could
    /// miss a block's deadline.
    fn is_preloaded(&self, circuit: KeyName) -> bool {
        let is_urgent = circuit.kind() == Kind::WinningPoSt
            && has_large_sectors(circuit)
            && self.keys.file(circuit).is_some();
        let is_listed = match circuit {
            KeyName::Filecoin(circuit) => self.config.preload.contains(&circuit),
            KeyName::Circom(name) => self.config.circuits.contains_key(&name),
        };
        self.config.takes(circuit.kind()) && (is_urgent || is_listed)
    }

    /// A problem that would certainly fail a job under the key. Problems with the files do not count while
    /// the key is in memory.
    fn obstacle(&self, circuit: KeyName) -> Option<String> {
        let needs_files = !self.keys.has(circuit, |key| key.is_in_memory);
        let of_files = || self.folder_problem().or_else(|| self.file_problem(circuit));
        needs_files.then(of_files).flatten().or_else(|| self.check_cpu_size(circuit).err())
    }

    fn file_problem(&self, circuit: KeyName) -> Option<String> {
        self.keys.files.as_ref()?.problem(&self.config, circuit)
    }
}

fn has_large_sectors(key: KeyName) -> bool {
    key.filecoin().is_some_and(|circuit| circuit.size >= SectorSize::GiB32)
}
