//! One call to an executor, for one partition or a batch.

use std::sync::atomic::Ordering;

use proofbay_runtime::clock;
use proofbay_runtime::executor::{CallPhase, ProveCall, Witnesses};
use tokio_util::sync::CancellationToken;

use crate::engine::EnginePayloads;
use crate::scheduler::{CallTimes, Dispatch, Task};
use crate::{Engine, Phase, PhaseEvent};

impl Engine {
    pub(crate) async fn call_backend(
        self,
        dispatch: Dispatch<EnginePayloads>,
        cancel: CancellationToken,
    ) {
        let Dispatch { call, first_job, device, ordinal, executor, key, class, mut tasks } =
            dispatch;
        let priority = class.priority;
        let _cancel_on_return = cancel.clone().drop_guard();

        for task in &tasks {
            task.job.attempt.fetch_max(task.attempt, Ordering::Relaxed);
        }
        let engine = self.clone();
        let Task { ref job, partition, attempt, .. } = tasks[0];
        let job = job.clone();
        let emit = move |phase, end, duration| {
            let event = PhaseEvent {
                job: Some(job.name.clone()),
                partition: Some(partition),
                attempt: Some(attempt),
                device: Some(ordinal),
                ..PhaseEvent::ending_at(end, duration, phase)
            };
            engine.emit_phase(&job, event);
        };
        let emit_part = emit.clone();
        let engine = self.clone();
        let on_phase = Box::new(move |CallPhase { name, end, duration }| {
            // The scheduler watches for progress only in urgent jobs, so other jobs do not report it.
            if class.has_deadline || class.is_backed_up {
                engine.update(|scheduler| scheduler.call_advanced(call));
            }
            emit_part(name.map_or(Phase::KeyUpload, Phase::Backend), end, duration);
        });

        let prove = |witnesses| {
            let key = key.shared.clone();
            executor.prove(ProveCall { key, witnesses, priority, cancel, on_phase })
        };
        let outcome = match tasks[0].witness.begun.take() {
            None => {
                prove(Witnesses::Batch(tasks.iter().map(|task| task.witness.whole()).collect()))
                    .await
            }
            Some(begun) => {
                let proving = prove(Witnesses::Growing(begun.partial()));
                let (whole, outcome) =
                    tokio::join!(self.finish_witness(first_job, &tasks[0], begun), proving);
                tasks[0].witness.whole = whole;
                outcome
            }
        };
        match &outcome {
            Err(fault) if fault.is_bus_error() => self.stop_mapping_keys(),
            Err(_) => self.check_for_damage(&key.shared).await,
            Ok(_) => {}
        }
        drop(key);
        let outcome = outcome.map(|proved| {
            emit(Phase::Call, clock(), proved.proving);
            for (task, proof) in tasks.iter_mut().zip(proved.proofs) {
                task.witness.raw_proof = Some(proof);
            }
            CallTimes { loading: proved.loading, proving: proved.proving }
        });
        // The tasks may hold the last references to their jobs. Keep the jobs alive here, so that they
        // are not dropped under the scheduler's lock.
        let _jobs: Vec<_> = tasks.iter().map(|task| task.job.clone()).collect();
        // This may call the backend, so it is done outside the scheduler's lock.
        let memory = executor.memory();
        self.update(|scheduler| {
            scheduler.device_memory_seen(device, memory);
            let device_keys = executor.is_alive().then(|| executor.loaded_keys());
            scheduler.call_ended(call, tasks, outcome, device_keys.as_deref());
        });
    }
}
