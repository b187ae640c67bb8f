//! The blocking work of an executor, which is the same in this process and in a worker.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use proofbay_groth16::CompiledCircuit;
use proofbay_plugin_api::{
    Call, ErrorClass, Footprint, Loading, Logger, Memory, Phase, Priority, Result,
};

use super::key_cache::KeyCache;
use super::{CallPhase, DeviceMemory, KeyFootprint, Proved, SharedKey, Witnesses};
use crate::{Library, OpenDevice, clock};

/// The callbacks through which a running call reports its progress.
pub(super) struct Listeners<'a> {
    /// Called when the call begins to load its key, and whenever the backend reports progress with that.
    pub(super) on_loading: &'a (dyn Fn() + Sync),
    /// Called whenever a witness that the backend awaits has grown.
    pub(super) on_growth: &'a (dyn Fn() + Sync),
    pub(super) on_phase: &'a (dyn Fn(CallPhase) + Sync),
}

/// A device, and the keys on it.
pub(super) struct DeviceWithKeys {
    pub(super) keys: KeyCache,
    device: Arc<OpenDevice>,
}

impl DeviceWithKeys {
    pub(super) fn new(
        library: &Library,
        ordinal: u32,
        threads: usize,
        options: &[(String, String)],
        logger: Logger,
    ) -> Result<Self> {
        let device = OpenDevice::open_with_logger(library, ordinal, threads, options, logger)?;
        let listed = library.devices().unwrap_or_default();
        let capacity = listed.get(ordinal as usize).map_or(0, |device| device.memory_bytes);
        Ok(Self { keys: KeyCache::new(device.clone(), capacity), device })
    }

    pub(super) fn footprint(&self, circuit: &CompiledCircuit) -> Result<KeyFootprint> {
        let Footprint { host_bytes, device_bytes, least_device_bytes } =
            self.keys.footprint(circuit)?;
        let memory = self.device.memory()?;
        let streams = device_bytes > memory.held_bytes.saturating_add(memory.free_bytes);
        Ok(KeyFootprint { host_bytes, device_bytes, least_device_bytes, streams })
    }

    pub(super) fn memory(&self) -> DeviceMemory {
        let Memory { held_bytes, free_bytes } = self.device.memory().unwrap_or_default();
        DeviceMemory { held_bytes, free_bytes }
    }

    /// Proves a batch, and first loads the key if it is not on the device.
    pub(super) fn prove(
        &self,
        key: &SharedKey,
        witnesses: &Witnesses,
        priority: Priority,
        cancel: &AtomicBool,
        Listeners { on_loading, on_growth, on_phase }: Listeners<'_>,
    ) -> Result<Proved> {
        let mut loading = Duration::ZERO;
        let loaded = match self.keys.get(key.id) {
            Some(loaded) => loaded,
            None => {
                on_loading();
                let start = Instant::now();
                let loaded = self.keys.load(key, Loading::new(cancel, &|_, _| on_loading()))?;
                loading = start.elapsed();
                on_phase(CallPhase { name: None, end: clock(), duration: loading });
                loaded
            }
        };

        let listener = |phase: Phase<'_>| {
            let duration = Duration::from_nanos(phase.nanoseconds);
            on_phase(CallPhase { name: Some(phase.name.into()), end: clock(), duration });
        };
        let start = Instant::now();
        let call = Call::new(priority, cancel, &listener);
        let outcome = match witnesses {
            Witnesses::Batch(batch) => {
                loaded.prove(&Vec::from_iter(batch.iter().map(Arc::as_ref)), &call)
            }
            Witnesses::Growing(witness) => {
                loaded.prove_growing(witness, &call, on_growth).map(|proof| vec![proof])
            }
        };
        let proving = start.elapsed();
        drop(loaded);

        // When memory has run out, evict every idle key that is evictable, including this call's. A retry
        // then loads the key again, and the backend plans for the memory that is free at that time.
        if outcome.as_ref().is_err_and(|error| error.class == ErrorClass::OUT_OF_MEMORY) {
            self.keys.evict_idle();
        }
        Ok(Proved { proofs: outcome?, loading, proving })
    }
}
