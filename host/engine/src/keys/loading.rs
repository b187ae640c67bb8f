//! The work that the key store's state changes stand for: estimating a key, reading it, and freeing it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use proofbay_keys::{KeyForm, ReadError, ReadOptions};
use proofbay_plugin_api::Loading;
use proofbay_runtime::clock;
use proofbay_runtime::executor::{Executor, KeyId, SharedKey};
use tokio::time::timeout;

use super::{EstimatedKey, Key, KeyCost, KeySource};
use crate::engine::drop_in_background;
use crate::job::SubmittedJob;
use crate::scheduler::JobId;
use crate::{
    BoxError, Engine, Event, Failure, JobClass, Phase, PhaseEvent, memory_limit, run_detached,
};

/// How long to wait for storage to say whether a loaded key's file has changed.
const STAT_TIMEOUT: Duration = Duration::from_millis(250);

impl Engine {
    /// Invalidates a loaded key if no proof has verified under it and its file has changed, so that the
    /// repaired file is read. If storage does not answer in time, the file counts as unchanged.
    pub(crate) async fn check_for_repair(&self, source: &Arc<dyn KeySource>) {
        let name = source.name();
        let source = source.clone();
        if self.read(|scheduler| scheduler.keys.find_unverified(&name).is_some())
            && let Ok(Ok(modified)) =
                timeout(STAT_TIMEOUT, run_detached(move || source.files().modified())).await
        {
            self.update(|scheduler| scheduler.keys.invalidate_if_repaired(&name, modified));
        }
    }

    /// Revokes each loaded key whose mapped file has been truncated or overwritten, and publishes an
    /// [`Event::KeyChanged`] for it. If storage does not answer within a moment, the file counts as
    /// unchanged.
    pub async fn check_mapped_keys(&self) {
        let mapped = self.read(|scheduler| {
            let mapped = scheduler.keys.all_resident().filter(|(_, key)| key.points().is_mapped());
            Vec::from_iter(mapped.map(|(id, _)| id))
        });
        let lease = |id| self.lease(|keys| keys.contains(id).then_some(id));
        let leases = Vec::from_iter(mapped.into_iter().filter_map(lease));
        join_all(leases.iter().map(|lease| self.check_for_damage(&lease.key.shared))).await;
    }

    /// Revokes `key` if its mapped file has changed. This is called after each failure under a key, so
    /// that neither the device nor the request is blamed for a damaged file.
    pub(crate) async fn check_for_damage(&self, key: &SharedKey) {
        let material = key.material.clone();
        if material.points.is_mapped()
            && let Ok(Ok(true)) =
                timeout(STAT_TIMEOUT, run_detached(move || material.points.has_changed())).await
        {
            self.update(|scheduler| scheduler.key_damaged(key.id));
        }
    }

    /// Called after a worker has died of SIGBUS, which any mapped file may have caused. Revokes the
    /// mapped keys. From now on keys are copied if there is room, and another SIGBUS is blamed on the
    /// backend.
    pub(crate) fn stop_mapping_keys(&self) {
        self.update(|scheduler| {
            let mapped = scheduler.keys.all_resident().filter(|(_, key)| key.points().is_mapped());
            let mapped = Vec::from_iter(mapped.map(|(id, _)| id));
            if !mapped.is_empty() && std::mem::take(&mut scheduler.keys.may_map) {
                scheduler.keys.forget_costs();
                mapped.into_iter().for_each(|id| scheduler.key_damaged(id));
            }
        });
    }

    pub(crate) async fn estimate_key(self, key_id: KeyId, id: JobId, job: Arc<SubmittedJob>) {
        let source = job.key_source();
        let must_copy = self.update(|scheduler| scheduler.keys.not_mappable.remove(&source.name()));
        let estimated = self.compile_and_estimate(source, job.class, !must_copy).await;
        self.update(|scheduler| scheduler.key_estimated(key_id, id, estimated));
    }

    pub(super) async fn compile_and_estimate(
        &self,
        source: Arc<dyn KeySource>,
        class: JobClass,
        may_map: bool,
    ) -> Result<(EstimatedKey, KeyCost), Failure> {
        let spec = source.spec(class);
        let forms = self.backend().key_forms();
        let own_source = source.clone();
        let compile = move || {
            Ok((own_source.compile()?, may_map && own_source.files().form_for(forms).is_prepared()))
        };
        let (circuit, is_mappable) = self.work_on_key(source.name(), compile).await?;
        let cost =
            self.key_cost(&spec, &circuit, is_mappable && self.should_map(&spec, &circuit)).await;
        if let Err(failure @ Failure::NoDeviceFits { .. }) = &cost {
            self.emit(Event::KeyFailed { name: spec.name, failure: failure.clone() });
        }
        Ok((EstimatedKey { source, circuit }, cost?))
    }

    pub(crate) async fn read_key(
        self,
        id: KeyId,
        job: Arc<SubmittedJob>,
        estimated: Option<EstimatedKey>,
    ) {
        let (source, circuit) = estimated.map(|key| (key.source, key.circuit)).unzip();
        let source = source.unwrap_or_else(|| job.key_source());
        drop(job);
        let spec = self.read(|scheduler| scheduler.keys[id].spec.clone());
        let evictable = spec.is_evictable();
        let backend = self.backend();
        let lockable_bytes = self.read(|scheduler| match scheduler.keys[id].cost.mapped_bytes {
            0 => Loading::IN_MEMORY,
            // A program that uses the library can set a budget larger than the machine's memory.
            _ => scheduler.keys[id].lockable_bytes.min(memory_limit() / 2),
        });
        let may_copy = lockable_bytes == Loading::IN_MEMORY;
        let engine = self.clone();
        let name = source.name();
        let read = move || {
            let name = source.name();
            let files = source.files();
            let modified = files.modified();
            let progress =
                |bytes, total| engine.emit(Event::KeyProgress { name: name.clone(), bytes, total });
            let start = clock();
            let circuit = circuit.map_or_else(|| source.compile(), Ok)?;
            let mut options = ReadOptions::default();
            options.queries = backend.needs_queries();
            options.forms = backend.key_forms();
            options.may_copy = may_copy;
            options.progress = &progress;
            if !may_copy || engine.should_map(&spec, &circuit) {
                // SAFETY: `should_map` has returned true, either just now or when the key was estimated
                // as a mapped file. So either only worker processes read the points, or the program has
                // promised, through `EngineSettings::map_large_keys`, that the file is not truncated or written
                // to.
                unsafe { options.map_prepared() };
            }
            if options.forms.best == KeyForm::Derived
                && !files.form_for(options.forms).is_prepared()
                && let Some(command) = source.prepare_command()
            {
                tracing::info!("`{command}` would make its start and its proofs faster");
            }
            let parts = files.read(circuit, options);
            let end = clock();
            let duration = end - start;
            engine.emit(Event::Phase(PhaseEvent::ending_at(end, duration, Phase::KeyRead)));

            let (material, verifier) = match parts {
                Err(ReadError::NotMappable) => return Ok(None),
                parts => parts?,
            };
            engine.emit(Event::KeyRead { name, duration, form: material.points.form() });
            let shared = SharedKey { id, evictable, lockable_bytes, material: Arc::new(material) };
            Ok(Some((Arc::new(Key { shared, verifier, files }), modified)))
        };
        let Some(outcome) = self.work_on_key(name, read).await.transpose() else {
            return self.update(|scheduler| scheduler.key_not_mappable(id));
        };
        self.update(|scheduler| {
            // The backend may have been swapped meanwhile.
            if let Ok((key, _)) = &outcome
                && !self.backend().takes(key.points(), &scheduler.settings)
            {
                scheduler.keys.revoke(id);
            }
            scheduler.key_read(id, outcome);
        });

        // A non-evictable key is urgent, so every device should have it before it is needed.
        if !evictable && let Some(key) = self.lease(|keys| keys.is_current(id).then_some(id)) {
            key.preload_on_all_devices().await;
        }
    }

    /// Runs `work`, which reads a key's files, in a pool of its own. A failure is published as an event.
    async fn work_on_key<T: Send + 'static>(
        &self,
        name: String,
        work: impl FnOnce() -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T, Failure> {
        let outcome = self.0.threads.run_in_new_pool(work).await?.map_err(Failure::from);
        outcome
            .inspect_err(|failure| self.emit(Event::KeyFailed { name, failure: failure.clone() }))
    }

    pub(crate) async fn free_key(
        self,
        id: KeyId,
        key: Arc<Key>,
        executors: Vec<Arc<dyn Executor>>,
    ) {
        join_all(executors.iter().map(async |executor| {
            // A worker that has died keeps the key mapped until it has been reaped, so reap it now.
            if executor.drop_key(id).await.is_err() {
                executor.shut_down().await;
            }
        }))
        .await;
        drop_in_background(key).await;
        self.update(|scheduler| scheduler.key_freed(id));
    }
}
