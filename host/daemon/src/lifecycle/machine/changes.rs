//! Which backend serves.
//!
//! A start, a swap and a reload all take the same steps:
//!
//! 1. The record is saved, if beginning the change has altered it.
//! 2. The backend is installed as a canary, so that its faults cost no job an attempt.
//! 3. The backend proves a sample under each key that it [must serve](Machine::keys_to_try).
//! 4. The backend is added to the record, and the record is saved. Only then does the operator get an answer.
//!
//! A backend that fails step 3, or later fails as a canary, is rejected. The daemon then *returns* to the
//! newest backend in the record. A return takes only steps 2 and 4.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Effect, Epoch, Install, Machine, Report, Saving, Setback, Stage};
use crate::config::{Config, KeyName, Kind};
use crate::lifecycle::build::Build;

/// Identifies an operator's request, so that the answer reaches the right caller.
pub(crate) type Ticket = u64;

/// What an operator asks for.
pub(crate) enum Request {
    Swap {
        build: Build,
        /// The number of partitions that the backend must prove as a canary, if the operator has given one.
        canary: Option<usize>,
        /// Whether the backend being replaced works, and so should stay in the record for a rollback.
        replaces_sound: bool,
    },
    RollBack,
    /// The config as it was just read from its file, and the library that it names. Reading either may have
    /// failed.
    Reload(Result<(Arc<Config>, Result<Build, String>), String>),
}

/// A backend that has started.
pub(crate) struct Installed {
    pub(crate) options: Vec<(String, String)>,
    /// The kinds that no device accepts, each with the reason.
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
    /// The epoch in which the backend was installed.
    pub(super) since: Epoch,
    pub(super) is_canary: bool,
    /// The engine's verdict on the canary, kept until the machine has acted on it.
    pub(super) verdict: Option<Result<(), String>>,
}

pub(super) struct Change {
    pub(super) build: Build,
    /// The config that gives the backend its devices.
    pub(super) config: Arc<Config>,
    pub(super) origin: Origin,
    pub(super) step: Step,
    /// The number of partitions that the backend must prove as a canary.
    pub(super) canary: usize,
    /// The operators' requests that wait for this change, each with the answer that it gets if the change
    /// succeeds.
    pub(super) waiting: Vec<(Ticket, Result<(), String>)>,
}

#[derive(Clone)]
pub(super) enum Origin {
    Start,
    Swap {
        /// Whether the operator has asked for a canary explicitly. Such a swap is recorded, and so survives a
        /// restart, only after the canary has passed.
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
    /// The backend is in its trial. This holds the keys that it must prove under, or `None` until the key
    /// folder has been scanned.
    Trying(Option<BTreeSet<KeyName>>),
    /// The predecessor has been asked for the sockets.
    TakingOver,
    Committing,
}

impl Machine {
    pub(crate) fn request(&mut self, ticket: Ticket, request: Request) {
        self.requests.push_back((ticket, request));
    }

    /// Receives the result of [`Effect::Install`]. Returns the epoch that identifies the new backend in a
    /// later call of [`Self::canary_judged`].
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

    /// Whether a change is under way and undecided, so that the serving backend may soon be replaced.
    pub(crate) fn is_changing_backend(&self) -> bool {
        self.change.as_ref().is_some_and(|change| !matches!(change.step, Step::Committing))
    }

    /// Whether the state folder records the serving backend, so that the backend would also serve after a
    /// restart.
    pub(crate) fn is_saved(&self) -> bool {
        self.saving == Saving::Done && self.is_recorded()
    }

    /// Whether the built-in backend serves only as the default: neither the config nor an operator chose it.
    pub(crate) fn is_cpu_by_default(&self) -> bool {
        self.is_recorded()
            && self.record.newest().is_some_and(|build| build.path().is_none())
            && self.config.backend.path.is_none()
            && !self.record.is_pinned(&self.config)
    }

    /// Whether the built-in backend serves only because the daemon fell back or rolled back from the config's
    /// library by itself.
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

    /// Continues the start, now that the predecessor's final record is known. The record normally leads to
    /// the same backend that has just passed its trial here. If the predecessor has rolled back meanwhile,
    /// another backend must be installed.
    pub(super) fn resume_start(&mut self, wanted: Result<Build, String>) {
        let tried = self.change.take().expect("a start is under way");
        self.begin_start(wanted);
        let is_tried = |change: &mut Change| change.build.is_same(&tried.build);
        if let Some(change) = self.change.take_if(is_tried) {
            self.commit(change);
            self.open();
        }
    }

    /// Retries an installation that was waiting for the predecessor to free the devices.
    pub(super) fn retry_install(&mut self) {
        if let Some(change) =
            self.change.as_mut().filter(|it| matches!(it.step, Step::AwaitingRoom))
        {
            change.step = Step::Saving;
        }
    }

    /// Abandons the change that is under way. The record stays as it is, so the build of an unfinished swap
    /// stays rejected.
    pub(super) fn abandon_change(&mut self) {
        for (ticket, _) in self.change.take().into_iter().flat_map(|change| change.waiting) {
            self.effects.push(Effect::Answer(ticket, Err("the daemon has stopped".into())));
        }
    }

    /// Takes the next step of the current change, or begins a new change. Returns false if there is nothing
    /// to do now.
    pub(super) fn advance_change(&mut self) -> bool {
        let Some(mut change) = self.change.take() else {
            return self.act_on_canary() || self.begin_request();
        };
        // A return does not wait for the record to be saved. Jobs are waiting for the return, and must not be
        // held up by storage too.
        let is_rollback = matches!(change.origin, Origin::Return { .. });
        match change.step {
            Step::Saving if is_rollback || !self.awaits_save() => {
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

    /// Fails for a rejected build, unless the record has no backend to use instead.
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
        // Mark the build as rejected until the swap succeeds. Its file may have overwritten the good library,
        // and if the daemon is killed during the swap, the next start must not trust that file.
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
        // Pin the earlier backend if an operator asked for the rollback, or if the failed build could not be
        // rejected by its hash (it is built in, or only its options differ). Without a pin, the next start
        // would take the failed backend from the config again.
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
            // Undo the rejection that `begin_swap` made. A later start would detect this failure by itself,
            // and the options may be at fault rather than the library.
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
            is_rollback: matches!(self.origin, Origin::Return { .. }),
            config: self.config.clone(),
            canary: self.watched_partitions(),
            may_be_slower: self.canary == 0,
        })
    }

    /// The number of partitions for which the engine watches the backend as a canary. After a swap or a
    /// reload this is at least 1, so that even a trusted backend is watched until it has passed its trial.
    pub(super) fn watched_partitions(&self) -> usize {
        match self.origin {
            Origin::Swap { .. } | Origin::Reload => self.canary.max(1),
            Origin::Start | Origin::Return { .. } => self.canary,
        }
    }
}
