//! When the sockets and the state pass from a daemon, the *predecessor*, to its *successor*.
//!
//! 1. The successor gets the sockets, a copy of the record, and what the predecessor is able to prove.
//!    From then on the predecessor refuses swaps and reloads.
//! 2. The successor starts its backend, and proves a sample of each of those kinds. If that needs a large
//!    key, the predecessor first frees its own large keys. After any failure the successor exits.
//! 3. The predecessor stops accepting connections and writing the state. The successor gets the record again,
//!    because a canary may have failed meanwhile, and starts serving calls.
//! 4. The predecessor passes its waiting calls on, finishes its running jobs, and exits.

use std::collections::BTreeSet;

use super::stages::Next;
use super::{Effect, Machine, Stage, Standing};
use crate::config::{KeyName, Kind, kind_name};
use crate::lifecycle::build::Build;
use crate::lifecycle::record::Record;

/// What a daemon can prove, regardless of whether it is drained. Its successor must be able to prove the
/// same.
#[derive(Clone, Default)]
pub(crate) struct Abilities {
    pub(crate) kinds: Vec<Kind>,
    /// The keys under which the daemon has made a verified proof.
    pub(crate) keys: Vec<KeyName>,
}

pub(crate) struct Predecessor {
    abilities: Abilities,
    /// Whether the predecessor frees its large keys from host memory when asked. Release 0.1 only takes them
    /// off the devices.
    lends_memory: bool,
    room: Room,
    has_sockets: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Room {
    NotAsked,
    Asked,
    Given,
}

impl Predecessor {
    pub(crate) fn new(abilities: Abilities, lends_memory: bool) -> Self {
        Self { abilities, lends_memory, room: Room::NotAsked, has_sockets: true }
    }
}

/// The predecessor's side.
impl Machine {
    /// Step 1: returns what the successor inherits, or `None` while a change of the backend is under way.
    pub(crate) fn successor_came(&mut self) -> Option<(Abilities, Record)> {
        self.has_successor = true;
        self.change.is_none().then(|| (self.abilities(), self.record.clone()))
    }

    pub(crate) fn has_successor(&self) -> bool {
        self.has_successor
    }

    /// The successor has asked for room, so large keys stay out of memory.
    pub(crate) fn lend_memory(&mut self) {
        self.is_lending = true;
    }

    /// The successor has gone without taking over.
    pub(crate) fn successor_left(&mut self) {
        self.has_successor = false;
        if std::mem::take(&mut self.is_lending) {
            self.keys.forget_absent();
        }
    }

    /// Step 3: gives up the sockets, and returns the final record. Returns `None`, and does nothing, while
    /// the record is still being saved.
    pub(crate) fn hand_over(&mut self, successor_takes_calls: bool) -> Option<Record> {
        if self.awaits_save() {
            return None;
        }
        if !self.is_released() {
            self.close(Next::Successor { takes_calls: successor_takes_calls });
        }
        Some(self.record.clone())
    }

    pub(crate) fn abilities(&self) -> Abilities {
        let is_able = |&kind: &Kind| self.config.takes(kind) && self.inability(kind).is_none();
        let kinds: Vec<_> = Kind::ALL.into_iter().filter(is_able).collect();
        let keys = self.proved_keys().filter(|circuit| kinds.contains(&circuit.kind())).collect();
        Abilities { kinds, keys }
    }

    /// Why a kind cannot be proved, if the cause is one that an operator must fix.
    fn inability(&self, kind: Kind) -> Option<String> {
        if let Standing::Unusable(problem) = self.standing(kind) {
            return Some(problem);
        }
        let unserved = &self.serving.as_ref()?.unserved;
        unserved.iter().find(|(other, _)| *other == kind).map(|(_, reason)| reason.clone())
    }
}

/// The successor's side.
impl Machine {
    /// The result of [`Effect::AskForRoom`].
    pub(crate) fn room_given(&mut self) {
        self.predecessor.iter_mut().for_each(|predecessor| predecessor.room = Room::Given);
        self.retry_install();
    }

    /// Receives the result of [`Effect::TakeOver`]: the predecessor's final record, and the backend that a
    /// start should run according to that record.
    pub(crate) fn took_over(&mut self, record: Record, wanted: Result<Build, String>) {
        if self.is_taking_over() {
            self.predecessor.iter_mut().for_each(|predecessor| predecessor.has_sockets = false);
            *self.record_mut() = record;
            self.resume_start(wanted);
        }
    }

    /// The predecessor has freed all its memory. This comes after [`Self::took_over`].
    pub(crate) fn predecessor_gone(&mut self) {
        self.predecessor = None;
    }

    /// Whether large keys may be read. They may not while another daemon needs the memory.
    pub(crate) fn has_room_for_large_keys(&self) -> bool {
        let has_lent = |it: &Predecessor| it.lends_memory && it.room == Room::Given;
        !self.is_lending && self.predecessor.as_ref().is_none_or(has_lent)
    }

    pub(super) fn is_taking_over(&self) -> bool {
        self.stage == Stage::Starting && self.predecessor.as_ref().is_some_and(|it| it.has_sockets)
    }

    /// Returns false if the predecessor has been asked already.
    pub(super) fn ask_for_room(&mut self) -> bool {
        let unasked = self.predecessor.as_mut().filter(|it| it.room == Room::NotAsked);
        let asks = unasked.map(|predecessor| predecessor.room = Room::Asked).is_some();
        self.effects.extend(asks.then_some(Effect::AskForRoom));
        asks
    }

    /// The keys that the successor must prove under in step 2. If any of them is large, this also asks the
    /// predecessor for room.
    pub(super) fn keys_for_take_over(&mut self) -> BTreeSet<KeyName> {
        let predecessor = self.predecessor.as_ref().expect("it is taking over");
        let lends_memory = predecessor.lends_memory;
        let kinds = Vec::from_iter(self.inherited_kinds());
        let mut keys = self.keys_to_try();
        // Skip a circuit that the new config lacks: the operator has removed it on purpose.
        keys.extend(predecessor.abilities.keys.iter().filter(|&&key| self.keys.knows(key)));
        keys.retain(|&key| kinds.contains(&key.kind()) && (lends_memory || !self.is_large(key)));
        if keys.iter().any(|&key| self.is_large(key)) {
            self.ask_for_room();
        }
        keys
    }

    /// Describes a kind or key that the predecessor can prove and this daemon cannot, if there is one.
    pub(super) fn take_over_problem(&self, keys: &BTreeSet<KeyName>) -> Option<String> {
        let of_key = |&key: &KeyName| match self.key_standing(key) {
            Standing::Unusable(problem) => Some((key.kind(), problem)),
            _ => None,
        };
        let of_kind = |kind| Some((kind, self.inability(kind)?));
        let (kind, problem) =
            keys.iter().find_map(of_key).or_else(|| self.inherited_kinds().find_map(of_kind))?;
        let way_out = match kind {
            Kind::Circom => "remove the circuit from the config",
            _ => "leave the kind out of daemon.kinds",
        };
        Some(format!("{}: {problem}; fix that, or {way_out}", kind_name(kind)))
    }

    fn inherited_kinds(&self) -> impl Iterator<Item = Kind> {
        let kinds = self.predecessor.iter().flat_map(|it| it.abilities.kinds.iter().copied());
        kinds.filter(|&kind| self.config.takes(kind))
    }
}
