//! Which backend serves.
//!
//! A start, a swap and a reload all take the same steps:
//!
//! 1. Whatever the change has written into the record is saved.
//! 2. The backend is installed, as a canary, whose faults cost no job anything.
//! 3. The backend proves a sample under each key that it [must serve](Machine::keys_to_try).
//! 4. The record names the backend, and is saved. Only then does the operator get an answer.
//!
//! A backend that fails step 3, or later fails as a canary, is rejected, and the daemon returns to the
//! newest backend in the record. A return takes steps 2 and 4.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Effect, Epoch, Install, Machine, Report, Saving, Setback, Stage};
use crate::config::{Config, KeyName, Kind};
use crate::lifecycle::build::Build;

/// Tells one operator's request from another.
pub(crate) type Ticket = u64;

/// What an operator asks for.
pub(crate) enum Request {
    Swap {
        build: Build,
        /// For how many partitions it is a canary, if the operator has said.
        canary: Option<usize>,
        /// Whether the backend that it replaces is worth returning to.
        replaces_sound: bool,
    },
    RollBack,
    /// The config as its file is now, with the library that it names.
    Reload(Result<(Arc<Config>, Result<Build, String>), String>),
}

/// A backend that has started.
pub(crate) struct Installed {
    pub(crate) options: Vec<(String, String)>,
    /// The kinds that no device takes, each with the reason.
    pub(crate) unserved: Vec<(Kind, String)>,
}

/// Why a backend has not started.
pub(crate) struct StartFailure {
    pub(crate) cause: String,
    /// Whether another process has filled the devices.
    pub(crate) lacks_memory: bool,
}

/// The backend in the engine.
pub(super) struct Serving {
    pub(super) build: Build,
    pub(super) unserved: Vec<(Kind, String)>,
    /// When it was installed.
    pub(super) since: Epoch,
    pub(super) is_canary: bool,
    /// How its canary has ended, until that has been acted on.
    pub(super) verdict: Option<Result<(), String>>,
}

pub(super) struct Change {
    pub(super) build: Build,
    /// The config whose devices it gets.
    pub(super) config: Arc<Config>,
    pub(super) origin: Origin,
    pub(super) step: Step,
    /// For how many partitions it is a canary.
    pub(super) canary: usize,
    /// Those who wait for the change to end, each with the answer to give if the backend then serves.
    pub(super) waiting: Vec<(Ticket, Result<(), String>)>,
}

#[derive(Clone)]
pub(super) enum Origin {
    Start,
    Swap {
        /// Whether the operator has asked for a canary, so that the swap lasts only once that has passed.
        is_provisional: bool,
        /// Whether the operator has asked for no canary.
        is_trusted: bool,
        replaces_sound: bool,
        was_rejected: bool,
    },
    Reload,
    /// A return to the record's backend at this depth, where 0 is the newest.
    Return {
        depth: usize,
        setback: Setback,
    },
}

pub(super) enum Step {
    Saving,
    Installing,
    /// The predecessor has been asked to free the devices.
    AwaitingRoom,
    /// With the keys that it must prove under, once the key folder has been looked at.
    Trying(Option<BTreeSet<KeyName>>),
    /// The predecessor has been asked for the sockets.
    TakingOver,
    Committing,
}

impl Machine {
    pub(crate) fn request(&mut self, ticket: Ticket, request: Request) {
        self.requests.push_back((ticket, request));
    }

    /// The result of [`Effect::Install`]. Returns what [`Self::canary_judged`] knows the backend by.
    pub(crate) fn installed(&mut self, outcome: Result<Installed, StartFailure>) -> Epoch {
        match (self.change.take(), outcome) {
            (Some(change), Ok(installed)) => self.begin_trial(change, installed),
            (Some(change), Err(failure)) => self.install_failed(change, failure),
            (None, _) => {}
        }
        self.keys.epoch()
    }

    pub(crate) fn canary_judged(&mut self, backend: Epoch, verdict: Result<(), String>) {
        if let Some(serving) = self.serving.as_mut().filter(|it| it.since == backend) {
            serving.verdict = Some(verdict);
        }
    }

    /// Whether the backend that serves was installed after `epoch`.
    pub(crate) fn has_changed_backend(&self, epoch: Epoch) -> bool {
        self.serving.as_ref().is_some_and(|serving| serving.since > epoch)
    }

    /// Whether the backend that serves may be gone in a moment.
    pub(crate) fn is_changing_backend(&self) -> bool {
        self.change.as_ref().is_some_and(|change| !matches!(change.step, Step::Committing))
    }

    /// Whether the backend that serves would serve after a restart too, by the state folder.
    pub(crate) fn is_saved(&self) -> bool {
        self.saving == Saving::Done && self.is_recorded()
    }

    /// Whether the backend is the built-in one although nobody has asked for that.
    pub(crate) fn is_cpu_by_default(&self) -> bool {
        self.is_recorded()
            && self.record.newest().is_some_and(|build| build.path().is_none())
            && self.config.backend.path.is_none()
            && !self.record.is_pinned(&self.config)
    }

    /// Whether the daemon has returned to the built-in backend by itself, from the config's library.
    pub(super) fn is_cpu_by_setback(&self) -> bool {
        let is_cpu =
            |name: &str| ["cpu", "built-in"].iter().any(|it| it.eq_ignore_ascii_case(name));
        self.setback.is_some()
            && self.serving.as_ref().is_some_and(|serving| serving.build.path().is_none())
            && !self.config.backend.path.as_deref().is_some_and(is_cpu)
            && !self.record.is_pinned(&self.config)
    }

    fn is_recorded(&self) -> bool {
        self.serving.as_ref().is_some_and(|serving| self.record.is_newest(&serving.build))
    }

    /// Starts the backend that is `wanted` or, if that cannot be used, an earlier one.
    pub(super) fn begin_start(&mut self, wanted: Result<Build, String>) {
        if let Err(cause) = &wanted
            && self.is_taking_over()
        {
            return self.give_up(cause.clone());
        }
        match wanted.and_then(|build| self.unless_rejected(build)) {
            Ok(build) => {
                let change = self.change_to(build, self.config.clone(), Origin::Start);
                self.change = Some(change);
            }
            Err(cause) => self.return_to(0, Setback::Fallback(cause), Vec::new()),
        }
    }

    /// Goes on with the start, now that the predecessor's last record is known. That names the
    /// backend which has passed its trial here, unless the predecessor has rolled back meanwhile.
    pub(super) fn resume_start(&mut self, wanted: Result<Build, String>) {
        let tried = self.change.take().expect("a start is under way");
        self.begin_start(wanted);
        let is_tried = |change: &mut Change| change.build.is_same(&tried.build);
        if let Some(change) = self.change.take_if(is_tried) {
            self.commit(change);
            self.open();
        }
    }

    /// The devices may have been freed.
    pub(super) fn retry_install(&mut self) {
        if let Some(change) =
            self.change.as_mut().filter(|it| matches!(it.step, Step::AwaitingRoom))
        {
            change.step = Step::Saving;
        }
    }

    /// Ends the change that is under way. The record stays as it is, so a swap's build stays rejected.
    pub(super) fn abandon_change(&mut self) {
        for (ticket, _) in self.change.take().into_iter().flat_map(|change| change.waiting) {
            self.effects.push(Effect::Answer(ticket, Err("the daemon has stopped".into())));
        }
    }

    /// Takes the next step, if one can be taken.
    pub(super) fn advance_change(&mut self) -> bool {
        let Some(mut change) = self.change.take() else {
            return self.act_on_canary() || self.begin_request();
        };
        // Jobs wait for a return, and must not wait for storage too.
        let is_return = matches!(change.origin, Origin::Return { .. });
        match change.step {
            Step::Saving if is_return || !self.awaits_save() => {
                self.effects.push(change.install());
                change.step = Step::Installing;
            }
            Step::Trying(None) if self.keys.have_been_scanned() => {
                change.step = Step::Trying(Some(self.keys_for_start(&change)));
            }
            Step::Trying(_) => return self.judge_trial(change),
            Step::Committing if !self.awaits_save() => {
                self.finish(change);
                return true;
            }
            _ => {
                self.change = Some(change);
                return false;
            }
        }
        self.change = Some(change);
        true
    }

    /// A change to `build`, which is a canary if it is new and there is a backend to return to.
    fn change_to(&self, build: Build, config: Arc<Config>, origin: Origin) -> Change {
        let canary = if self.record.would_be_canary(&build) { config.canary } else { 0 };
        Change { build, config, origin, step: Step::Saving, canary, waiting: Vec::new() }
    }

    /// A rejected build is taken only if the record has no other.
    fn unless_rejected(&self, build: Build) -> Result<Build, String> {
        match self.record.is_rejected(&build) && self.record.newest().is_some() {
            true => Err(format!(
                "{build} has been rolled back or has not finished its trial; to try it again, run `proofbay backend swap`"
            )),
            false => Ok(build),
        }
    }

    fn begin_request(&mut self) -> bool {
        let Some((ticket, request)) = self.requests.pop_front() else { return false };
        let is_reload = matches!(request, Request::Reload(_));
        let begun = match request {
            _ if self.stage != Stage::Serving => Err("the daemon is stopping".into()),
            _ if self.has_successor => {
                Err("a new daemon is taking over; ask again when that has ended".into())
            }
            Request::Swap { build, canary, replaces_sound } => {
                self.begin_swap(build, canary, replaces_sound);
                Ok(())
            }
            Request::RollBack => self.begin_rollback("an operator has asked for that".into(), true),
            Request::Reload(read) => {
                read.and_then(|(config, build)| self.begin_reload(config, build))
            }
        };
        match (begun, &mut self.change) {
            (Ok(()), Some(change)) => change.waiting.push((ticket, Ok(()))),
            (Ok(()), None) => self.effects.push(Effect::Answer(ticket, Ok(()))),
            (Err(cause), _) => {
                self.note_refusal(is_reload, &cause);
                self.effects.push(Effect::Answer(ticket, Err(cause)));
            }
        }
        true
    }

    fn begin_swap(&mut self, build: Build, canary: Option<usize>, replaces_sound: bool) {
        let origin = Origin::Swap {
            is_provisional: canary.is_some_and(|partitions| partitions > 0),
            is_trusted: canary == Some(0),
            replaces_sound,
            was_rejected: self.record.is_rejected(&build),
        };
        // The file may have replaced the good library. If the daemon is killed during the swap, the
        // next start must not take the file for good.
        self.record_mut().reject(&build);
        let change = self.change_to(build, self.config.clone(), origin);
        self.change = Some(Change { canary: canary.unwrap_or(change.canary), ..change });
    }

    fn begin_reload(
        &mut self,
        config: Arc<Config>,
        build: Result<Build, String>,
    ) -> Result<(), String> {
        let has_new_policy = config.reports.is_some() && config.reports != self.config.reports;
        if config.backend != self.config.backend || has_new_policy {
            let build = self.unless_rejected(build?)?;
            self.change = Some(self.change_to(build, config, Origin::Reload));
        } else {
            self.apply(config);
        }
        Ok(())
    }

    /// Rejects the backend that serves, and returns to the one before.
    pub(super) fn begin_rollback(
        &mut self,
        reason: String,
        is_asked_for: bool,
    ) -> Result<(), String> {
        let failed = self.serving.as_ref().expect("a backend serves").build.clone();
        if !self.record.has_other_than(&failed) {
            return Err("no good backend has served before this one".into());
        }
        self.record_mut().withdraw(&failed);
        // Without a hash to go by, only a pin keeps the config from bringing the backend back.
        if is_asked_for || !self.record.is_rejected(&failed) {
            let config = self.config.clone();
            self.record_mut().pin(Some(&config));
        }
        self.return_to(0, Setback::Rollback(format!("{failed}: {reason}")), Vec::new());
        Ok(())
    }

    /// Returns to the record's backend at `depth`, if there is one.
    pub(super) fn return_to(
        &mut self,
        depth: usize,
        setback: Setback,
        waiting: Vec<(Ticket, Result<(), String>)>,
    ) {
        let (Setback::Fallback(cause) | Setback::Rollback(cause)) = &setback;
        match self.record.at(depth).cloned() {
            Some(build) => {
                let origin = Origin::Return { depth, setback };
                let change = self.change_to(build, self.config.clone(), origin);
                self.change = Some(Change { waiting, ..change });
            }
            None if self.stage == Stage::Starting => self.give_up(cause.clone()),
            None => {
                let cause = format!("no earlier backend can start in place of {cause}");
                self.end_canary();
                self.report(Report::Stuck(cause.clone()));
                let answer = |(ticket, _)| Effect::Answer(ticket, Err(cause.clone()));
                self.effects.extend(waiting.into_iter().map(answer));
            }
        }
    }

    fn install_failed(&mut self, mut change: Change, failure: StartFailure) {
        let cause = failure.cause;
        if self.is_taking_over() {
            if failure.lacks_memory && self.ask_for_room() {
                change.step = Step::AwaitingRoom;
                return self.change = Some(change);
            }
            return self.give_up(cause);
        }
        match change.origin {
            Origin::Start => return self.return_to(0, Setback::Fallback(cause), change.waiting),
            Origin::Return { depth, setback } => {
                return self.return_to(depth + 1, setback, change.waiting);
            }
            // Any later start would find this failure by itself, and it may be the options' fault.
            Origin::Swap { was_rejected: false, .. } => self.record_mut().forgive(&change.build),
            Origin::Swap { .. } | Origin::Reload => {}
        }
        self.note_refusal(matches!(change.origin, Origin::Reload), &cause);
        let answer = |(ticket, _)| Effect::Answer(ticket, Err(cause.clone()));
        self.effects.extend(change.waiting.into_iter().map(answer));
    }

    pub(super) fn apply(&mut self, config: Arc<Config>) {
        let old = std::mem::replace(&mut self.config, config);
        self.keys.config_changed(&old, &self.config);
        self.refused_reload = None;
        self.effects.extend([Effect::Configure { old }, Effect::Scan]);
        self.report(Report::Reloaded(Ok(())));
    }

    pub(super) fn note_refusal(&mut self, is_reload: bool, cause: &str) {
        if is_reload {
            self.refused_reload = Some(cause.into());
            self.report(Report::Reloaded(Err(cause.into())));
        } else {
            self.report(Report::Refused(cause.into()));
        }
    }
}

impl Change {
    fn install(&self) -> Effect {
        Effect::Install(Install {
            build: self.build.clone(),
            keeps_options: matches!(self.origin, Origin::Swap { .. })
                && self.build.options.is_empty(),
            is_return: matches!(self.origin, Origin::Return { .. }),
            config: self.config.clone(),
            canary: self.watched_partitions(),
            may_be_slower: self.canary == 0,
        })
    }

    /// Even a backend that is to be no canary is watched as one until it has passed its trial.
    pub(super) fn watched_partitions(&self) -> usize {
        match self.origin {
            Origin::Swap { .. } | Origin::Reload => self.canary.max(1),
            Origin::Start | Origin::Return { .. } => self.canary,
        }
    }
}
