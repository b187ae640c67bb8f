//! The state machine that decides the daemon's lifecycle.
//!
//! The machine has no threads, clock or I/O. Its caller sets the time, reports what has happened, and then
//! carries out the [`Effect`]s that [`Machine::decide`] returns. The caller reports each effect's result
//! through the method named in that effect's documentation. This lets a simulation drive several machines
//! through any order of events, and kill any of them at any step.
//!
//! | Module | Decides |
//! |---|---|
//! | [`changes`] | Which backend serves: at a start, a swap, a reload and a rollback |
//! | [`verdicts`] | Whether a new backend has passed its trial, and its time as a canary |
//! | [`keys`] | Which keys have been proved, and which gets the next trial |
//! | [`stages`] | Which calls are taken, held or passed on, and when the daemon stops |
//! | [`take_over`] | When the sockets and the state pass from one daemon to the next |

mod changes;
mod key_states;
mod keys;
#[cfg(test)]
mod simulation;
mod stages;
mod take_over;
mod verdicts;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use self::changes::{Change, Serving};
pub(crate) use self::changes::{Installed, Request, StartFailure, Ticket};
use self::key_states::Keys;
pub(crate) use self::key_states::{Epoch, KeyFailure, Trial};
pub(crate) use self::keys::Standing;
pub(crate) use self::stages::Admission;
use self::stages::{Calls, Stage};
pub(crate) use self::take_over::{Abilities, Predecessor};
use super::build::Build;
use super::record::Record;
use crate::config::{Config, KeyName};

/// The pause before a record that could not be saved is written again.
const SAVE_RETRY: Duration = Duration::from_secs(5);

pub(crate) struct Machine {
    /// The current time, on a monotonic clock of the caller's choice.
    now: Duration,
    config: Arc<Config>,
    stage: Stage,
    /// Whether systemd keeps the sockets open after this daemon, so that a successor can follow a stop.
    is_activated: bool,
    is_draining: bool,
    was_told_to_stop: bool,
    calls: Calls,
    keys: Keys,

    record: Record,
    saving: Saving,
    /// The backend in the engine. None until the first has started.
    serving: Option<Serving>,
    change: Option<Change>,
    /// What operators have asked for while a change was under way.
    requests: VecDeque<(Ticket, Request)>,
    /// Why an earlier backend serves, if the daemon has fallen back or rolled back.
    setback: Option<Setback>,
    /// A build that was rejected at a start because it failed under a key, together with that key. If the
    /// previous backend fails under the same key, the key is at fault, and the build's rejection is lifted.
    doubted: Option<(Build, KeyName)>,
    /// Why the latest reload was refused. `None` if it was applied, or there has been none.
    refused_reload: Option<String>,

    /// The daemon that this one replaces. It is set until that daemon has freed its memory.
    predecessor: Option<Predecessor>,
    /// Whether a new daemon is starting, in order to take over from this one.
    has_successor: bool,
    /// Whether this daemon keeps its large keys out of memory, to make room for the successor's trials.
    is_lending: bool,
    effects: Vec<Effect>,
}

/// What a daemon knows before it has started anything.
pub(crate) struct Start {
    pub(crate) config: Arc<Config>,
    pub(crate) record: Record,
    /// The backend that [`Build::wanted`] chose, with its library as the file is now, or why that could not
    /// be read.
    pub(crate) wanted: Result<Build, String>,
    pub(crate) has_state_folder: bool,
    pub(crate) is_activated: bool,
    pub(crate) predecessor: Option<Predecessor>,
}

/// A backend to start.
pub(crate) struct Install {
    pub(crate) build: Build,
    /// Whether the new backend inherits the options of the serving backend.
    pub(crate) keeps_options: bool,
    /// Whether this is a return to an earlier backend, in place of one that has failed.
    pub(crate) is_rollback: bool,
    pub(crate) config: Arc<Config>,
    /// If above 0, watch the backend as a canary for this many partitions, and report the verdict to
    /// [`Machine::canary_judged`].
    pub(crate) canary: usize,
    /// Whether the canary may be slower than the previous backend, so that only a fault fails it.
    pub(crate) may_be_slower: bool,
}

/// Something for the machine's caller to do. Where a variant names a method of [`Machine`], the caller
/// reports the result to that method.
pub(crate) enum Effect {
    /// Write the record to the state folder. Report to [`Machine::saved`].
    Save(Record),
    /// Start a backend in place of the one that serves. Report to [`Machine::installed`].
    Install(Install),
    /// Stop watching the serving backend as a canary.
    EndCanary,
    /// Prove a sample under a key, and give up if [`Machine::is_trying`] becomes false. Report to
    /// [`Machine::trial_ended`].
    Try(Trial),
    /// Scan the key folder now. Report to [`Machine::keys_scanned`].
    Scan,
    /// Apply the machine's current config, which has replaced `old`.
    Configure { old: Arc<Config> },
    /// Tell an operator how a request has ended.
    Answer(Ticket, Result<(), String>),
    /// Write a decision to the log, and count it in the metrics.
    Report(Report),
    /// Ask the predecessor to free its memory. Report to [`Machine::room_given`].
    AskForRoom,
    /// Ask the predecessor to give up the sockets and the state folder. Report to [`Machine::took_over`].
    TakeOver,
    /// Start serving calls.
    Open,
    /// Stop accepting connections, which leaves new ones to the next daemon, and ask clients to disconnect.
    /// Report to [`Machine::connections_closed`].
    Close,
    /// Stop the engine, and free all that the next daemon needs. Exit when the last call has its answer.
    Release,
    /// Exit with this error, before any job has been taken.
    GiveUp(String),
}

/// A decision that operators should hear of.
pub(crate) enum Report {
    /// A backend has passed its trial, and serves.
    Serving {
        is_swap: bool,
    },
    /// A swap or a rollback has been refused.
    Refused(String),
    CanaryPassed,
    /// An earlier backend serves again.
    Setback(Setback),
    /// A build is no longer rejected, because the key under which it failed is at fault.
    Forgiven(Build),
    /// A backend has failed, but keeps serving because no earlier backend can start.
    Stuck(String),
    Reloaded(Result<(), String>),
    KeyProved(KeyName),
    /// A circuit without a sample has had its key read, and put on the devices.
    KeyLoaded(KeyName),
    KeyFailed(KeyName, String),
}

/// Why an earlier backend serves.
#[derive(Clone)]
pub(crate) enum Setback {
    /// The backend that a start wanted cannot be used.
    Fallback(String),
    /// A backend has failed its trial or its canary, or an operator has rolled it back.
    Rollback(String),
}

/// Whether the state folder has the current record.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Saving {
    /// There is no state folder.
    Never,
    Done,
    Due,
    /// `is_outdated` is set if the record has changed again since the write began.
    Writing {
        is_outdated: bool,
    },
    Failed {
        retry_at: Duration,
    },
}

impl Machine {
    pub(crate) fn new(start: Start) -> Self {
        let mut machine = Self {
            now: Duration::ZERO,
            keys: Keys::new(&start.config),
            config: start.config,
            stage: Stage::Starting,
            is_activated: start.is_activated,
            is_draining: false,
            was_told_to_stop: false,
            calls: Calls::default(),
            record: start.record,
            saving: if start.has_state_folder { Saving::Done } else { Saving::Never },
            serving: None,
            change: None,
            requests: VecDeque::new(),
            setback: None,
            doubted: None,
            refused_reload: None,
            predecessor: start.predecessor,
            has_successor: false,
            is_lending: false,
            effects: Vec::new(),
        };
        machine.begin_start(start.wanted);
        machine
    }

    /// Sets the time of the events that follow.
    pub(crate) fn set_time(&mut self, now: Duration) {
        self.now = now;
    }

    /// Everything that should be done after the events so far, in order.
    pub(crate) fn decide(&mut self) -> Vec<Effect> {
        while self.advance_stage() || self.advance_change() || self.save() {}
        self.start_trial();
        std::mem::take(&mut self.effects)
    }

    /// When [`Self::decide`] should be called again even if nothing happens.
    pub(crate) fn next_timeout(&self) -> Option<Duration> {
        let save = match self.saving {
            Saving::Failed { retry_at } => Some(retry_at),
            _ => None,
        };
        let timeouts = self.stop_timeouts().chain(self.keys.retry_times()).chain(save);
        timeouts.filter(|&at| at > self.now).min()
    }

    pub(crate) fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub(crate) fn record(&self) -> &Record {
        &self.record
    }

    pub(crate) fn setback(&self) -> Option<&Setback> {
        self.setback.as_ref()
    }

    pub(crate) fn refused_reload(&self) -> Option<&str> {
        self.refused_reload.as_deref()
    }

    /// The result of [`Effect::Save`].
    pub(crate) fn saved(&mut self, has_succeeded: bool) {
        self.saving = match self.saving {
            Saving::Writing { is_outdated: true } => Saving::Due,
            _ if has_succeeded => Saving::Done,
            _ => Saving::Failed { retry_at: self.now + SAVE_RETRY },
        };
    }

    /// Returns the record for changing, and marks it as needing to be saved.
    fn record_mut(&mut self) -> &mut Record {
        self.saving = match self.saving {
            Saving::Never => Saving::Never,
            Saving::Writing { .. } => Saving::Writing { is_outdated: true },
            _ => Saving::Due,
        };
        &mut self.record
    }

    /// Whether a write of the record is due or under way, and should be waited for. After a write has failed,
    /// nothing waits for the pause before its retry: broken storage must never stop the daemon.
    fn awaits_save(&self) -> bool {
        match self.saving {
            Saving::Writing { .. } => true,
            Saving::Due => self.owns_state(),
            _ => false,
        }
    }

    fn save(&mut self) -> bool {
        let is_due = match self.saving {
            Saving::Failed { retry_at } => self.now >= retry_at,
            saving => saving == Saving::Due,
        };
        let begins = is_due && self.owns_state();
        if begins {
            self.saving = Saving::Writing { is_outdated: false };
            self.effects.push(Effect::Save(self.record.clone()));
        }
        begins
    }

    fn report(&mut self, report: Report) {
        self.effects.push(Effect::Report(report));
    }
}
