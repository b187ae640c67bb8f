//! The backends that have served, and the builds that must not serve again.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::build::{Build, Library};
use crate::config::Config;

pub(super) const FORMAT: u64 = 1;
const MAX_REJECTED: usize = 256;

/// What a daemon keeps over a restart, and gives to its successor.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(crate) struct Record {
    /// At most three backends: the newest, the previous one and, if the previous one is still a canary, the
    /// latest backend that is not a canary.
    backends: Vec<RecordedBackend>,
    /// A copy of the config's `[backend]` and `[gpus]` settings, made when an operator or a rollback chose
    /// the newest backend. While the config still matches this copy, a start runs the newest backend instead
    /// of the one that the config names.
    pin: Option<Value>,
    /// The hashes of libraries that have been rolled back, or whose swap has not ended.
    rejected: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct RecordedBackend {
    #[serde(flatten)]
    build: Build,
    /// Whether the backend has passed its trial, but has yet to prove all its partitions as a canary.
    #[serde(default)]
    is_canary: bool,
}

/// The fields of `backend.json`.
#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(default)]
    format: u64,
    current: Option<RecordedBackend>,
    previous: Option<RecordedBackend>,
    #[serde(default)]
    before_previous: Option<RecordedBackend>,
    swapped_under: Option<Value>,
    rejected: Vec<String>,
}

impl Record {
    pub(crate) fn newest(&self) -> Option<&Build> {
        self.at(0)
    }

    /// The backend at a depth, where 0 is the newest.
    pub(crate) fn at(&self, depth: usize) -> Option<&Build> {
        self.backends.get(depth).map(|backend| &backend.build)
    }

    pub(crate) fn is_newest(&self, build: &Build) -> bool {
        self.newest().is_some_and(|newest| newest.is_same(build))
    }

    pub(crate) fn builds(&self) -> impl Iterator<Item = &Build> {
        self.backends.iter().map(|backend| &backend.build)
    }

    /// The libraries of all its builds, bases included.
    pub(super) fn files(&self) -> impl Iterator<Item = &Library> {
        self.builds().flat_map(Build::files)
    }

    /// Keeps the backends for which `keep` returns true. `keep` may modify a build, to fill in its library's
    /// bytes. If the newest backend is removed, the pin goes with it.
    pub(super) fn retain(&mut self, mut keep: impl FnMut(&mut Build) -> bool) {
        let newest = self.newest().cloned();
        self.backends.retain_mut(|backend| keep(&mut backend.build));
        self.pin.take_if(|_| {
            newest.is_some_and(|it| !self.backends.iter().any(|b| b.build.is_same(&it)))
        });
    }

    pub(crate) fn has_other_than(&self, build: &Build) -> bool {
        self.builds().any(|other| !other.is_same(build))
    }

    /// Whether `build` has yet to pass as a canary, and there is a backend to return to if it fails.
    pub(crate) fn would_be_canary(&self, build: &Build) -> bool {
        let has_passed =
            |backend: &RecordedBackend| backend.build.is_same(build) && !backend.is_canary;
        self.has_other_than(build) && !self.backends.first().is_some_and(has_passed)
    }

    /// The pinned build, if there is one. A start then reads this build's file and options instead of the
    /// config's.
    pub(crate) fn pinned(&self, config: &Config) -> Option<&Build> {
        self.newest().filter(|_| self.is_pinned(config))
    }

    pub(crate) fn is_pinned(&self, config: &Config) -> bool {
        self.newest().is_some() && self.pin == Some(fingerprint(config))
    }

    pub(crate) fn pin(&mut self, under: Option<&Config>) {
        self.pin = under.map(fingerprint);
    }

    /// Makes `build` the newest backend. The previous backend stays in the record if it `was_sound`.
    pub(crate) fn push(&mut self, build: Build, is_canary: bool, was_sound: bool) {
        self.forgive(&build);
        // An unsound backend is dropped only if another remains, because a canary always needs a backend to
        // return to.
        if !was_sound && self.backends.iter().skip(1).any(|other| !other.build.is_same(&build)) {
            self.backends.remove(0);
        }
        self.backends.retain(|other| !other.build.is_same(&build));
        let last_good = self.backends.iter().position(|other| !other.is_canary);
        let kept = self.backends.drain(..).enumerate();
        let kept = kept.filter(|&(depth, _)| depth == 0 || Some(depth) == last_good);
        let newest = RecordedBackend { build, is_canary };
        self.backends = [newest].into_iter().chain(kept.map(|(_, backend)| backend)).collect();
    }

    /// Takes a backend out of the record, and rejects its library.
    pub(crate) fn withdraw(&mut self, build: &Build) {
        self.backends.retain(|other| !other.build.is_same(build));
        self.reject(build);
    }

    /// Marks the library of `build` as rejected, unless a backend in the record uses the same library. In
    /// that case the library is known to work, and only the options can be at fault.
    pub(crate) fn reject(&mut self, build: &Build) {
        if self.builds().all(|other| other.hashes() != build.hashes()) {
            self.forgive(build);
            self.rejected.splice(..0, build.hashes());
            self.rejected.truncate(MAX_REJECTED);
        }
    }

    pub(crate) fn forgive(&mut self, build: &Build) {
        self.rejected.retain(|hashes| Some(hashes) != build.hashes().as_ref());
    }

    pub(crate) fn is_rejected(&self, build: &Build) -> bool {
        let is_listed = build.hashes().is_some_and(|hashes| self.rejected.contains(&hashes));
        is_listed && self.builds().all(|other| other.hashes() != build.hashes())
    }
}

fn fingerprint(config: &Config) -> Value {
    serde_json::to_value(&config.backend).expect("it holds only strings and numbers")
}

impl From<Stored> for Record {
    fn from(stored: Stored) -> Self {
        let backends = [stored.current, stored.previous, stored.before_previous];
        Self {
            backends: backends.into_iter().flatten().collect(),
            pin: stored.swapped_under,
            rejected: stored.rejected,
        }
    }
}

impl From<Record> for Stored {
    fn from(record: Record) -> Self {
        let mut backends = record.backends.into_iter();
        Self {
            format: FORMAT,
            current: backends.next(),
            previous: backends.next(),
            before_previous: backends.next(),
            swapped_under: record.pin,
            rejected: record.rejected,
        }
    }
}
