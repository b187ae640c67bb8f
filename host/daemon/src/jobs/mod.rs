//! Everything that happens to a call, from its request to its result.
//!
//! A request first needs room in [memory](uploads), and waits [on disk](spool) while there is none. The
//! request then becomes a job, which is [held, proved or passed on](run) as the lifecycle decides.

mod listing;
mod message;
mod record;
mod request;
mod run;
mod spool;
mod table;
mod turns;
mod uploads;

use std::sync::Arc;

use anyhow::Result;
use proofbay_engine::Engine;
use tokio_util::task::TaskTracker;
use tonic::Status;

pub(crate) use self::message::priority;
pub use self::message::{from_message, to_message};
pub(crate) use self::record::{CancelOnDrop, JobRecord};
pub(crate) use self::run::{Arrival, Wants};
use self::spool::Spools;
use self::table::JobTable;
use self::turns::Turns;
use self::uploads::Uploads;
use crate::config::{Kind, StateConfig, kind_name};
use crate::lifecycle::Lifecycle;
use crate::lifecycle::machine::Admission;
use crate::net::relay::{self, Relay};
use crate::observe::history::History;

/// The most calls of one kind that can wait outside the queue.
const MAX_HELD: usize = 4096;

pub(crate) struct Jobs {
    lifecycle: Arc<Lifecycle>,
    engine: Engine,
    pub(crate) table: JobTable,
    pub(crate) history: Option<History>,
    pub(crate) uploads: Uploads,
    pub(crate) spools: Spools,
    /// The lines in which jobs wait to enter the engine's queue, one for each kind and priority.
    turns: Turns<(Kind, proofbay_plugin_api::Priority)>,
    relay: Relay,
    /// The task of each job.
    pub(crate) tasks: TaskTracker,
}

/// A guard that makes the lifecycle count a call as open, from the call's first bytes until the guard is
/// dropped.
pub(crate) struct OpenCall {
    lifecycle: Arc<Lifecycle>,
    kind: Kind,
}

impl Jobs {
    /// A backend must have started.
    pub(crate) fn new(lifecycle: Arc<Lifecycle>, relay: Relay) -> Result<Arc<Self>> {
        let table = JobTable::new();
        let folder = lifecycle.state.path();
        let history = lifecycle.config().startup.state.clone().map(|state| {
            let state = StateConfig { folder: folder.map_or(state.folder, Into::into), ..state };
            History::start(state, table.prefix, lifecycle.metrics.history_errors.clone())
        });
        let engine = lifecycle.engine().clone();
        let jobs = Arc::new(Self {
            table,
            history: history.transpose()?,
            uploads: Uploads::new(engine.clone()),
            spools: Spools::new(folder.map_or_else(std::env::temp_dir, Into::into)),
            turns: Turns::default(),
            relay,
            tasks: TaskTracker::new(),
            engine,
            lifecycle,
        });
        let subscriber = Arc::downgrade(&jobs);
        jobs.engine.subscribe(move |event| {
            subscriber.upgrade().inspect(|jobs| jobs.table.observe(event));
        });
        Ok(jobs)
    }

    /// Registers a new call. Fails if waiting could never get the call served, or if too many calls of its
    /// kind are waiting already.
    pub(crate) fn open_call(&self, kind: Kind) -> tonic::Result<OpenCall> {
        self.lifecycle.update_quietly(|machine| {
            refusal(machine.admission(kind)).map_or(Ok(()), Err)?;
            if machine.held_calls(kind) >= MAX_HELD {
                return Err(self.no_room(format!(
                    "{MAX_HELD} calls of that kind are waiting already; try again later"
                )));
            }
            machine.call_opened(kind);
            Ok(OpenCall { lifecycle: self.lifecycle.clone(), kind })
        })
    }

    pub(crate) fn no_room(&self, cause: String) -> Status {
        self.lifecycle.metrics.refused.inc();
        Status::resource_exhausted(cause)
    }

    /// Logs and counts a request that never became a job.
    pub(crate) fn note_refusal(
        &self,
        kind: Option<Kind>,
        request_id: Option<&str>,
        status: &Status,
    ) {
        tracing::warn!(
            request_id,
            kind = kind.map(kind_name),
            "refused a job: {}",
            status.message()
        );
        kind.inspect(|&kind| self.lifecycle.metrics.count_refusal(kind));
    }
}

fn refusal(admission: Admission) -> Option<Status> {
    match admission {
        Admission::NotServed => Some(Status::failed_precondition(
            "this daemon does not take that kind; add it to daemon.kinds, or use another",
        )),
        Admission::Stopped => Some(relay::stopped()),
        Admission::Take | Admission::Hold(_) | Admission::PassOn => None,
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.lifecycle.update_quietly(|machine| machine.call_answered(self.kind));
    }
}
