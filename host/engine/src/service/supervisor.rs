//! Keeping a worker on every device, and changing the backend under a running engine.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::backend::{Backend, Placement};
use super::seat::Seat;
use super::{BackendChoice, BackendStatus, Engine, Failure, Kind};
use crate::worker::{Fault, Worker};

/// The pause before a restart. It is none at first, and then doubles from the first to the second.
const BACK_OFF: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(10)];
/// A worker that lives so long, or gives a good proof, ends the back-off.
const STEADY: Duration = Duration::from_secs(60);
/// How long a retired device waits for its next trial.
const RETIREMENT: Duration = Duration::from_secs(300);
/// How long the calls of a replaced backend may go on. Then the new one does them again.
const HANDOVER: Duration = Duration::from_secs(5);

impl Engine {
    /// Replaces the backend. The new one gets work only once its devices have given the known
    /// answer; if fewer do than work now, the old one serves on. No job is lost, and no key read again.
    pub async fn swap(&self, choice: BackendChoice) -> Result<BackendStatus, Failure> {
        let engine = self.clone();
        // In a task of its own, so that a caller who leaves does not leave it half done.
        let swap = tokio::spawn(async move {
            let _alone = engine.0.swapping.lock().await;
            let (old, working) = engine.0.board.read(|state| {
                (
                    state.backend.clone(),
                    state.seats.iter().filter(|seat| !seat.is_retired()).count(),
                )
            });
            let backend = Backend::probe(choice, Some(&old), engine.0.known_answer.clone()).await?;
            let backend = Arc::new(backend);
            engine.install(&backend, working).await.map(|()| backend.status())
        });
        swap.await.unwrap_or(Err(Failure::Stopped))
    }

    /// Gives every retired device a trial now.
    pub fn recall_retired(&self) {
        self.0.board.update(|state| state.seats.iter_mut().for_each(Seat::put_on_trial));
    }

    /// For a job that cannot wait for a trial: if all its devices are retired, they have one now.
    pub(super) fn last_resort(&self, kind: Kind) {
        if self.0.board.read(|state| state.has_hope(kind).is_err()) {
            self.recall_retired();
        }
    }

    /// Ends every worker, and waits for them to go.
    pub async fn stop(&self) {
        let seats = self.0.board.update(|state| std::mem::take(&mut state.seats));
        join_all(seats.iter().filter_map(|seat| seat.worker.as_deref()).map(dismiss)).await;
    }

    /// Makes `backend` the one that serves, if at least `needed` of its devices work, or all.
    pub(super) async fn install(
        &self,
        backend: &Arc<Backend>,
        needed: usize,
    ) -> Result<(), Failure> {
        static NEXT_SEAT: AtomicU64 = AtomicU64::new(0);

        let placements = backend.placements()?;
        let start_all = || join_all(placements.iter().map(|device| backend.start_worker(device)));
        let mut workers = start_all().await;
        if workers.iter().any(|worker| worker.as_ref().is_err_and(Fault::is_out_of_memory)) {
            join_all(workers.iter().flatten().map(|worker| dismiss(worker))).await;
            self.vacate_devices().await;
            workers = start_all().await;
        }
        let failures = placements.iter().zip(&workers).filter_map(|(placement, worker)| {
            let Placement { ordinal, hardware, .. } = placement;
            Some(format!("device {ordinal} ({}): {}", hardware.name, worker.as_ref().err()?))
        });
        let failures: Vec<_> = failures.collect();
        if workers.len() - failures.len() < needed.clamp(1, workers.len()) {
            join_all(workers.iter().flatten().map(|worker| dismiss(worker))).await;
            self.0.board.update(|state| state.handing_over = false);
            return Err(Failure::Backend(failures.join("; ")));
        }
        failures.iter().for_each(|failure| tracing::error!("serving without {failure}"));

        let seat = |(placement, worker)| {
            Seat::new(NEXT_SEAT.fetch_add(1, Ordering::Relaxed), placement, worker)
        };
        let seats: Vec<_> = placements.into_iter().zip(workers).map(seat).collect();
        self.0
            .residents
            .ready()
            .iter()
            .for_each(|(key, _)| key.is_shunned.store(false, Ordering::Relaxed));
        let ids: Vec<_> = seats.iter().map(|seat| seat.id).collect();
        let old = self.0.board.update(|state| {
            (state.backend, state.handing_over) = (backend.clone(), true);
            std::mem::replace(&mut state.seats, seats)
        });
        for id in ids {
            tokio::spawn(self.clone().supervise(backend.clone(), id));
        }
        join_all(old.iter().filter_map(|seat| seat.worker.as_deref()).map(|worker| async {
            let _ = timeout(HANDOVER, worker.idle()).await;
            dismiss(worker).await;
        }))
        .await;
        self.0.board.update(|state| state.handing_over = false);

        self.reprice_keys().await;
        Ok(())
    }

    /// For a card that the serving backend has filled: holds ordinary work back, and has the workers
    /// drop their large keys, so that another backend has room to give its known answer.
    async fn vacate_devices(&self) {
        let workers: Vec<_> = self.0.board.update(|state| {
            state.handing_over = true;
            state.seats.iter().filter_map(|seat| seat.ready_worker().cloned()).collect()
        });
        for (key, _) in self.0.residents.ready().iter().filter(|(key, _)| !key.pinned) {
            join_all(workers.iter().map(|worker| worker.forget(key.id))).await;
        }
    }

    /// Replaces a seat's worker whenever it ends, until the seat is gone.
    async fn supervise(self, backend: Arc<Backend>, id: u64) -> Option<()> {
        let (board, mut pause) = (&self.0.board, Duration::ZERO);
        let placement = board.seat(id)?.placement.clone();
        let device = placement.ordinal;
        loop {
            let (worker, proofs) = board.seat(id).map(|seat| (seat.worker.clone(), seat.proofs))?;
            if let Some(worker) = worker {
                let start = Instant::now();
                // Until the backend before has let go of the device, only small keys are tried.
                self.stock(id, &worker, |key| key.pinned).await;
                board.until(|state| (!state.handing_over).then_some(())).await;
                self.stock(id, &worker, |_| true).await;
                let fault = worker.ended().await;
                let served = board.update_seat(id, |seat| {
                    if let Fault::Died(_) = fault {
                        tracing::error!(device, "{fault}; starting another");
                        seat.trouble = Some(fault.to_string());
                    }
                    seat.proofs > proofs
                })?;
                if served || start.elapsed() > STEADY {
                    pause = Duration::ZERO;
                }
                worker.gone().await;
                board.update_seat(id, |seat| seat.worker = None)?;
            }

            sleep(pause).await;
            pause = (2 * pause).clamp(BACK_OFF[0], BACK_OFF[1]);
            let recalled = board.until(|state| {
                state.seats.iter().all(|seat| seat.id != id || !seat.is_retired()).then_some(())
            });
            let _ = timeout(RETIREMENT, recalled).await;
            board.update_seat(id, Seat::put_on_trial)?;

            let started = backend.start_worker(&placement).await;
            if let Ok(worker) = &started {
                self.stock(id, worker, |key| key.pinned).await;
            }
            let seated = board.update_seat(id, |seat| match &started {
                Ok(_) if seat.is_retired() => false,
                Ok(worker) => {
                    tracing::info!(device, worker = worker.pid, "the device works again");
                    (seat.worker, seat.restarts) = (Some(worker.clone()), seat.restarts + 1);
                    true
                }
                Err(fault) => {
                    tracing::error!(device, "the device cannot start: {fault}");
                    // A driver may take a while to recover, and a lack of memory is another program's doing.
                    match pause == BACK_OFF[1] && !fault.is_out_of_memory() {
                        true => seat.strike(fault.to_string()),
                        false => seat.trouble = Some(fault.to_string()),
                    }
                    false
                }
            });
            if let (Ok(worker), None | Some(false)) = (started, seated) {
                dismiss(&worker).await;
            }
        }
    }
}

async fn dismiss(worker: &Worker) {
    worker.end(Fault::Dismissed);
    worker.gone().await;
}
