//! What a key costs, in host memory and on the backend's devices.

use std::time::Duration;

use futures_util::future::select_ok;
use proofbay_groth16::CompiledCircuit;
use proofbay_plugin_api::{ErrorClass, Priority};
use proofbay_runtime::executor::{Fault, KeyFootprint};
use tokio::time::timeout;

use super::{KeyCost, KeySpec};
use crate::memory::{KeyBytes, working_limit};
use crate::{Engine, Failure, memory_limit};

/// How many times a backend may fail to report a key's footprint before the job fails.
const FOOTPRINT_ATTEMPTS: usize = 3;

/// How long the estimate of an urgent key waits for a device to report the key's footprint.
const URGENT_FOOTPRINT_TIMEOUT: Duration = Duration::from_secs(1);

impl Engine {
    /// Whether a key's prepared file should be mapped, and not copied.
    ///
    /// A process that reads a mapped file after it has been truncated dies of SIGBUS. So normally a key
    /// is mapped only if workers read it, and only until a worker has died that way. A key that is too
    /// large to copy is still mapped after that. In this process such a key is mapped only if the
    /// settings allow it.
    pub(crate) fn should_map(&self, spec: &KeySpec, circuit: &CompiledCircuit) -> bool {
        let (settings, has_been_safe) =
            self.read(|scheduler| (scheduler.settings, scheduler.keys.may_map));
        let room = working_limit(settings.budget.min(memory_limit()), Priority::NORMAL);
        let is_too_large = KeyBytes::of(circuit).queries > room / 4 * 3;
        // An urgent key is small, and must not depend on its storage once it is read.
        spec.is_evictable()
            && match self.backend().has_workers() {
                true => has_been_safe || is_too_large,
                false => settings.maps_in_process && is_too_large,
            }
    }

    /// Estimates a key's cost: the host's own copy, plus the host memory that the backend needs for each
    /// device that may load the key.
    pub(crate) async fn key_cost(
        &self,
        spec: &KeySpec,
        circuit: &CompiledCircuit,
        is_mapped: bool,
    ) -> Result<KeyCost, Failure> {
        let backend = self.backend();
        let overlaps = backend.limits().overlaps;
        let mut key = KeyBytes::of(circuit);
        if !backend.needs_queries() {
            key.queries = 0;
        }
        let is_mapped = is_mapped && backend.limits_locking();
        let mapped_bytes = if is_mapped { key.queries } else { 0 };
        let own =
            KeyCost { bytes: key.counted(is_mapped, 0, 0), mapped_bytes, ..KeyCost::default() };
        let asked = async {
            let footprint = self.footprint(spec, circuit, overlaps).await?;
            Ok(self.read(|scheduler| {
                let devices = scheduler.device_count(spec.class.kind);
                let mut able =
                    scheduler.devices_holding(spec.class.kind, footprint.least_device_bytes);
                KeyCost {
                    bytes: key.counted(is_mapped, footprint.host_bytes, devices),
                    streams: footprint.streams
                        || able.any(|device| !device.holds(footprint.device_bytes)),
                    least_device_bytes: footprint.least_device_bytes,
                    ..own
                }
            }))
        };
        // A non-evictable key is small and urgent, so its estimate must not wait for a device that is
        // frozen, or that is busy and cannot overlap calls. In those cases only the host's own share is
        // counted.
        match (spec.is_evictable(), overlaps) {
            (true, _) => asked.await,
            (false, true) => {
                timeout(URGENT_FOOTPRINT_TIMEOUT, asked).await.unwrap_or(Ok(own)).or(Ok(own))
            }
            (false, false) => Ok(own),
        }
    }

    /// Asks a device for the key's footprint. If that device can never hold the key, a larger one is
    /// asked.
    async fn footprint(
        &self,
        spec: &KeySpec,
        circuit: &CompiledCircuit,
        overlaps: bool,
    ) -> Result<KeyFootprint, Failure> {
        let mut attempts = 0;
        let mut refusal: Option<(u64, Fault)> = None;
        loop {
            let mut devices = self
                .wait_for(|scheduler| {
                    let able = scheduler.devices().iter().filter(|device| {
                        device.takes(spec.class.kind)
                            && !device.is_retired()
                            && refusal
                                .as_ref()
                                .is_none_or(|(bytes, _)| device.memory_bytes > *bytes)
                    });
                    let ready =
                        able.clone().filter_map(|d| Some((d.memory_bytes, d.executor.clone()?)));
                    match (Vec::from_iter(ready), &refusal) {
                        (ready, _) if !ready.is_empty() => Some(Ok(ready)),
                        (_, Some((_, fault))) if able.count() == 0 => {
                            Some(Err(Failure::NoDeviceFits {
                                name: spec.name.clone(),
                                reason: fault.to_string(),
                            }))
                        }
                        _ => scheduler.check_devices(spec.class.kind).err().map(Err),
                    }
                })
                .await?;
            // A backend that overlaps calls answers even while it is busy, so one device is enough.
            // Otherwise all devices are asked, and the first answer is used.
            if overlaps {
                devices.truncate(1);
            }
            match select_ok(devices.iter().map(|(_, executor)| executor.footprint(circuit))).await {
                Ok((footprint, _)) => return Ok(footprint),
                Err(Fault::ShutDown) => {}
                Err(fault) if fault.class() == ErrorClass::UNSUPPORTED => {
                    refusal = devices.iter().map(|(bytes, _)| *bytes).max().zip(Some(fault));
                }
                Err(_) if attempts + 1 < FOOTPRINT_ATTEMPTS => attempts += 1,
                Err(fault) => return Err(Failure::Backend(fault.to_string())),
            }
            // The scheduler learns of an executor's exit a moment after the executor's calls fail. Wait
            // for that, so that the dead executor is not asked again.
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
