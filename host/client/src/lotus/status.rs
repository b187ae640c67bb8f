//! What the worker tells the miner about itself, and when it may exit. This has no socket and no clock.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use uuid::Uuid;

use super::task::Task;
use crate::proto::control::State;

/// The miner polls `Session` every 10 s. After this long, a miner that has not polled has forgotten the
/// worker, and one that was about to send a call has done so.
const MINER_REACTION: Duration = Duration::from_secs(12);

pub(super) struct Status {
    /// The tasks that the daemon served when it last served any.
    tasks: Vec<Task>,
    /// Why the daemon or the folder cannot take a call now.
    pause: Option<String>,
    is_stopping: bool,
    calls: HashMap<Uuid, Progress>,
    /// When the miner last asked for `Session`, unless it was then told that the worker has closed.
    last_asked: Option<Instant>,
    /// When the miner last had a reason to send a call: an open session, or a result. A result frees a
    /// slot, and the miner fills it with a call that it has already assigned, even to a paused worker.
    last_invitation: Option<Instant>,
    /// How often the miner has asked for `Info`, as it does when it takes a worker on.
    pub(super) info_calls: u64,
}

/// The state of a call whose result has not been delivered.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    /// Whether the daemon has the call, or is about to, and has never failed it.
    pub(super) is_proving: bool,
    /// Whether another process could finish the call.
    pub(super) is_stored: bool,
}

/// The answer to the miner's `Session`.
#[derive(Debug, PartialEq)]
pub(super) enum Session {
    Open,
    /// The miner sends no call until the session is open again.
    Paused(String),
    /// The miner forgets the worker.
    Closed,
}

impl Default for Status {
    fn default() -> Self {
        Self {
            tasks: Vec::new(),
            pause: Some("the daemon has not answered yet".into()),
            is_stopping: false,
            calls: HashMap::new(),
            last_asked: None,
            last_invitation: None,
            info_calls: 0,
        }
    }
}

impl Status {
    /// Takes note of the daemon and the folder, and returns why they cannot take a call.
    pub(super) fn observe(&mut self, daemon: Result<State>, folder: Result<()>) -> Option<String> {
        let daemon_problem = match daemon {
            Ok(state) => self.observe_daemon(&state),
            Err(error) => Some(format!("the daemon does not answer: {error:#}")),
        };
        self.pause = daemon_problem.or(folder.err().map(|error| format!("{error:#}")));
        self.pause.clone()
    }

    /// A task is offered while the daemon serves its kind, even if the kind is not ready. The miner looks
    /// for work when a pause ends, but not when a worker's tasks change.
    fn observe_daemon(&mut self, state: &State) -> Option<String> {
        let kinds = Task::ALL.into_iter().filter_map(|task| {
            Some((task, state.kinds.iter().find(|kind| kind.kind == task.daemon_kind())?))
        });
        let served: Vec<_> = kinds.clone().filter(|(_, kind)| kind.served).collect();
        if !served.is_empty() {
            self.tasks = served.iter().map(|&(task, _)| task).collect();
        }
        let reasons: Vec<_> = kinds.map(|(_, kind)| kind.to_string()).collect();
        let is_ready = served.iter().any(|(_, kind)| kind.ready);
        (!is_ready).then(|| format!("the daemon can prove neither task ({})", reasons.join("; ")))
    }

    pub(super) fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    /// Answers the miner's poll.
    pub(super) fn session(&mut self, now: Instant) -> Session {
        let session = match &self.pause {
            _ if self.is_stopping && self.calls.is_empty() => Session::Closed,
            _ if self.is_stopping => Session::Paused("the worker is stopping".into()),
            Some(cause) => Session::Paused(cause.clone()),
            None => Session::Open,
        };
        self.last_asked = (session != Session::Closed).then_some(now);
        if session == Session::Open {
            self.last_invitation = Some(now);
        }
        session
    }

    /// The miner takes on only a worker whose session is open.
    pub(super) fn is_open(&self) -> bool {
        self.pause.is_none() && !self.is_stopping
    }

    pub(super) fn is_proving(&self) -> bool {
        self.calls.values().any(|call| call.is_proving)
    }

    pub(super) fn update_call(&mut self, call: Uuid, change: impl FnOnce(&mut Progress)) {
        change(self.calls.entry(call).or_insert(Progress { is_proving: false, is_stored: false }));
    }

    pub(super) fn end_call(&mut self, call: Uuid, now: Instant) {
        self.calls.remove(&call);
        self.last_invitation = Some(now);
    }

    pub(super) fn open_calls(&self) -> usize {
        self.calls.len()
    }

    pub(super) fn stop(&mut self) {
        self.is_stopping = true;
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    /// Whether a stopping worker may exit. `is_late` means that the shutdown timeout has passed.
    pub(super) fn may_exit(&self, is_late: bool, now: Instant) -> bool {
        let is_over =
            |event: Option<Instant>| event.is_none_or(|then| now >= then + MINER_REACTION);
        // A call that found the port closed would count as refused.
        is_over(self.last_invitation)
            && match self.calls.is_empty() {
                // Otherwise the miner would list the worker as disabled until its own restart.
                true => is_over(self.last_asked),
                false => is_late && self.calls.values().all(|call| call.is_stored),
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::control::Readiness;

    /// Whether the daemon serves each task, and whether it is ready for it.
    fn daemon(tasks: [(bool, bool); 2]) -> Result<State> {
        let readiness = |(task, (served, ready)): (Task, _)| Readiness {
            kind: task.daemon_kind().into(),
            served,
            ready,
            ..Readiness::default()
        };
        let kinds = Task::ALL.into_iter().zip(tasks).map(readiness).collect();
        Ok(State { kinds, ..State::default() })
    }

    #[test]
    fn the_worker_offers_what_the_daemon_serves_and_pauses_while_none_of_it_is_ready() {
        let mut status = Status::default();
        assert!(!status.is_open());
        assert!(status.observe(daemon([(true, false), (true, true)]), Ok(())).is_none());
        assert!(status.is_open() && status.tasks() == Task::ALL);
        for daemon in [
            daemon([(true, false), (false, true)]),
            daemon([(false, false), (false, false)]),
            Err(anyhow::anyhow!("away")),
        ] {
            status.observe(daemon, Ok(()));
            assert!(matches!(status.session(Instant::now()), Session::Paused(_)));
            assert_eq!(status.tasks(), [Task::Commit2]);
        }
    }

    #[test]
    fn a_stop_waits_for_calls_on_their_way_for_open_ones_and_for_the_miner_to_hear_of_it() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let call = Uuid::new_v4();
        let mut status = Status::default();
        status.observe(daemon([(true, true); 2]), Ok(()));
        assert_eq!(status.session(at(0)), Session::Open);
        status.update_call(call, |call| call.is_proving = true);
        status.stop();
        assert!(matches!(status.session(at(1)), Session::Paused(_)));
        assert!(!status.may_exit(true, at(100)), "the call exists only in memory");

        status.update_call(call, |call| call.is_stored = true);
        assert!(!status.may_exit(false, at(100)) && !status.may_exit(true, at(11)));
        assert!(status.may_exit(true, at(12)));

        status.end_call(call, at(20));
        assert_eq!(status.session(at(21)), Session::Closed);
        assert!(!status.may_exit(true, at(31)), "the result may have released another call");
        assert!(status.may_exit(false, at(32)));
    }

    #[test]
    fn an_idle_worker_stays_until_the_miner_has_heard_of_the_stop_or_has_stopped_polling() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut status = Status::default();
        assert!(matches!(status.session(at(0)), Session::Paused(_)));
        status.stop();
        assert!(!status.may_exit(true, at(11)) && status.may_exit(false, at(12)));
        assert_eq!(status.session(at(10)), Session::Closed);
        assert!(status.may_exit(false, at(10)));
    }
}
