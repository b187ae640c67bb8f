//! Whether the devices and the budget can hold each key that the config serves.

use std::sync::Arc;

use bytesize::ByteSize;
use proofbay_engine::memory::working_limit;
use proofbay_engine::{Condition, DeviceStatus, Engine, Failure, JobClass, KeyNeeds, KeySource};
use proofbay_filecoin::Kind;
use proofbay_groth16::CompiledCircuit;
use proofbay_prover::filecoin::{FilecoinKey, usual_class};

use super::{Findings, Level};
use crate::config::Config;
use crate::lifecycle::KeyFiles;

/// The room that keys find on the devices and in the budget.
pub(super) struct Capacity<'a> {
    config: &'a Config,
    engine: &'a Engine,
    /// A running daemon would free its share of each card for a successor, so the free memory says nothing.
    is_daemon_running: bool,
    /// The keys so far that are never evicted, each with the name of its kind.
    staying: Vec<(&'static str, KeyNeeds)>,
}

impl<'a> Capacity<'a> {
    pub(super) fn new(config: &'a Config, engine: &'a Engine, is_daemon_running: bool) -> Self {
        Self { config, engine, is_daemon_running, staying: Vec::new() }
    }

    /// Checks each Filecoin key that the config serves, in the order in which a daemon loads them.
    pub(super) async fn check_filecoin(&mut self, findings: &mut Findings<'_>, files: &KeyFiles) {
        let config = self.config;
        let kinds = Kind::ALL.into_iter().rev().filter(|&kind| config.takes(kind));
        for circuit in kinds.flat_map(|kind| files.served(config, kind)) {
            let key = FilecoinKey::following(circuit, Arc::new(config.keys.clone().into()));
            let witness_bytes = |compiled: &_| circuit.witness_bytes(compiled);
            self.check(findings, Arc::new(key), usual_class(circuit.kind), witness_bytes).await;
        }
    }

    /// Reports a key that does not fit. Faults in a key's files or in a device are ignored here, because
    /// other checks report them.
    pub(super) async fn check(
        &mut self,
        findings: &mut Findings<'_>,
        key: Arc<dyn KeySource>,
        class: JobClass,
        witness_bytes: impl FnOnce(&CompiledCircuit) -> u64,
    ) {
        let needs = match self.engine.estimate(key.clone(), class).await {
            Ok(needs) => needs,
            Err(failure @ Failure::NoDeviceFits { .. }) => {
                let remedy = "do that, or stop serving this key";
                return findings.problem("device", failure.to_string(), remedy);
            }
            Err(_) => return,
        };
        let name = key.name();
        if !self.is_daemon_running {
            self.check_devices(findings, &name, class.kind.name, needs.least_device_bytes);
        }

        let budget = self.config.engine.budget;
        let needed = needs.budget_bytes + witness_bytes(&needs.circuit);
        let kept = self.staying.iter().map(|(_, needs)| needs.budget_bytes).sum();
        let room = working_limit(budget, class.priority).saturating_sub(kept);
        if needed > room {
            let [needed, room, budget] = [needed, room, budget].map(ByteSize);
            findings.problem(
                "memory",
                format!("the budget of {budget} cannot hold the {name} key: that needs {needed}, and can have {room}"),
                "prepare the key, raise memory.total_budget if it is set, or give the daemon more memory, which a cgroup may limit",
            );
        } else if class.keeps_key && self.engine.preload(key, class).await.is_ok() {
            // As in a daemon, this key now stays loaded, and leaves less room for the keys that follow.
            self.staying.push((class.kind.name, needs));
        }
    }

    /// Reports each device on which other programs and the never-evicted keys leave less than `needed` bytes.
    /// That is only a warning while another device can take the key.
    fn check_devices(&self, findings: &mut Findings<'_>, name: &str, kind: &str, needed: u64) {
        let usable = |device: &DeviceStatus| device.held_bytes + device.free_bytes;
        let kept = |device: &DeviceStatus| -> u64 {
            let on_device = self.staying.iter().filter(|(kind, _)| device.takes(kind));
            on_device.map(|(_, needs)| needs.device_bytes).sum()
        };
        let (short, able): (Vec<_>, Vec<_>) = (self.engine.status().devices.into_iter())
            .filter(|device| device.condition == Condition::Ready && device.takes(kind))
            .partition(|device| device.memory_bytes > 0 && usable(device) < needed + kept(device));
        let level = if able.is_empty() { Level::Problem } else { Level::Warning };
        for device in &short {
            let [needed, total, usable, kept] =
                [needed, device.memory_bytes, usable(device), kept(device)].map(ByteSize);
            findings.add(
                level,
                "device",
                format!(
                    "the {name} key needs at least {needed} on device {}: of its {total}, the driver and other programs leave {usable}, and keys that are never evicted take {kept} of that",
                    device.ordinal
                ),
                "stop other programs on the card, or use a larger one",
            );
        }
    }
}
