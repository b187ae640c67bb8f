//! Which calls the daemon takes, holds or passes on, and how it stops without losing one.
//!
//! Curio retries a failed call only a few times, without a pause, and then gives the job up. So the daemon
//! never refuses a call that could succeed after a wait. It holds the call, and later either proves it or
//! passes it on to the next daemon.

use std::time::Duration;

use super::{Effect, Machine};
use crate::config::{Kind, is_post};

/// How long a WinningPoSt may go on after `daemon.shutdown_timeout`.
const WINNING_GRACE: Duration = Duration::from_secs(10);
/// How long any PoSt may go on after `daemon.shutdown_timeout`, if a successor is accepting the new calls.
const HANDED_OVER_GRACE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// The daemon is starting, and holds any calls that arrive.
    Starting,
    Serving,
    /// The daemon has been told to stop. It still accepts PoSts for as long as it has other work to finish.
    Finishing {
        deadline: Duration,
    },
    /// The daemon accepts no more connections, and finishes the jobs that it has.
    Closing {
        deadline: Duration,
        next: Next,
        are_connections_closed: bool,
    },
    /// The daemon's engine has stopped.
    Released {
        next: Next,
    },
}

/// What follows a daemon that closes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Next {
    Nobody,
    /// systemd keeps the sockets, and may start another daemon once this one has been released.
    Restart,
    /// A successor has the sockets. `takes_calls` is false for a successor of release 0.1, which cannot
    /// accept calls that this daemon passes on.
    Successor {
        takes_calls: bool,
    },
}

impl Next {
    fn takes_calls(self) -> bool {
        matches!(self, Self::Restart | Self::Successor { takes_calls: true })
    }
}

/// What to do with a call now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    Take,
    /// Hold the call. The text says what the call waits for.
    Hold(&'static str),
    /// Pass the call on to the next daemon.
    PassOn,
    /// Refuse the call: this daemon is stopping, and no other daemon follows.
    Stopped,
    /// Refuse the call: the config leaves its kind out.
    NotServed,
}

/// The open calls, by kind.
#[derive(Default)]
pub(super) struct Calls {
    /// A call is open from its first bytes until its answer.
    open: [usize; Kind::ALL.len()],
    /// The open calls whose jobs are in the engine.
    taken: [usize; Kind::ALL.len()],
}

impl Machine {
    pub(crate) fn admission(&self, kind: Kind) -> Admission {
        const SUCCESSOR: Admission = Admission::Hold("the next daemon, since this one is stopping");
        match self.stage {
            _ if !self.config.takes(kind) => Admission::NotServed,
            Stage::Starting => Admission::Hold("the daemon to start"),
            Stage::Serving if self.is_draining && !is_post(kind) => {
                Admission::Hold("`proofbay resume` or the next daemon, since this one is drained")
            }
            Stage::Serving => Admission::Take,
            Stage::Finishing { .. } if is_post(kind) && !self.is_overdue(kind) => Admission::Take,
            Stage::Finishing { .. } => SUCCESSOR,
            Stage::Closing { next, .. } => match next {
                Next::Successor { takes_calls: true } => Admission::PassOn,
                _ if self.is_overdue(kind) && next == Next::Restart => SUCCESSOR,
                _ if self.is_overdue(kind) => Admission::Stopped,
                // Only WinningPoSts are still proved. A longer job would delay the restart, and the
                // WinningPoSts on new connections are waiting for that restart.
                Next::Restart if kind != Kind::WinningPoSt => SUCCESSOR,
                Next::Nobody if !is_post(kind) => Admission::Stopped,
                _ => Admission::Take,
            },
            Stage::Released { next } if next.takes_calls() => Admission::PassOn,
            Stage::Released { .. } => Admission::Stopped,
        }
    }

    /// Whether a job must leave the engine, and go through admission again. That holds for any job past its
    /// shutdown deadline. It also holds for a job that has not started running and can be passed on, because
    /// the successor gets this daemon's memory only after this daemon's last job has ended.
    pub(crate) fn must_leave(&self, kind: Kind, has_had_its_turn: bool) -> bool {
        self.is_overdue(kind) || !has_had_its_turn && self.admission(kind) == Admission::PassOn
    }

    pub(crate) fn call_opened(&mut self, kind: Kind) {
        self.calls.open[kind as usize] += 1;
    }

    pub(crate) fn call_answered(&mut self, kind: Kind) {
        self.calls.open[kind as usize] -= 1;
    }

    pub(crate) fn job_taken(&mut self, kind: Kind) {
        self.calls.taken[kind as usize] += 1;
    }

    pub(crate) fn job_left(&mut self, kind: Kind) {
        self.calls.taken[kind as usize] -= 1;
    }

    /// The number of open calls of a kind whose jobs are not in the engine.
    pub(crate) fn held_calls(&self, kind: Kind) -> usize {
        self.calls.open[kind as usize] - self.calls.taken[kind as usize]
    }

    /// Whether calls are being passed on. If so, the process must outlive its release until the next daemon
    /// has answered them.
    pub(crate) fn has_calls_to_pass_on(&self) -> bool {
        let is_waiting =
            |kind| self.held_calls(kind) > 0 && self.admission(kind) == Admission::PassOn;
        Kind::ALL.into_iter().any(is_waiting)
    }

    /// Starts or ends a drain. Returns whether the setting has changed.
    pub(crate) fn set_draining(&mut self, is_draining: bool) -> bool {
        std::mem::replace(&mut self.is_draining, is_draining) != is_draining
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.is_draining
    }

    pub(crate) fn is_stopping(&self) -> bool {
        !matches!(self.stage, Stage::Starting | Stage::Serving)
    }

    pub(crate) fn is_released(&self) -> bool {
        matches!(self.stage, Stage::Released { .. })
    }

    /// Whether this daemon owns the sockets, and with them the state folder.
    pub(crate) fn owns_state(&self) -> bool {
        match self.stage {
            Stage::Starting | Stage::Released { .. } => false,
            Stage::Serving | Stage::Finishing { .. } => true,
            Stage::Closing { next, .. } => !matches!(next, Next::Successor { .. }),
        }
    }

    /// Handles SIGTERM or SIGINT. The first signal lets the jobs finish, and a second ends them at once.
    pub(crate) fn stop(&mut self) {
        let is_first = !std::mem::replace(&mut self.was_told_to_stop, true);
        match self.stage {
            Stage::Serving => {
                self.stage = Stage::Finishing { deadline: self.now + self.config.shutdown_timeout };
            }
            Stage::Closing { next: next @ Next::Successor { .. }, .. } => self.release(next),
            // Only calls that wait for the successor's answers remain, and a first signal lets them finish.
            Stage::Released { next: Next::Successor { .. } } if is_first => {}
            _ => self.abort(),
        }
    }

    /// Ends every job and every held call at once.
    pub(crate) fn abort(&mut self) {
        self.release(Next::Nobody);
    }

    /// Receives the result of [`Effect::Close`]: the calls that were in transit have arrived.
    pub(crate) fn connections_closed(&mut self) {
        if let Stage::Closing { are_connections_closed, .. } = &mut self.stage {
            *are_connections_closed = true;
        }
    }

    pub(super) fn open(&mut self) {
        if self.stage == Stage::Starting {
            self.stage = Stage::Serving;
            self.effects.push(Effect::Open);
        }
    }

    pub(super) fn close(&mut self, next: Next) {
        let deadline = self.deadline().unwrap_or(self.now + self.config.shutdown_timeout);
        let are_connections_closed = match self.stage {
            Stage::Closing { are_connections_closed, .. } => are_connections_closed,
            _ => {
                self.effects.push(Effect::Close);
                false
            }
        };
        self.stage = Stage::Closing { deadline, next, are_connections_closed };
    }

    pub(super) fn give_up(&mut self, cause: String) {
        let cause = match self.is_taking_over() {
            true => format!("the old daemon serves on, since this one cannot: {cause}"),
            false => cause,
        };
        self.effects.push(Effect::GiveUp(cause));
        self.abort();
    }

    /// Whether trials may run. A closing daemon has no use for their verdicts, and they would only delay its
    /// jobs.
    pub(super) fn wants_trials(&self) -> bool {
        matches!(self.stage, Stage::Starting | Stage::Serving | Stage::Finishing { .. })
    }

    /// Moves on to the next stage, if it is time.
    pub(super) fn advance_stage(&mut self) -> bool {
        let long_kinds = || Kind::ALL.into_iter().filter(|&kind| kind != Kind::WinningPoSt);
        match self.stage {
            Stage::Finishing { deadline } => {
                // Without systemd, only a daemon that takes over can answer a held call. So held calls count
                // as work too, which keeps the sockets open for such a daemon until the deadline.
                let calls = if self.is_activated { self.calls.taken } else { self.calls.open };
                let has_work = long_kinds().any(|kind| calls[kind as usize] > 0);
                if self.now < deadline && (has_work || self.has_successor) {
                    return false;
                }
                self.close(if self.is_activated { Next::Restart } else { Next::Nobody });
            }
            Stage::Closing { next, are_connections_closed: true, .. } => {
                let is_busy = |kind: Kind| {
                    let calls = match self.admission(kind) {
                        Admission::Take => self.calls.open,
                        _ => self.calls.taken,
                    };
                    calls[kind as usize] > 0
                };
                if Kind::ALL.into_iter().any(is_busy) || self.awaits_save() {
                    return false;
                }
                self.release(next);
            }
            _ => return false,
        }
        true
    }

    pub(super) fn stop_timeouts(&self) -> impl Iterator<Item = Duration> {
        Kind::ALL.into_iter().filter_map(|kind| self.deadline_for(kind))
    }

    fn release(&mut self, next: Next) {
        if !self.is_released() {
            self.abandon_change();
            self.effects.push(Effect::Release);
        }
        self.stage = Stage::Released { next };
    }

    fn is_overdue(&self, kind: Kind) -> bool {
        self.is_released() || self.deadline_for(kind).is_some_and(|deadline| self.now >= deadline)
    }

    fn deadline(&self) -> Option<Duration> {
        match self.stage {
            Stage::Finishing { deadline } | Stage::Closing { deadline, .. } => Some(deadline),
            _ => None,
        }
    }

    /// When a stopping daemon's jobs of a kind must have ended.
    fn deadline_for(&self, kind: Kind) -> Option<Duration> {
        let grace = match self.stage {
            Stage::Closing { next: Next::Successor { .. }, .. } if is_post(kind) => {
                HANDED_OVER_GRACE
            }
            _ if kind == Kind::WinningPoSt => WINNING_GRACE,
            _ => Duration::ZERO,
        };
        Some(self.deadline()? + grace)
    }
}
