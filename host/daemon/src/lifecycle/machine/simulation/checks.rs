//! The invariants of the simulation. Each check compares the world with what the daemons have told operators
//! and clients.

use std::fmt;

use super::world::{KINDS, World, hash};
use crate::config::Kind;
use crate::lifecycle::machine::stages::{Next, Stage};
use crate::lifecycle::machine::{Admission, Effect, Machine, Standing, Ticket};

impl World {
    pub(super) fn fail(&self, complaint: fmt::Arguments<'_>) -> ! {
        panic!("seed {}: {complaint}", self.seed)
    }

    /// Checks the invariants that must hold after every step.
    pub(super) fn check(&mut self) {
        let has_calls = |id: &usize| self.calls.iter().any(|call| call.daemon == *id);
        let has_exited = |id: &usize, machine: &Machine| machine.is_released() && !has_calls(id);
        self.daemons.retain(|id, it| !(has_exited(id, &it.machine) && it.pending.is_empty()));

        let owners = self.daemons.values().filter(|daemon| daemon.machine.owns_state()).count();
        if owners > 1 {
            self.fail(format_args!("{owners} daemons own the state"));
        }
        let Some(id) = self.owner else { return };
        let machine = &self.daemons[&id].machine;
        if machine.stage == Stage::Serving
            && machine.admission(Kind::WinningPoSt) != Admission::Take
        {
            self.fail(format_args!("a daemon that serves does not take a WinningPoSt"));
        }
        for kind in KINDS {
            let daemon = &self.daemons[&id];
            // A daemon cannot know of a change to a key's file before its next scan, so readiness is checked
            // only if the daemon has scanned the current version.
            if daemon.machine.admission(kind) == Admission::Take
                && daemon.machine.standing(kind) == Standing::Proved
                && daemon.scanned.get(&kind) == Some(&self.keys[&kind].1)
            {
                if self.outcome(id, kind).is_err() {
                    self.fail(format_args!("{kind:?} is ready, and the next job would fail"));
                }
                self.count("a job meets a ready daemon");
            }
        }
    }

    /// A daemon has begun to take calls.
    pub(super) fn opened(&mut self, id: usize) {
        let serving = self.serving_hash(id).expect("a backend has started");
        if self.rejected.contains(&serving) {
            self.fail(format_args!("a rejected build serves: {serving}"));
        }
        if self.untried.contains(&serving) {
            self.fail(format_args!("an untried build serves: {serving}"));
        }
        match self.confirmed.as_ref().map(hash) {
            Some(swapped) if swapped != serving => {
                self.fail(format_args!("a confirmed swap is lost: {serving} serves, not {swapped}"))
            }
            Some(_) => self.count("a confirmed swap outlasts its daemon"),
            None => {}
        }
    }

    pub(super) fn answered(&mut self, id: usize, ticket: Ticket, is_done: bool) {
        if let Some((build, lasts)) = self.daemon(id).swaps.remove(&ticket) {
            let is_in_file = hash(&build) == hash(&self.library);
            self.confirmed = (is_done && lasts && is_in_file).then_some(build);
        }
    }

    /// A daemon that owns the state has said that it has rolled a backend back.
    pub(super) fn rolled_back(&mut self, cause: &str) {
        let named = cause.split_once("SHA-256 ").and_then(|(_, rest)| rest.split_once(':'));
        let failed = named.expect("the cause names the build").0.to_owned();
        // If an earlier backend in the record uses the same library, the library is not at fault.
        if self.disk.builds().all(|build| hash(build) != failed) {
            self.rejected.insert(failed);
        }
    }

    /// Stops expecting a confirmed swap to last once a rollback has begun to undo it.
    pub(super) fn note_rollback_begun(&mut self, id: usize) {
        let machine = &self.daemons[&id].machine;
        if machine.owns_state() {
            self.confirmed.take_if(|swapped| !machine.record().is_newest(swapped));
        }
    }

    pub(super) fn note_kill(&mut self, id: usize) {
        let daemon = &self.daemons[&id];
        let is_known = |sha256: &str| daemon.machine.record().builds().any(|it| hash(it) == sha256);
        let is_installing = daemon.pending.iter().any(|it| matches!(it, Effect::Install { .. }));
        let is_acted_on =
            |sha256: &String| is_installing || self.serving_hash(id).as_ref() == Some(sha256);
        let swaps = daemon.swaps.values().map(|(build, _)| hash(build));
        for sha256 in Vec::from_iter(swaps.filter(|it| is_acted_on(it) && !is_known(it))) {
            self.count("a kill amid a swap");
            self.untried.insert(sha256);
        }
    }

    /// Called just before a successor gets the sockets. Checks that the successor can prove whatever its
    /// predecessor had proved, unless the key's file has changed since.
    pub(super) fn check_take_over(&self, id: usize) {
        for &(kind, version) in self.daemons[&id].predecessor.iter().flat_map(|(_, kinds)| kinds) {
            if self.keys[&kind].1 == version && self.outcome(id, kind).is_err() {
                self.fail(format_args!("a take-over has made things worse for {kind:?}"));
            }
        }
    }

    /// A daemon may refuse a call only while it is closing, and only if no other daemon can follow it.
    pub(super) fn check_refusal(&self, id: usize) {
        let stage = self.daemons[&id].machine.stage;
        if !matches!(
            stage,
            Stage::Closing { next: Next::Nobody, .. } | Stage::Released { next: Next::Nobody }
        ) {
            self.fail(format_args!("a call that waiting would cure is refused"));
        }
    }

    pub(super) fn check_settled(&self) {
        if !self.calls.is_empty() || self.daemons.len() != 1 {
            self.fail(format_args!(
                "{} calls and {} daemons are left",
                self.calls.len(),
                self.daemons.len()
            ));
        }
        let machine = &self.daemons.values().next().expect("one is left").machine;
        let is_unsettled = |kind| matches!(machine.standing(kind), Standing::Pending(_));
        if machine.change.is_some()
            || !machine.requests.is_empty()
            || KINDS.into_iter().any(is_unsettled)
        {
            self.fail(format_args!("a change or a trial never ends"));
        }
    }
}
