//! The scheduler: a state machine that decides what runs when and where.
//!
//! The scheduler has no threads, clock or I/O. Its caller sets the time, reports what has happened, and
//! then carries out the [`Action`]s that [`Scheduler::decide`] returns. The caller reports each action's
//! result as another event. So a [simulation] can drive the scheduler through any order of events.
//!
//! A job is first decoded. It is [admitted](admission) when there is memory for its key and a witness.
//! Each partition is then [dispatched](dispatch) to a device, and [retried](attempts) until its proof
//! verifies. Finally the proofs are packed into the job's result. An urgent job that is late gets a
//! [backup] and, if that does not help, the [last resort](last_resort).

mod action;
mod admission;
mod attempts;
mod backup;
mod batch_limit;
mod budget;
mod call_times;
mod canary;
mod device;
mod dispatch;
mod early_start;
mod ids;
mod job;
mod keys;
mod last_resort;
mod lifecycle;
mod queue;
mod shortage;
#[cfg(test)]
mod simulation;
mod state;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

pub(crate) use self::action::{Action, Dispatch, Payloads, Task};
pub(crate) use self::attempts::{CallTimes, Verdict};
use self::budget::Budget;
use self::call_times::CallTimeHistory;
pub(crate) use self::ids::{CallId, DeviceId, JobId};
pub(crate) use self::job::Needs;
pub use self::job::{JobTimes, WaitReason};
use self::queue::JobQueue;
pub use self::state::Canary;
pub(crate) use self::state::{BackendLimits, DeviceState};
use self::state::{Call, CanaryRun};
use crate::keys::KeyStore;
use crate::{EngineSettings, Event, JobClass, Kind};

pub(crate) struct Scheduler<P: Payloads> {
    /// The current time, on any monotonic clock.
    now: Duration,
    pub(crate) settings: EngineSettings,
    jobs: JobQueue<P>,
    pub(crate) keys: KeyStore<P::Circuit, P::Key>,
    pub(crate) budget: Budget,
    limits: BackendLimits,
    devices: Vec<DeviceState<P::Executor>>,
    /// The device that proves only backups. A swap does not replace it.
    standby: Option<DeviceState<P::Executor>>,
    call_times: CallTimeHistory,
    canary: Option<CanaryRun>,
    /// An evictable key that is larger than this is not read until the limit is raised.
    pub(crate) key_size_limit: u64,
    /// Calls that have not returned. Those of a replaced backend outlive their devices.
    calls: BTreeMap<CallId, Call>,
    next_call: CallId,
    /// While a replaced backend still holds the devices' memory, only critical calls start.
    handing_over: bool,
    stopped: bool,
    actions: Vec<Action<P>>,
}

impl<P: Payloads> Scheduler<P> {
    /// A scheduler without devices.
    pub(crate) fn new(settings: EngineSettings) -> Self {
        Self {
            now: Duration::ZERO,
            settings,
            jobs: JobQueue::default(),
            keys: KeyStore::default(),
            budget: Budget::new(settings.budget),
            limits: BackendLimits::default(),
            devices: Vec::new(),
            standby: None,
            call_times: CallTimeHistory::default(),
            canary: None,
            key_size_limit: u64::MAX,
            calls: BTreeMap::new(),
            next_call: 0,
            handing_over: false,
            stopped: false,
            actions: Vec::new(),
        }
    }

    /// Sets the time of the events that follow.
    pub(crate) fn set_time(&mut self, now: Duration) {
        self.now = now;
    }

    /// Applies new settings to every decision from now on. Running work is not stopped, except that
    /// turning backups off shuts the standby down.
    pub(crate) fn configure(&mut self, settings: EngineSettings) {
        self.settings = settings;
        self.budget.total = settings.budget;
        if !settings.backups {
            let executor = self.standby.take().and_then(|standby| standby.executor);
            self.actions.extend(executor.map(Action::ShutDown));
        }
    }

    /// Everything that should be done after the events so far, in order.
    pub(crate) fn decide(&mut self) -> Vec<Action<P>> {
        // One step's decision can unblock an earlier step, as when a job fails and frees its memory.
        loop {
            let decided = self.actions.len();
            self.clean_up_ended_jobs();
            self.requeue_jobs_with_stale_keys();
            self.fail_jobs_without_a_device();
            // Backups come before calls. Otherwise a failed partition would be retried first, and its job
            // would no longer appear to need a backup.
            self.start_backups();
            self.dispatch_calls();
            self.replace_silent_executors();
            self.evict_keys_over_budget();
            self.admit_jobs();
            self.start_host_work();
            self.free_unused_keys();
            if self.actions.len() == decided {
                break;
            }
        }
        self.cancel_unwanted_calls();
        self.account_waits();
        std::mem::take(&mut self.actions)
    }

    /// When [`Self::decide`] should be called again even if nothing happens.
    pub(crate) fn next_timeout(&self) -> Option<Duration> {
        let timeouts = self.dispatch_timeouts().chain(self.eviction_timeouts());
        let timeouts = timeouts.chain(self.backup_timeouts()).chain(self.last_resort_timeouts());
        timeouts.filter(|&at| at > self.now).min()
    }

    fn emit_for(&mut self, id: JobId, event: Event) {
        self.actions.push(Action::EmitFor(self.jobs[id].payload.clone(), event));
    }

    /// Publishes an event about a partition's progress, unless the job is a trial.
    fn emit_progress(&mut self, id: JobId, event: Event) {
        if !self.jobs[id].is_trial() {
            self.emit_for(id, event);
        }
    }
}
