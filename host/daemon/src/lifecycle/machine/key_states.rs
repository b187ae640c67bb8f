//! What the machine knows of each key: its files, and what its latest proof has shown.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::config::{Config, KeyName};
use crate::lifecycle::key_files::{KeyFile, KeyFiles};

/// A counter that rises at each event that makes earlier proofs irrelevant, such as a new backend or a
/// changed key file. A job's outcome counts for a key only if the job began after the key's last such event.
pub(crate) type Epoch = u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Trial {
    pub(crate) circuit: KeyName,
    pub(super) epoch: Epoch,
}

/// Why a job or a trial has failed under a key.
#[derive(Clone)]
pub(crate) struct KeyFailure {
    pub(crate) cause: String,
    /// False if the key's files cannot be read, which no backend would change.
    pub(crate) may_be_backend_fault: bool,
}

pub(super) struct Keys {
    /// The latest scan. `None` until the current config's key folder has been scanned.
    pub(super) files: Option<KeyFiles>,
    /// Whether the scan that is under way has timed out, so that the folder's storage seems to hang.
    pub(super) is_silent: bool,
    /// The state of each key that the config knows.
    pub(super) states: BTreeMap<KeyName, Key>,
    pub(super) epoch: Epoch,
    pub(super) trial: Option<Trial>,
}

#[derive(Default)]
pub(super) struct Key {
    pub(super) verdict: Option<Result<(), KeyFailure>>,
    /// Whether `verdict` comes from a trial without a sample, which loaded the key but proved nothing.
    pub(super) is_only_loaded: bool,
    /// Proofs from before this epoch do not count.
    pub(super) valid_from: Epoch,
    pub(super) is_in_memory: bool,
    /// Whether the key's files have changed since the key was read. The copy in memory keeps serving.
    pub(super) is_stale: bool,
    /// Whether the key gets a trial even though it is not preloaded.
    pub(super) is_wanted: bool,
    /// After a failure: the time of the key's next trial, and the length of the pause before that trial.
    pub(super) retry: Option<(Duration, Duration)>,
}

impl Keys {
    pub(super) fn new(config: &Config) -> Self {
        let states = config.key_names().map(|name| (name, Key::default())).collect();
        Self { files: None, is_silent: false, states, epoch: 0, trial: None }
    }

    pub(super) fn knows(&self, circuit: KeyName) -> bool {
        self.states.contains_key(&circuit)
    }

    pub(super) fn names(&self) -> std::vec::IntoIter<KeyName> {
        Vec::from_iter(self.states.keys().copied()).into_iter()
    }

    pub(super) fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub(super) fn have_been_scanned(&self) -> bool {
        self.files.is_some() || self.is_silent
    }

    pub(super) fn retry_times(&self) -> impl Iterator<Item = Duration> {
        self.states.values().filter_map(|key| Some(key.retry?.0))
    }

    /// Forgets all verdicts, and schedules trials for the `wanted` keys. Returns the new backend's first
    /// epoch.
    pub(super) fn backend_changed(&mut self, wanted: &BTreeSet<KeyName>) -> Epoch {
        self.forget(|_, _| true);
        self.want(wanted);
        self.epoch
    }

    pub(super) fn want(&mut self, wanted: &BTreeSet<KeyName>) {
        wanted.iter().for_each(|&circuit| self.key(circuit).is_wanted = true);
    }

    /// Every failed key gets another chance, and the preloaded keys that have left memory come back.
    pub(super) fn config_changed(&mut self, old: &Config, new: &Config) {
        self.files.take_if(|_| !new.has_same_keys(old));
        self.states.extend(
            new.key_names()
                .map(|name| (name, Key::default()))
                .filter(|(name, _)| old.key_names().all(|it| it != *name)),
        );
        for (name, key) in &mut self.states {
            key.is_in_memory &= match name {
                KeyName::Filecoin(_) => new.has_same_keys(old),
                KeyName::Circom(name) => match new.circuits.get(name) {
                    same if same == old.circuits.get(name) => true,
                    // Under an unchanged backend, the reload has already loaded and tried the new files.
                    Some(changed) if new.backend == old.backend => {
                        key.is_only_loaded = changed.sample.is_none();
                        true
                    }
                    _ => false,
                },
            };
        }
        let has_less_memory = new.engine.budget < old.engine.budget;
        self.forget(|_, key| has_less_memory || !key.is_in_memory || !key.is_proved());
        self.states.retain(|name, _| new.key_names().any(|it| it == *name));
    }

    /// Forgets the verdicts of the keys that have left memory. The preloaded keys among them then get a new
    /// trial, which loads them again.
    pub(super) fn forget_absent(&mut self) {
        self.forget(|_, key| !key.is_in_memory);
    }

    /// Begins a new epoch. For each key that `matches` selects, forgets the verdict and calls off any trial.
    pub(super) fn forget(&mut self, matches: impl Fn(KeyName, &Key) -> bool) {
        self.epoch += 1;
        let valid_from = self.epoch;
        for circuit in self.names() {
            let key = self.key(circuit);
            if matches(circuit, key) {
                let is_stale = key.is_stale && key.is_in_memory;
                *key = Key { verdict: None, valid_from, is_stale, retry: None, ..*key };
                self.trial.take_if(|trial| trial.circuit == circuit);
            }
        }
    }

    pub(super) fn key(&mut self, circuit: KeyName) -> &mut Key {
        self.states.entry(circuit).or_default()
    }

    pub(super) fn has(&self, circuit: KeyName, holds: impl Fn(&Key) -> bool) -> bool {
        self.states.get(&circuit).is_some_and(holds)
    }

    pub(super) fn file(&self, circuit: KeyName) -> Option<&KeyFile> {
        self.files.as_ref()?.get(circuit)
    }

    pub(super) fn failure(&self, circuit: KeyName) -> Option<&KeyFailure> {
        self.states.get(&circuit)?.verdict.as_ref()?.as_ref().err()
    }
}

impl Key {
    pub(super) fn is_proved(&self) -> bool {
        matches!(self.verdict, Some(Ok(())))
    }
}
