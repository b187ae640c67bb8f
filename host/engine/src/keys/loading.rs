//! The work behind the store's steps: measuring a key, reading it, and freeing it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, select_ok};
use proofbay_groth16::CompiledCircuit;
use proofbay_plugin_api::{G1, G2};
use proofbay_runtime::clock;
use proofbay_runtime::executor::{Executor, Fault, KeyId, SharedKey};
use tokio::time::timeout;

use super::{Key, KeyCost, KeySource, KeySpec, MeasuredKey, ReadOptions};
use crate::engine::drop_in_background;
use crate::job::Job;
use crate::scheduler::JobId;
use crate::{BoxError, Engine, Event, Failure, Phase, PhaseEvent, run_detached};

/// How often a backend may fail to give a footprint before the job does.
const FOOTPRINT_ATTEMPTS: usize = 3;

/// A backend's absurd footprint must not overflow the budget's sums.
const MAX_FOOTPRINT_BYTES: u64 = 1 << 56;

/// How long an urgent key waits for a device to give its footprint.
const URGENT_FOOTPRINT_TIMEOUT: Duration = Duration::from_secs(1);

/// How long a job whose key is in memory waits to hear whether the key's file has changed.
const STAT_TIMEOUT: Duration = Duration::from_millis(250);

impl Engine {
    /// Has a key read again if nothing has verified under it, and its file has changed. Storage that
    /// does not answer counts as unchanged.
    pub(crate) async fn check_for_repair(&self, source: &Arc<dyn KeySource>) {
        let name = source.name();
        let source = source.clone();
        if self.read(|scheduler| scheduler.keys.find_unverified(&name).is_some())
            && let Ok(Ok(modified)) =
                timeout(STAT_TIMEOUT, run_detached(move || source.modified())).await
        {
            self.update(|scheduler| scheduler.keys.invalidate_if_repaired(&name, modified));
        }
    }

    /// After a failure under `key`: revokes it if its mapped file has changed, so that nothing else
    /// is blamed.
    pub(crate) async fn check_for_damage(&self, key: &SharedKey) {
        let material = key.material.clone();
        if material.points.is_mapped()
            && let Ok(Ok(true)) =
                timeout(STAT_TIMEOUT, run_detached(move || material.points.has_changed())).await
        {
            self.update(|scheduler| scheduler.key_damaged(key.id));
        }
    }

    /// After a worker's SIGBUS, which any mapped file may have caused: revokes the mapped keys, and has
    /// keys copied from now on. So the next SIGBUS is the backend's own.
    pub(crate) fn stop_mapping_keys(&self) {
        self.update(|scheduler| {
            let mapped = scheduler.keys.all_resident().filter(|(_, key)| key.points().is_mapped());
            for id in Vec::from_iter(mapped.map(|(id, _)| id)) {
                scheduler.keys.may_map = false;
                scheduler.key_damaged(id);
            }
        });
    }

    pub(crate) async fn measure_key(self, key_id: KeyId, id: JobId, job: Arc<Job>) {
        let source = job.key_source();
        let measured = async {
            let compiler = source.clone();
            let circuit = self.work_on_key(source.name(), move || compiler.compile()).await?;
            let cost = self.key_cost(&source.spec(), &circuit).await?;
            Ok((MeasuredKey { source, circuit }, cost))
        };
        let measured = measured.await;
        self.update(|scheduler| scheduler.key_measured(key_id, id, measured));
    }

    pub(crate) async fn read_key(self, id: KeyId, job: Arc<Job>, measured: Option<MeasuredKey>) {
        let (source, circuit) = measured.map(|key| (key.source, key.circuit)).unzip();
        let source = source.unwrap_or_else(|| job.key_source());
        drop(job);
        let evictable = source.is_evictable();
        let backend = self.backend();
        // An urgent key is small, and must not depend on its storage once it is read.
        let may_map =
            evictable && backend.has_workers() && self.read(|scheduler| scheduler.keys.may_map);
        let engine = self.clone();
        let name = source.name();
        let read = move || {
            let name = source.name();
            let modified = source.modified();
            let progress =
                |bytes, total| engine.emit(Event::KeyProgress { name: name.clone(), bytes, total });
            let start = clock();
            let circuit = circuit.map_or_else(|| source.compile(), Ok)?;
            let options = ReadOptions {
                queries: backend.needs_queries(),
                best_form: backend.best_key_form(),
                may_map,
                progress: &progress,
            };
            let parts = source.read_with(circuit, options);
            let end = clock();
            let duration = end - start;
            engine.emit(Event::Phase(PhaseEvent::ending_at(end, duration, Phase::KeyRead)));

            let (material, verifier) = parts?;
            engine.emit(Event::KeyRead { name, duration, form: material.points.form() });
            let shared = SharedKey { id, evictable, material: Arc::new(material) };
            Ok((Arc::new(Key { shared, verifier }), modified))
        };
        let outcome = self.work_on_key(name, read).await;
        self.update(|scheduler| {
            // The backend may have been swapped meanwhile.
            if outcome.as_ref().is_ok_and(|(key, _)| !self.backend().takes(key.points())) {
                scheduler.keys.revoke(id);
            }
            scheduler.key_read(id, outcome);
        });

        // A non-evictable key is urgent, so every device should have it before it is needed.
        if !evictable && let Some(key) = self.lease(|keys| keys.is_current(id).then_some(id)) {
            key.preload_on_all_devices().await;
        }
    }

    /// Runs work that reads a key's files, and publishes its failure.
    async fn work_on_key<T: Send + 'static>(
        &self,
        name: String,
        work: impl FnOnce() -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T, Failure> {
        let outcome = self.0.threads.run_in_new_pool(work).await?.map_err(Failure::from);
        outcome.inspect_err(|error| self.emit(Event::KeyFailed { name, error: error.to_string() }))
    }

    pub(crate) async fn free_key(
        self,
        id: KeyId,
        key: Arc<Key>,
        executors: Vec<Arc<dyn Executor>>,
    ) {
        join_all(executors.iter().map(async |executor| {
            // A worker that has died maps the key until it has been reaped.
            if executor.drop_key(id).await.is_err() {
                executor.shut_down().await;
            }
        }))
        .await;
        drop_in_background(key).await;
        self.update(|scheduler| scheduler.key_freed(id));
    }

    /// The host's memory for a key, and the backend's for every device that may get it.
    pub(crate) async fn key_cost(
        &self,
        spec: &KeySpec,
        circuit: &CompiledCircuit,
    ) -> Result<KeyCost, Failure> {
        let backend = self.backend();
        let overlaps = backend.limits().overlaps;
        let own = KeyCost { bytes: host_bytes(circuit, backend.needs_queries()), streams: false };
        let asked = self.add_footprint(own.bytes, spec, circuit, overlaps);
        // A non-evictable key is small and urgent. It does not wait for a device that is frozen or,
        // without overlap, has a call.
        match (spec.evictable, overlaps) {
            (true, _) => asked.await,
            (false, true) => {
                timeout(URGENT_FOOTPRINT_TIMEOUT, asked).await.unwrap_or(Ok(own)).or(Ok(own))
            }
            (false, false) => Ok(own),
        }
    }

    async fn add_footprint(
        &self,
        own_bytes: u64,
        spec: &KeySpec,
        circuit: &CompiledCircuit,
        overlaps: bool,
    ) -> Result<KeyCost, Failure> {
        let mut attempts = 0;
        loop {
            let (mut executors, devices) = self
                .wait_for(|scheduler| {
                    let able = scheduler.devices().iter().filter(|device| device.takes(spec.kind));
                    let executors: Vec<_> = able.filter_map(|d| d.executor.clone()).collect();
                    match executors.is_empty() {
                        true => scheduler.check_devices(spec.kind).err().map(Err),
                        false => Some(Ok((executors, scheduler.device_count(spec.kind)))),
                    }
                })
                .await?;
            // Where a busy device answers late, all are asked and the first answer counts.
            if overlaps {
                executors.truncate(1);
            }
            match select_ok(executors.iter().map(|executor| executor.footprint(circuit))).await {
                Ok((footprint, _)) => {
                    let backend_bytes = footprint.host_bytes.saturating_mul(devices as u64);
                    let bytes = own_bytes + backend_bytes.min(MAX_FOOTPRINT_BYTES);
                    return Ok(KeyCost { bytes, streams: footprint.streams });
                }
                Err(Fault::ShutDown) => {}
                Err(_) if attempts + 1 < FOOTPRINT_ATTEMPTS => attempts += 1,
                Err(fault) => return Err(Failure::Backend(fault.to_string())),
            }
            // The scheduler hears of an executor's exit a moment after its calls do.
            self.wait_until(|scheduler| {
                scheduler
                    .devices()
                    .iter()
                    .flat_map(|d| &d.executor)
                    .all(|executor| executor.is_alive())
            })
            .await;
        }
    }
}

/// The memory that the host itself takes for a key of `circuit`.
fn host_bytes(circuit: &CompiledCircuit, with_queries: bool) -> u64 {
    let shape = circuit.view();
    let g1_points = shape.domain_size() + shape.variables as usize + shape.in_a.count();
    let queries = g1_points * size_of::<G1>() + shape.in_b.count() * size_of::<G2>();
    // bellperson's verifier keeps 255 multiples of each input's point.
    let verifier = 255 * shape.inputs as usize * size_of::<G1>();
    circuit.buffer().size() + (verifier + if with_queries { queries } else { 0 }) as u64
}
