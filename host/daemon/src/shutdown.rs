//! Which jobs the daemon takes, and how it stops without losing a PoSt.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::RwLock;
use proofbay_filecoin::Kind;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::Status;

use crate::{Daemon, rpc};

/// How long a connection that was accepted last has for its handshake, before it is told to go.
const HANDSHAKE_GRACE: Duration = Duration::from_millis(250);
/// How long clients get to close their connections, and to fetch their last results.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a WinningPoSt may go on after `daemon.shutdown_timeout`.
const WINNING_GRACE: Duration = Duration::from_secs(10);
/// How long any PoSt may go on after that timeout, once a successor takes the new calls.
const HANDED_OVER_GRACE: Duration = Duration::from_secs(600);

/// The daemon's readiness to take jobs, and the work that it must finish before it stops.
#[derive(Default)]
pub(crate) struct Intake {
    /// Read-locked while a job is accepted, so that none slips in after the last is cancelled.
    pub(crate) stage: RwLock<Stage>,
    /// Whether an operator has asked it to take no sealing work.
    pub(crate) is_draining: AtomicBool,
    /// Every job, and every upload of one.
    pub(crate) all_work: TaskTracker,
    /// The jobs that are no WinningPoSts, and the uploads of WindowPoSts.
    pub(crate) long_work: TaskTracker,
    /// Cancelled when the servers should tell their clients to go.
    pub(crate) closed: CancellationToken,
    /// Cancelled when unfinished uploads must not keep the next daemon from starting.
    pub(crate) uploads_ended: CancellationToken,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    #[default]
    Serving,
    /// It takes only PoSts.
    Stopping,
    /// It takes only WinningPoSts. Anything longer would keep them waiting for the next daemon.
    Closing,
    /// A new daemon accepts the connections. Calls that were on their way here are still taken.
    HandedOver,
    /// It takes nothing.
    Stopped,
}

impl Intake {
    pub(crate) fn is_stopping(&self) -> bool {
        *self.stage.read_recursive() != Stage::Serving
    }

    async fn close_after_long_work(&self) {
        loop {
            self.long_work.wait().await;
            let mut stage = self.stage.write();
            if self.long_work.is_empty() {
                return *stage = Stage::Closing;
            }
        }
    }
}

pub(crate) fn stopping() -> Status {
    Status::unavailable("the daemon is stopping; send the job again later")
}

impl Daemon {
    /// Fails if the daemon does not take this kind now.
    pub(crate) fn check_intake(&self, kind: Kind) -> tonic::Result<()> {
        let is_sealing = !rpc::is_post(kind);
        match *self.intake.stage.read_recursive() {
            _ if !self.config().takes(kind) => Err(Status::failed_precondition(
                "this daemon does not take that kind; add it to daemon.kinds, or use another",
            )),
            Stage::Stopping if is_sealing => Err(Status::unavailable(
                "the daemon is stopping, and takes only PoSts; send the job again later",
            )),
            Stage::Closing if kind != Kind::WinningPoSt => Err(stopping()),
            Stage::Stopped => Err(stopping()),
            _ if is_sealing && self.intake.is_draining.load(Ordering::Relaxed) => {
                Err(Status::unavailable(
                    "the daemon is drained, and takes only PoSts until `proofbay resume`; send the job again later",
                ))
            }
            _ => Ok(()),
        }
    }

    /// Lets the jobs finish until the time is up, or `second_signal` comes, and closes the servers.
    pub(crate) async fn shut_down<T: 'static>(
        &self,
        stage: Stage,
        servers: &mut JoinSet<T>,
        second_signal: impl Future<Output = ()>,
    ) {
        let Intake { all_work, long_work, closed, uploads_ended, .. } = &self.intake;
        *self.intake.stage.write() = stage;
        all_work.close();
        long_work.close();
        let limit = self.config().shutdown_timeout;
        let jobs = self.jobs.unfinished().len();
        tracing::info!("stopping; {jobs} jobs have {limit:?} to finish, or until a second signal");

        let mut close_servers = async || {
            closed.cancel();
            let _ =
                timeout(CLOSING_TIMEOUT, async { while servers.join_next().await.is_some() {} })
                    .await;
        };
        let finish = async {
            // With no successor yet, PoSts are taken here for as long as there is long work.
            if stage == Stage::Stopping {
                self.intake.close_after_long_work().await;
            }
            self.connections.stop_accepting.cancel();
            sleep(HANDSHAKE_GRACE).await;
            close_servers().await;
            if stage == Stage::Stopping {
                uploads_ended.cancel();
            }
            all_work.wait().await;
        };
        let run_out = async {
            sleep(limit).await;
            if stage == Stage::HandedOver {
                self.cancel_jobs(|kind| !rpc::is_post(kind));
                sleep(HANDED_OVER_GRACE).await;
            }
            self.cancel_jobs(|kind| kind != Kind::WinningPoSt);
            sleep(WINNING_GRACE).await;
        };
        tokio::select! {
            () = finish => {}
            () = run_out => {}
            () = second_signal => {}
        }
        self.connections.stop_accepting.cancel();
        *self.intake.stage.write() = Stage::Stopped;
        self.cancel_jobs(|_| true);
        let _ = timeout(CLOSING_TIMEOUT, all_work.wait()).await;
        close_servers().await;
    }

    fn cancel_jobs(&self, matches: impl Fn(Kind) -> bool) {
        for job in self.jobs.unfinished().iter().filter(|job| matches(job.kind)) {
            let _ = job.cancelled.set(rpc::STOPPED_MESSAGE);
        }
    }
}
