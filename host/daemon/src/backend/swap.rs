//! Changing the backend of a running daemon: a swap, a canary's verdict, and a rollback.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use proofbay_engine::{Canary, Condition, DeviceStatus, run_detached};
use proofbay_filecoin::{CircuitId, Kind, SectorSize};
use proofbay_prover::backend::locate;

use super::choice::{Snapshot, resolve_allowed};
use super::{Lineage, choice};
use crate::Daemon;
use crate::config::Config;

impl Daemon {
    /// Swaps in the backend of this name or path. With no `options`, it keeps those of the one that
    /// it replaces if that has its name. For its first `canary` partitions it is on trial.
    pub(crate) async fn swap(
        &self,
        backend: String,
        options: Vec<(String, String)>,
        canary: usize,
    ) -> Result<()> {
        let own_config = self.config();
        let snapshot = run_detached(move || {
            let path =
                locate(&backend)?.map(|path| resolve_allowed(&path, &own_config)).transpose()?;
            Snapshot::take(path.as_deref(), options, &own_config)
        });
        let swap = async {
            let mut snapshot = snapshot.await??;
            let mut lineage = self.backends.lineage.lock().await;
            // A reload may have changed which reports count, while this waited.
            let config = self.config();
            let mut choice = choice(&snapshot, &config).await?;
            choice.options = choice.options.filter(|options| !options.is_empty());
            choice.canary = canary;

            let was_good = lineage.canary.is_some() || self.has_served_well();
            snapshot.options = self.engine.swap(choice).await?.options;
            if canary > 0 {
                // Until it has passed, a restart returns to the backend before it.
                lineage.record.reject(&snapshot);
                lineage.canary = Some(snapshot);
            } else {
                lineage.canary = None;
                lineage.record.advance(snapshot, was_good);
                lineage.record.set_swapped(Some(&config));
            }
            self.note_new_backend(&lineage, &config).await;
            Ok(())
        };
        let outcome = swap.await;
        self.metrics.count_swap(if outcome.is_ok() { "swapped" } else { "failed" });
        outcome
    }

    /// Swaps in the backend of a config that is about to apply. No other swap begins until the result is dropped.
    pub(crate) async fn swap_to_configured(
        &self,
        config: &Arc<Config>,
    ) -> Result<impl Send + use<'_>> {
        let mut lineage = self.backends.lineage.lock().await;
        let record = lineage.record.clone();
        let own_config = config.clone();
        let snapshot = run_detached(move || record.configured(&own_config)).await??;
        let was_good = lineage.canary.is_some() || self.has_served_well();
        self.engine.swap(choice(&snapshot, config).await?).await?;
        lineage.canary = None;
        lineage.record.advance(snapshot, was_good);
        lineage.record.set_swapped(None);
        self.metrics.count_swap("swapped");
        self.note_new_backend(&lineage, config).await;
        Ok(lineage)
    }

    /// Returns to the last good backend, from the daemon's own copy.
    pub(crate) async fn roll_back(&self) -> Result<()> {
        self.roll_back_locked(&mut *self.backends.lineage.lock().await).await
    }

    /// Keeps each canary that passes, and rolls back each that fails.
    pub(crate) async fn act_on_canaries(self: Arc<Self>) {
        loop {
            self.engine.until_canary_is_judged().await;
            // Another swap may come first, so the verdict is read under the lock.
            let mut lineage = self.backends.lineage.lock().await;
            match self.engine.status().canary {
                Some(Canary::Passed) => {
                    let config = self.config();
                    let snapshot = lineage.canary.take().expect("the swap has set it");
                    lineage.record.advance(snapshot, true);
                    lineage.record.set_swapped(Some(&config));
                    self.backends.save(&lineage).await;
                    tracing::info!("the canary has passed, and serves on");
                }
                Some(Canary::Failed(reason)) => {
                    tracing::error!("the canary has failed, so it is rolled back: {reason}");
                    if let Err(error) = self.roll_back_locked(&mut lineage).await {
                        tracing::error!("cannot roll back, so the canary serves on: {error:#}");
                    }
                }
                _ => continue,
            }
            self.engine.end_canary();
        }
    }

    /// Refuses what would take hours on a CPU that serves only because no card was found.
    pub(crate) fn check_cpu_size(&self, circuit: CircuitId) -> Result<(), String> {
        let is_too_large = circuit.size >= SectorSize::GiB32 && circuit.kind != Kind::WinningPoSt;
        match is_too_large && self.backends.standing().is_cpu_by_default {
            true => Err(format!(
                "no NVIDIA card was found, and {circuit} takes hours on a CPU; check the driver, or to go on anyway set backend.path = \"cpu\""
            )),
            false => Ok(()),
        }
    }

    pub(crate) fn log_backend(&self) {
        let proofbay_engine::Status { backend, devices, budget_bytes, .. } = self.engine.status();
        let devices: Vec<_> = devices.iter().map(|device| device.name.as_str()).collect();
        let (path, sha256) =
            backend.file.map(|(path, hash)| (path.display().to_string(), hash)).unzip();
        tracing::info!(
            path,
            sha256,
            "the backend is {} {}, on {}; the memory budget is {}",
            backend.name,
            backend.version,
            devices.join(", "),
            ByteSize(budget_bytes)
        );
    }

    async fn roll_back_locked(&self, lineage: &mut Lineage) -> Result<()> {
        let Lineage { record, canary } = lineage;
        let target = if canary.is_some() { &record.current } else { &record.previous };
        let target = target.clone().context("no good backend has served before this one")?;
        let config = self.config();
        let swapped =
            async { anyhow::Ok(self.engine.swap(choice(&target, &config).await?).await?) }.await;
        self.metrics.count_swap(if swapped.is_ok() { "rolled_back" } else { "failed" });
        swapped?;

        if canary.take().is_none() {
            record.current.clone().inspect(|left| record.reject(left));
            record.advance(target.clone(), false);
            record.set_swapped(Some(&config));
        }
        tracing::warn!("rolled back to the last good backend ({target})");
        self.note_new_backend(lineage, &config).await;
        Ok(())
    }

    async fn note_new_backend(&self, lineage: &Lineage, config: &Config) {
        self.backends.set_standing(lineage, config);
        self.log_backend();
        self.keys.start_over();
        self.backends.save(lineage).await;
    }

    /// Whether the backend is worth returning to: some device has not failed, or has gone on proving.
    fn has_served_well(&self) -> bool {
        let is_sound = |device: &DeviceStatus| {
            device.condition != Condition::Retired
                && (device.trouble.is_none() || device.proofs > 0)
        };
        self.engine.status().devices.iter().any(is_sound)
    }
}
