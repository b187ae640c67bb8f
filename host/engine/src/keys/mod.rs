//! Keys: where they come from, the [store](store) that owns them, and preloading and evicting them.

mod cost;
mod lease;
mod loading;
mod store;

use std::sync::Arc;

use proofbay_groth16::{CompiledCircuit, Verifier};
use proofbay_keys::{KeyReader, ProvingKey};
use proofbay_runtime::executor::SharedKey;

pub(crate) use self::store::{KeyCost, KeySpec, KeyState, KeyStore, Unused};
use crate::{BoxError, Engine, Failure, JobClass, JobHandle};

/// Where one circuit's key comes from. Its methods run on threads that may block.
pub trait KeySource: Send + Sync {
    /// The circuit's name. Sources with the same name must give the same key.
    fn name(&self) -> String;

    /// The key's files, at their current location.
    fn files(&self) -> Arc<dyn KeyReader>;

    /// Compiles the circuit. This should fail early if it is already clear that the key cannot be used.
    fn compile(&self) -> Result<CompiledCircuit, BoxError>;

    /// The command that prepares the key, if the log should suggest running it.
    fn prepare_command(&self) -> Option<String> {
        None
    }
}

impl dyn KeySource {
    pub(crate) fn spec(&self, class: JobClass) -> KeySpec {
        KeySpec { name: self.name(), class }
    }
}

/// What a key needs under the serving backend.
#[non_exhaustive]
pub struct KeyNeeds {
    /// The key's circuit.
    pub circuit: CompiledCircuit,
    /// The host memory that the key counts against the budget.
    pub budget_bytes: u64,
    /// The least device memory with which the key can be used. It is 0 for devices without memory of
    /// their own.
    pub least_device_bytes: u64,
}

/// A key whose circuit has been compiled, and whose file has not been read yet.
pub(crate) struct EstimatedKey {
    source: Arc<dyn KeySource>,
    circuit: CompiledCircuit,
}

/// A key in the host's memory.
pub(crate) struct Key {
    pub(crate) shared: SharedKey,
    pub(crate) verifier: Verifier,
    pub(crate) files: Arc<dyn KeyReader>,
}

impl Key {
    pub(crate) fn circuit(&self) -> &CompiledCircuit {
        &self.shared.material.circuit
    }

    pub(crate) fn points(&self) -> &ProvingKey {
        &self.shared.material.points
    }
}

impl Engine {
    /// Reads a key and puts it on the devices that have room. Returns whether the key was in memory
    /// already.
    ///
    /// `class` is the class of the jobs that will use the key. This evicts the keys that such a job
    /// would evict. If the budget still has no room, this waits only if the class has a deadline.
    pub async fn preload(
        &self,
        source: Arc<dyn KeySource>,
        class: JobClass,
    ) -> Result<bool, Failure> {
        let name = source.name();
        self.check_for_repair(&source).await;
        let was_resident = self.read(|scheduler| scheduler.keys.find_resident(&name).is_some());
        JobHandle::preload(self, source, class).outcome().await?;
        self.put_on_devices(&name).await;
        Ok(was_resident)
    }

    /// Puts a key that is in memory on each device that has room for it.
    pub(crate) async fn put_on_devices(&self, name: &str) {
        if let Some(key) = self.lease(|keys| keys.find_resident(name)) {
            // Run in a separate task, so that the lease outlasts the calls even if the caller drops this
            // future.
            let engine = self.clone();
            let load = async move {
                key.preload_on_all_devices().await;
                engine.update(|scheduler| scheduler.key_loaded(key.id()));
            };
            let _ = self.spawn(load).await;
        }
    }

    /// Finds what a key would need, without reading any of its points. Fails if no device can ever hold
    /// the key together with the keys that are never evicted.
    pub async fn estimate(
        &self,
        source: Arc<dyn KeySource>,
        class: JobClass,
    ) -> Result<KeyNeeds, Failure> {
        let (key, KeyCost { bytes, least_device_bytes, .. }) =
            self.compile_and_estimate(source, class, true).await?;
        Ok(KeyNeeds { circuit: key.circuit, budget_bytes: bytes, least_device_bytes })
    }

    /// Drops a key that no job is using. Returns the bytes freed, or `None` if the key was not in memory.
    pub async fn evict(&self, name: &str) -> Result<Option<u64>, Failure> {
        let Some((id, bytes)) = self.update(|scheduler| scheduler.keys.evict(name))? else {
            return Ok(None);
        };
        self.unless_failed(self.wait_until(|scheduler| !scheduler.keys.contains(id))).await?;
        Ok(Some(bytes))
    }

    /// Drops a key as soon as the jobs that are using it have ended, and waits until it is gone.
    pub async fn unload(&self, name: &str) {
        if let Some(id) = self.update(|scheduler| scheduler.keys.forget(name)) {
            let gone = self.wait_until(|scheduler| !scheduler.keys.contains(id));
            let _ = self.unless_failed(gone).await;
        }
    }

    /// Invalidates every key, so that the next job that needs a key reads it again. A job that has
    /// already reached a device finishes under its old key.
    pub fn forget_keys(&self) {
        self.update(|scheduler| scheduler.forget_keys());
    }

    /// Makes a job wait if its key is larger than `bytes`, is evictable, and is not in memory yet. Use
    /// this while another process still holds the memory. `u64::MAX` lifts the limit.
    pub fn limit_key_size(&self, bytes: u64) {
        self.update(|scheduler| scheduler.key_size_limit = bytes);
    }
}
