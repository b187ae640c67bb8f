//! All that is outside the machines: the disk, the sockets, the library's file, the keys and the clients.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use proofbay_filecoin::{CircuitId, SectorSize};
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::daemon::Daemon;
use crate::config::{KeyName, Kind};
use crate::lifecycle::build::{Build, Library};
use crate::lifecycle::machine::Epoch;
use crate::lifecycle::record::Record;

/// The Snap key is not preloaded, and the WindowPoSt key is large.
pub(super) const KINDS: [Kind; 3] = [Kind::Snap, Kind::WindowPoSt, Kind::WinningPoSt];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    KeepsNoState,
    SavesAfterActing,
    AnswersBeforeSaving,
    WritesAfterHandingOver,
    TrustsKeysUnproved,
    TakesOverUntried,
    RefusesWhileDrained,
}

/// How a build behaves. A simulated build's hash is the name of its quality and a number, as in `Good-7`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Quality {
    Good,
    /// It fails the known-answer test, and so never starts.
    Dead,
    /// It passes the known-answer test, but its proofs for real circuits are wrong.
    Wrong,
    /// It passes its trial, and fails at some time as a canary.
    Flaky,
}

/// What a key's file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Contents {
    Sound,
    /// Only a proof shows the damage.
    DamagedWithin,
    CutShort,
}

pub(super) struct Call {
    pub(super) kind: Kind,
    /// The daemon that has the call.
    pub(super) daemon: usize,
    /// The epoch in which that daemon's engine accepted the call. Set only while the engine has the call.
    pub(super) taken_in: Option<Epoch>,
}

pub(super) struct World {
    pub(super) seed: u64,
    pub(super) rng: ChaCha8Rng,
    pub(super) flaw: Option<Flaw>,
    pub(super) now: Duration,
    pub(super) daemons: BTreeMap<usize, Daemon>,
    pub(super) last_id: usize,
    /// The daemon that accepts connections.
    pub(super) owner: Option<usize>,
    /// Whether systemd keeps the sockets.
    pub(super) is_activated: bool,
    pub(super) disk: Record,
    /// The one library's file, which operators overwrite in place.
    pub(super) library: Build,
    /// The contents of each key's file, and a version that counts the writes to the file.
    pub(super) keys: BTreeMap<Kind, (Contents, u64)>,
    /// `gpus.gpu_threads` in the config's file. Changing it ends a swap's pin, so that the config's backend
    /// serves again.
    pub(super) threads: usize,
    pub(super) calls: Vec<Call>,

    /// The builds that a daemon has reported as rejected, and that no operator has swapped in since, by hash.
    pub(super) rejected: BTreeSet<String>,
    /// The hashes of swaps that were cut off before their trial had ended.
    pub(super) untried: BTreeSet<String>,
    /// The latest swap that was confirmed to an operator. It must survive restarts, until a rollback, a
    /// reload or a new library legitimately ends it.
    pub(super) confirmed: Option<Build>,
    pub(super) counts: BTreeMap<&'static str, usize>,
}

pub(super) fn circuit(kind: Kind) -> KeyName {
    let kind = kind.filecoin().expect("the world has only Filecoin's kinds");
    CircuitId { kind, size: SectorSize::KiB2 }.into()
}

pub(super) fn build(quality: Quality, number: u64) -> Build {
    let sha256 = format!("{quality:?}-{number}");
    let library =
        Library { path: "lib.so".into(), sha256, report: None, bytes: Arc::default(), base: None };
    Build { library: Some(library), options: Vec::new() }
}

pub(super) fn hash(build: &Build) -> String {
    build.hashes().expect("every build here has a library")
}

pub(super) fn is(build: &Build, quality: Quality) -> bool {
    hash(build).starts_with(&format!("{quality:?}"))
}

impl World {
    /// A world with one daemon, which serves a good backend.
    pub(super) fn new(seed: u64, flaw: Option<Flaw>) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut world = Self {
            seed,
            is_activated: rng.gen_bool(0.4),
            rng,
            flaw,
            now: Duration::ZERO,
            daemons: BTreeMap::new(),
            last_id: 0,
            owner: None,
            disk: Record::default(),
            library: build(Quality::Good, 0),
            keys: KINDS.map(|kind| (kind, (Contents::Sound, 0))).into(),
            threads: 1,
            calls: Vec::new(),
            rejected: BTreeSet::new(),
            untried: BTreeSet::new(),
            confirmed: None,
            counts: BTreeMap::new(),
        };
        world.start_daemon(false);
        while world.end_an_effect() {}
        world
    }

    pub(super) fn step(&mut self) {
        match self.rng.gen_range(0..100) {
            0..55 => drop(self.end_an_effect()),
            55..70 => self.advance_a_call(),
            70..76 => self.call(),
            76..82 => self.pass_time(),
            _ => self.act_from_outside(),
        }
        self.check();
    }

    /// Repairs everything, and lets all work end. Then each call must have had its answer.
    pub(super) fn settle(&mut self) {
        self.keys.values_mut().for_each(|key| *key = (Contents::Sound, key.1 + 1));
        for _ in 0..100 {
            if self.owner.is_none() && self.may_start() {
                self.start_daemon(false);
            }
            self.tell_owner(|machine| machine.set_draining(false));
            while self.end_an_effect() {}
            (0..self.calls.len()).for_each(|_| self.advance_a_call());
            self.pass_time();
            self.check();
        }
        self.check_settled();
    }

    pub(super) fn count(&mut self, event: &'static str) {
        *self.counts.entry(event).or_default() += 1;
    }

    pub(super) fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    pub(super) fn any_daemon(&mut self) -> Option<usize> {
        self.daemons.keys().copied().choose(&mut self.rng)
    }

    /// Advances the clock, and has each daemon scan the key folder.
    fn pass_time(&mut self) {
        self.now += Duration::from_secs(self.rng.gen_range(2..30));
        for id in Vec::from_iter(self.daemons.keys().copied()) {
            self.scan(id);
        }
    }
}
