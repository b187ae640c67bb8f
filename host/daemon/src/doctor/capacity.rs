//! Whether the devices and the budget can hold each key that the config serves.

use std::sync::Arc;

use bytesize::ByteSize;
use proofbay_engine::memory::working_limit;
use proofbay_engine::{Condition, DeviceStatus, Engine, Failure, JobClass, KeySource};
use proofbay_filecoin::Kind;
use proofbay_groth16::CompiledCircuit;
use proofbay_prover::filecoin::{FilecoinKey, usual_class};

use super::{Findings, Level};
use crate::config::Config;
use crate::lifecycle::KeyFiles;

const CARD_REMEDY: &str = "stop other programs on the card, raise memory_limit if backend.options sets it, or use a larger card";

/// Checks keys one by one against the devices' memory and the budget.
pub(super) struct Capacity<'a> {
    config: &'a Config,
    engine: &'a Engine,
    /// The working devices, as they are with only the never-evicted keys loaded. `None` if free memory is not
    /// checked.
    devices: Option<Vec<DeviceStatus>>,
    /// The share of the budget that those keys take.
    kept_bytes: u64,
}

impl<'a> Capacity<'a> {
    /// Beside a running daemon, free memory is not checked, because that daemon would free its share for a
    /// successor.
    pub(super) async fn new(
        config: &'a Config,
        engine: &'a Engine,
        is_daemon_running: bool,
    ) -> Self {
        let devices = if is_daemon_running { None } else { Some(working_devices(engine).await) };
        Self { config, engine, devices, kept_bytes: 0 }
    }

    /// Checks each Filecoin key that the config serves, in the order in which a daemon loads them.
    pub(super) async fn check_filecoin(&mut self, findings: &mut Findings<'_>, files: &KeyFiles) {
        let config = self.config;
        let kinds = Kind::ALL.into_iter().rev().filter(|&kind| config.takes(kind));
        for circuit in kinds.flat_map(|kind| files.served(config, kind)) {
            let key = FilecoinKey::following(circuit, Arc::new(config.keys.clone().into()));
            let (key, class) = (Arc::new(key), usual_class(circuit.kind));
            // Other checks report a fault in these files, or in a device.
            let _ = self.check(findings, key, class, |it| circuit.witness_bytes(it)).await;
        }
    }

    /// Reports a key that does not fit. Fails if the key's needs cannot be found out.
    pub(super) async fn check(
        &mut self,
        findings: &mut Findings<'_>,
        key: Arc<dyn KeySource>,
        class: JobClass,
        witness_bytes: impl FnOnce(&CompiledCircuit) -> u64,
    ) -> Result<(), Failure> {
        let name = key.name();
        let needs = match self.engine.estimate(key.clone(), class).await {
            Err(failure @ Failure::NoDeviceFits { .. }) => {
                let remedy = "make room on a device, or stop serving this key";
                findings.problem("device", failure.to_string(), remedy);
                return Ok(());
            }
            needs => needs?,
        };

        let budget = self.config.engine.budget;
        let needed = needs.budget_bytes + witness_bytes(&needs.circuit);
        let room = working_limit(budget, class.priority).saturating_sub(self.kept_bytes);
        if needed > room {
            let [needed, room, budget] = [needed, room, budget].map(ByteSize);
            findings.problem(
                "memory",
                format!("the budget of {budget} cannot hold the {name} key: that needs {needed}, and can have {room}"),
                "prepare the key, raise memory.total_budget if it is set, or give the daemon more memory, which a cgroup may limit",
            );
        } else if class.keeps_key {
            // As in a daemon, this key now stays loaded, and leaves less room for the keys that follow.
            self.engine.preload(key, class).await?;
            self.kept_bytes += needs.budget_bytes;
            self.check_loaded(findings, &name).await;
        }
        if !class.keeps_key {
            self.check_free_memory(findings, &name, class, needs.least_device_bytes);
        }
        Ok(())
    }

    /// Reports a preloaded key that no device has taken, and notes what the devices have left.
    async fn check_loaded(&mut self, findings: &mut Findings<'_>, name: &str) {
        let Some(devices) = &mut self.devices else { return };
        *devices = working_devices(self.engine).await;
        if !self.engine.status().keys.iter().any(|key| key.name == name && key.on_device) {
            findings.problem("device", format!("no device has taken the {name} key"), CARD_REMEDY);
        }
    }

    /// Reports each device that has less than `needed` bytes free. That is only a warning while another device
    /// can take the key.
    fn check_free_memory(
        &self,
        findings: &mut Findings<'_>,
        name: &str,
        class: JobClass,
        needed: u64,
    ) {
        // A backend need not report its memory, and then both figures are 0.
        let is_short = |device: &&DeviceStatus| {
            device.held_bytes + device.free_bytes > 0 && device.free_bytes < needed
        };
        let devices = self.devices.iter().flatten().filter(|device| device.takes(class.kind));
        let (short, able): (Vec<_>, Vec<_>) = devices.partition(is_short);
        let level = if able.is_empty() { Level::Problem } else { Level::Warning };
        for &DeviceStatus { ordinal, memory_bytes, held_bytes, free_bytes, .. } in short {
            let [needed, total, kept, free] =
                [needed, memory_bytes, held_bytes, free_bytes].map(ByteSize);
            let text = format!(
                "the {name} key needs at least {needed}, and device {ordinal} can give it {free} of its {total}, while keys that are never evicted hold {kept}"
            );
            findings.add(level, "device", text, CARD_REMEDY);
        }
    }
}

async fn working_devices(engine: &Engine) -> Vec<DeviceStatus> {
    engine.unload_test_key().await;
    let devices = engine.status().devices.into_iter();
    devices.filter(|device| device.condition == Condition::Ready).collect()
}
