//! The state machine that decides the daemon's lifecycle.
//!
//! It has no threads, clock or I/O. Its caller sets the time, tells it what has happened, and then
//! carries out the [`Effect`]s that [`Machine::decide`] returns. Each effect's result comes back
//! through the method that the effect names. So a simulation can drive several machines through any
//! order of events, and kill one at any step.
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
    /// On any monotonic clock.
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
    /// Why the backend that serves is not the one that a start wanted, or that served before it.
    setback: Option<Setback>,
    /// A build that a start has rejected for failing under a key, with that key. If the backend before
    /// fails under the key too, the key is at fault, and the build is forgiven.
    doubted: Option<(Build, KeyName)>,
    /// Why the latest reload was refused, unless it was applied.
    refused_reload: Option<String>,

    /// The daemon that this one replaces, for as long as that has the memory of its keys.
    predecessor: Option<Predecessor>,
    /// Whether a new daemon is starting beside this one.
    has_successor: bool,
    /// Whether the large keys have left memory, to make room for that daemon's trials.
    is_lending: bool,
    effects: Vec<Effect>,
}

/// What a daemon knows before it has started anything.
pub(crate) struct Start {
    pub(crate) config: Arc<Config>,
    pub(crate) record: Record,
    /// The library that [`Record::wanted`] names, as its file is now.
    pub(crate) wanted: Result<Build, String>,
    pub(crate) has_state_folder: bool,
    pub(crate) is_activated: bool,
    pub(crate) predecessor: Option<Predecessor>,
}

/// A backend to start.
pub(crate) struct Install {
    pub(crate) build: Build,
    /// Whether it takes the options of the backend that serves.
    pub(crate) keeps_options: bool,
    /// Whether it replaces a backend that has failed.
    pub(crate) is_return: bool,
    pub(crate) config: Arc<Config>,
    /// If above 0, watch so many of its partitions: `canary_judged`.
    pub(crate) canary: usize,
    /// Whether only a fault fails those.
    pub(crate) may_be_slower: bool,
}

/// Something for the machine's caller to do. Where a method is named, it takes the result.
pub(crate) enum Effect {
    /// Write the record to the state folder: `saved`.
    Save(Record),
    /// Start a backend in place of the one that serves: `installed`.
    Install(Install),
    /// Let the backend serve on like any other.
    EndCanary,
    /// Prove a sample under a key, for as long as [`Machine::is_trying`] it: `trial_ended`.
    Try(Trial),
    /// Look at the key folder now: `keys_scanned`.
    Scan,
    /// Put the config, which has replaced `old`, into effect.
    Configure { old: Arc<Config> },
    /// Tell an operator how a request has ended.
    Answer(Ticket, Result<(), String>),
    /// Log and count.
    Report(Report),
    /// Ask the predecessor to free its memory: `room_given`.
    AskForRoom,
    /// Have the predecessor give up the sockets and the state: `took_over`.
    TakeOver,
    /// Take calls.
    Open,
    /// Leave new connections to the next daemon, and tell clients to go: `connections_closed`.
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
    /// A backend has failed, and serves on because no earlier one starts.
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

/// How far the state folder has the record.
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

    /// The record, for a change to it.
    fn record_mut(&mut self) -> &mut Record {
        self.saving = match self.saving {
            Saving::Never => Saving::Never,
            Saving::Writing { .. } => Saving::Writing { is_outdated: true },
            _ => Saving::Due,
        };
        &mut self.record
    }

    /// Whether a write is worth waiting for. One that has failed is not: storage never stops the daemon.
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
