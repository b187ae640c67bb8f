//! The engine's dealings with keys: what one costs, reading it, and getting it onto devices.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use proofbay_groth16::CompiledCircuit;
use proofbay_plugin_api::{Capabilities, ErrorClass, Priority};

use super::budget::Charge;
use super::key::{Cost, Key};
use super::residents::{Loading, Need, start_loading};
use super::threads::on_own_threads;
use super::timing::Span;
use super::{Engine, Failure, KeySource, Kind};
use crate::worker::{Fault, Worker};

impl Engine {
    /// Reads a key and offers it to the devices. Returns whether it had been read already.
    ///
    /// It fails, and does not wait, if the budget has no room.
    pub async fn preload(&self, source: Arc<dyn KeySource>) -> Result<bool, Failure> {
        let was_ready = self.0.residents.is_ready(&source.name());
        let need = Need {
            source: &source,
            key_bytes: self.key_cost(&source).await?.bytes,
            witness_bytes: 0,
            most_witnesses: 0,
            priority: if source.pinned() { Priority::CRITICAL } else { Priority::NORMAL },
            min_idle: self.settings().eviction_min_idle,
        };
        self.0.residents.could_fit(&need)?;
        let loading = loop {
            match self.0.residents.try_admit(&need, |charge| self.read_key(&source, charge)) {
                Some((loading, _)) => break loading,
                None if self.0.residents.is_freeing() => {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
                None => return Err(Failure::NoRoomForKey(source.name())),
            }
        };
        let (engine, key) = (self.clone(), loading.await?);
        // In a task of its own, since a worker must not be left with a key that the host has dropped.
        let _ = tokio::spawn(async move { engine.offer_to_all(&key).await }).await;
        Ok(was_ready)
    }

    /// Drops a key that no job is using, and returns the memory that this has freed, if it was there.
    pub async fn evict(&self, name: &str) -> Result<Option<u64>, Failure> {
        let Some(charge) = self.0.residents.evict(name)? else { return Ok(None) };
        let (bytes, charge) = (charge.bytes(), Arc::downgrade(&{ charge }));
        while charge.strong_count() > 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(Some(bytes))
    }

    /// Has every key read again by the next job that needs it. Running jobs keep theirs.
    pub fn forget_keys(&self) {
        self.0.costs.lock().clear();
        self.0.residents.discard(|_| true);
    }

    /// After a swap: another backend has another footprint.
    pub(super) async fn reprice_keys(&self) {
        let keys = self.0.residents.ready();
        self.0.costs.lock().retain(|name, _| keys.iter().any(|(key, _)| key.name == *name));
        for (key, charge) in keys {
            let cost = tokio::time::timeout(
                Duration::from_secs(10),
                self.cost(key.circuit(), key.kind, key.pinned),
            );
            if let Ok(Ok(cost)) = cost.await {
                charge.set(cost.bytes);
                self.0.costs.lock().insert(key.name.clone(), Arc::new(cost.into()));
            }
        }
    }

    /// The first to ask has the key's circuit compiled.
    pub(super) async fn key_cost(&self, source: &Arc<dyn KeySource>) -> Result<Cost, Failure> {
        let known = self.0.costs.lock().entry(source.name()).or_default().clone();
        let find = || async {
            let (kind, pinned, source) = (source.kind(), source.pinned(), source.clone());
            let circuit = on_own_threads(self.0.threads.count, move || source.compile()).await??;
            self.cost(&circuit, kind, pinned).await
        };
        known.get_or_try_init(find).await.copied()
    }

    /// The host's memory for a key, and the backend's on every device that may get it.
    async fn cost(
        &self,
        circuit: &CompiledCircuit,
        kind: Kind,
        pinned: bool,
    ) -> Result<Cost, Failure> {
        // A pinned key is small and urgent, and this backend would answer only after its running call.
        if pinned && !self.0.board.read(|state| state.backend.can(Capabilities::OVERLAP)) {
            return Ok(Cost { bytes: Key::host_bytes(circuit), streams: false });
        }
        let mut faults = 0;
        loop {
            let (worker, devices) = self
                .0
                .board
                .until(|state| {
                    let seats = state.seats_for(kind);
                    let found = seats.clone().find_map(|seat| seat.ready_worker().cloned());
                    let found = found.map(|worker| (worker, seats.count() as u64));
                    state.has_hope(kind).map(|()| found).transpose()
                })
                .await?;
            match worker.footprint(circuit).await {
                Ok((bytes, streams)) => {
                    let bytes =
                        bytes.saturating_mul(devices).min(1 << 60) + Key::host_bytes(circuit);
                    return Ok(Cost { bytes, streams });
                }
                Err(Fault::Dismissed) => {}
                Err(_) if faults < 2 => faults += 1,
                Err(fault) => return Err(Failure::Backend(fault.to_string())),
            }
        }
    }

    pub(super) fn read_key(&self, source: &Arc<dyn KeySource>, charge: Arc<Charge>) -> Loading {
        let (engine, source) = (self.clone(), source.clone());
        let read = async move {
            let (reader, modified) = (source.clone(), source.modified());
            let read = move || {
                Span::new("key_read", None, None).measure(|| reader.read(reader.compile()?))
            };
            let (parts, time) = on_own_threads(engine.0.threads.count, read).await?;
            let key = Arc::new(Key::new(&*source, modified, parts?, charge));
            tracing::info!("read the {} key in {time:.1?}", source.name());
            if key.pinned {
                let key = key.clone();
                tokio::spawn(async move { engine.offer_to_all(&key).await });
            }
            Ok(key)
        };
        let engine = self.clone();
        start_loading(read, move || engine.0.residents.discard(|_| false))
    }

    async fn offer_to_all(&self, key: &Key) {
        let workers: Vec<_> = self.0.board.read(|state| {
            state.seats_for(key.kind).filter_map(|seat| seat.ready_worker().cloned()).collect()
        });
        join_all(workers.iter().map(|worker| offer(key, worker))).await;
    }

    /// Gives a worker the `wanted` of the keys in memory, as far as its device has room.
    pub(super) async fn stock(&self, seat: u64, worker: &Arc<Worker>, wanted: fn(&Key) -> bool) {
        let keys: Vec<_> =
            self.0.residents.ready().iter().map(|(key, _)| Arc::downgrade(key)).collect();
        for key in keys.iter().filter_map(Weak::upgrade).filter(|key| wanted(key)) {
            if self.0.board.seat(seat).is_some_and(|seat| seat.takes(key.kind)) {
                offer(&key, worker).await;
            }
        }
    }
}

/// A key that a device cannot take now is tried again by the first call that needs it.
async fn offer(key: &Key, worker: &Arc<Worker>) {
    if key.is_shunned.load(Ordering::Relaxed) || !worker.is_alive() {
        return;
    }
    match worker.offer(key.lend(worker)).await {
        Err(Fault::Died(_)) => key.is_shunned.store(true, Ordering::Relaxed),
        Err(Fault::Backend(error)) if error.class != ErrorClass::OUT_OF_MEMORY => {
            tracing::warn!(
                worker = worker.pid,
                "the device cannot take the {} key: {error}",
                key.name
            );
        }
        _ => {}
    }
}
