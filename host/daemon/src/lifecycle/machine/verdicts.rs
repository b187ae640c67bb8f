//! Judging a backend that has started: by its trial, and then as a canary.
//!
//! These are steps 3 and 4 of a [change](super::changes).

use std::collections::BTreeSet;

use super::changes::{Change, Origin, Serving, Step};
use super::{Effect, Epoch, Installed, Machine, Report, Request, Setback, Stage};
use crate::config::KeyName;
use crate::lifecycle::build::Build;

impl Machine {
    pub(super) fn begin_trial(
        &mut self,
        mut change: Change,
        Installed { options, unserved }: Installed,
    ) {
        change.build.options = options;
        let is_start = self.stage == Stage::Starting;
        let keys = self.keys_to_try();
        self.serving = Some(Serving {
            build: change.build.clone(),
            unserved,
            since: self.keys.backend_changed(&keys),
            is_canary: change.watched_partitions() > 0,
            verdict: None,
        });
        self.effects.push(Effect::Scan);
        if !self.is_taking_over() {
            self.open();
        }
        if matches!(change.origin, Origin::Return { .. }) && !self.is_taking_over() {
            return self.commit(change);
        }
        change.step = Step::Trying((!is_start).then_some(keys));
        self.change = Some(change);
    }

    /// The keys that a backend must prove under when the daemon starts. Outside a take-over, there are none
    /// unless the backend is new and the record has another to return to. A key that fails then only makes
    /// its kind not ready.
    pub(super) fn keys_for_start(&mut self, change: &Change) -> BTreeSet<KeyName> {
        let keys = match self.is_taking_over() {
            true => self.keys_for_take_over(),
            false if self.record.would_be_canary(&change.build) => self.keys_to_try(),
            false => BTreeSet::new(),
        };
        self.keys.want(&keys);
        keys
    }

    pub(super) fn judge_trial(&mut self, mut change: Change) -> bool {
        let no_keys = BTreeSet::new();
        let (keys, is_known) = match &change.step {
            Step::Trying(Some(keys)) => (keys, true),
            _ => (&no_keys, false),
        };
        let is_start = matches!(change.origin, Origin::Start);
        let is_rollback_next = matches!(self.requests.front(), Some((_, Request::RollBack)));
        let is_done = is_known && keys.iter().all(|&key| !self.awaits_trial(key));
        let failure = match self.serving.as_ref().and_then(|serving| serving.verdict.clone()) {
            Some(Err(reason)) => Some(reason),
            _ if self.is_taking_over() && is_known => self.take_over_problem(keys),
            _ => keys.iter().find_map(|&key| self.backend_fault_under(key)),
        };
        let failed_key = keys.iter().copied().find(|&key| self.backend_fault_under(key).is_some());
        match failure {
            Some(cause) if self.is_taking_over() => self.give_up(cause),
            Some(cause) => {
                // At a start, it is not known whether the previous backend could prove under this key. So
                // remember the build and the key, in case the key turns out to be at fault.
                self.doubted =
                    failed_key.filter(|_| is_start).map(|key| (change.build.clone(), key));
                self.trial_failed(change, cause);
            }
            None if is_rollback_next && !is_start => {
                change.waiting.extend(self.requests.pop_front().map(|(it, _)| (it, Ok(()))));
                self.trial_failed(change, "an operator has rolled it back".into());
            }
            None if is_done && self.is_taking_over() => {
                change.step = Step::TakingOver;
                self.change = Some(change);
                self.effects.push(Effect::TakeOver);
            }
            // A start does not wait for its trial while an operator's request is queued, because the operator
            // may be replacing a backend whose trial hangs.
            None if is_done || is_start && !self.requests.is_empty() => self.commit(change),
            None => {
                self.change = Some(change);
                return false;
            }
        }
        true
    }

    /// Called when a proof under `key` that began in `epoch` has ended. If a build was rejected for failing
    /// under `key`, and the backend that replaced it has failed too, the key is at fault and the build is
    /// forgiven.
    pub(super) fn judge_doubted_build(&mut self, key: KeyName, epoch: Epoch, has_failed: bool) {
        let Some(serving) = self.serving.as_ref().filter(|serving| serving.since <= epoch) else {
            return;
        };
        let is_settled = |(build, doubted_key): &mut (Build, KeyName)| {
            *doubted_key == key && !build.is_same(&serving.build)
        };
        if let Some((build, _)) = self.doubted.take_if(is_settled).filter(|_| has_failed) {
            self.record_mut().forgive(&build);
            self.report(Report::Forgiven(build));
        }
    }

    fn trial_failed(&mut self, mut change: Change, cause: String) {
        let cause = format!("it has failed its trial: {cause}");
        if matches!(change.origin, Origin::Start) {
            if self.begin_rollback(cause, false).is_err() {
                self.end_canary();
            }
            return;
        }
        let cause = format!("{}: {cause}", change.build);
        self.note_refusal(matches!(change.origin, Origin::Reload), &cause);
        self.record_mut().reject(&change.build);
        change.waiting[0].1 = Err(cause.clone());
        self.return_to(0, Setback::Rollback(cause), change.waiting);
    }

    pub(super) fn commit(&mut self, mut change: Change) {
        let Change { build, config, canary, origin, .. } = &mut change;
        let config = &*config;
        self.setback = None;
        match &*origin {
            Origin::Start => {
                let is_pinned = self.record.is_pinned(config);
                self.record_mut().push(build.clone(), *canary > 0, true);
                self.record_mut().pin(is_pinned.then_some(config));
            }
            Origin::Swap { is_provisional: true, .. } => {}
            Origin::Swap { is_trusted, replaces_sound, .. } => {
                // A swap without options inherits the current options, so it may turn out to be the very
                // build that has already passed. That build need not be a canary again.
                if !is_trusted && !self.record.would_be_canary(build) {
                    *canary = 0;
                }
                self.record_mut().push(build.clone(), *canary > 0, *replaces_sound);
                self.record_mut().pin(Some(config));
            }
            Origin::Reload => {
                self.record_mut().push(build.clone(), *canary > 0, true);
                self.record_mut().pin(None);
                self.apply(config.clone());
            }
            Origin::Return { setback, .. } => self.setback = Some(setback.clone()),
        }
        if change.canary == 0 {
            self.end_canary();
        }
        change.step = Step::Committing;
        self.change = Some(change);
    }

    pub(super) fn finish(&mut self, change: Change) {
        self.report(match change.origin {
            Origin::Return { setback, .. } => Report::Setback(setback),
            origin => Report::Serving { is_swap: !matches!(origin, Origin::Start) },
        });
        let answer = |(ticket, answer)| Effect::Answer(ticket, answer);
        self.effects.extend(change.waiting.into_iter().map(answer));
    }

    pub(super) fn act_on_canary(&mut self) -> bool {
        let is_released = self.is_released();
        let Some(serving) = self.serving.as_mut().filter(|it| it.is_canary && !is_released) else {
            return false;
        };
        let build = serving.build.clone();
        match serving.verdict.take() {
            None => return false,
            Some(Ok(())) => {
                if !self.record.is_newest(&build) {
                    let config = self.config.clone();
                    self.record_mut().pin(Some(&config));
                }
                self.record_mut().push(build, false, true);
                self.end_canary();
                self.report(Report::CanaryPassed);
            }
            Some(Err(reason)) => {
                if let Err(cause) = self.begin_rollback(reason, false) {
                    self.end_canary();
                    self.report(Report::Stuck(cause));
                }
            }
        }
        true
    }

    pub(super) fn end_canary(&mut self) {
        if self.serving.as_mut().is_some_and(|serving| std::mem::take(&mut serving.is_canary)) {
            self.effects.push(Effect::EndCanary);
        }
    }
}
