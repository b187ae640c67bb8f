//! Safe owners of a backend's handles: an open device, and a key on it.

mod extensions;
mod growing;
mod loading;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use proofbay_groth16::{CompiledCircuit, PackedWitness};
use proofbay_keys::KeyMaterial;
use proofbay_plugin_api::abi::{DeviceHandle, KeyHandle};
use proofbay_plugin_api::{
    Call, Capabilities, Error, ErrorClass, Footprint, Level, Logger, Memory, Options, Proof, RStr,
    Result, Setting, Settings,
};

use crate::{Library, one_line};

/// Sends a backend's messages to this process's log.
pub(crate) const TRACING_LOGGER: Logger = Logger(forward_to_tracing);

/// An open device. The device closes once this value and all of its keys have been dropped.
pub struct OpenDevice {
    library: Library,
    handle: DeviceHandle,
    /// If `handle` is a device of a base backend, the handle of the library that replaces its MSM.
    replacement: Option<DeviceHandle>,
    /// Held during calls, for a backend that cannot overlap them.
    call_lock: Option<Mutex<()>>,
}

// SAFETY: the ABI lets any thread use a handle, and `call_lock` serialises the calls of a backend that
// cannot overlap them.
unsafe impl Send for OpenDevice {}
// SAFETY: calls from several threads either may overlap or are serialised by `call_lock`.
unsafe impl Sync for OpenDevice {}

/// A key that a device can prove with.
pub struct LoadedKey {
    device: Arc<OpenDevice>,
    handle: KeyHandle,
    material: Arc<KeyMaterial>,
}

// SAFETY: the ABI lets any thread use a key, and every call takes the device's `call_lock` if it has one.
unsafe impl Send for LoadedKey {}
// SAFETY: the ABI lets any thread use a key, and every call takes the device's `call_lock` if it has one.
unsafe impl Sync for LoadedKey {}

impl OpenDevice {
    /// Opens a device with the options from [`Library::complete_options`].
    pub fn open(
        library: &Library,
        ordinal: u32,
        threads: usize,
        options: &[(String, String)],
    ) -> Result<Arc<Self>> {
        Self::open_with_logger(library, ordinal, threads, options, TRACING_LOGGER)
    }

    pub(crate) fn open_with_logger(
        library: &Library,
        ordinal: u32,
        threads: usize,
        options: &[(String, String)],
        logger: Logger,
    ) -> Result<Arc<Self>> {
        let options = settings(options);
        let settings = Settings {
            ordinal,
            threads: threads.max(1) as u32,
            options: Options(options.as_slice().into()),
            logger,
        };
        let handle = library.table.open(&settings)?;
        let overlaps = library.description().capabilities.contains(Capabilities::OVERLAP);
        let mut device = Self {
            library: library.clone(),
            handle,
            replacement: None,
            call_lock: (!overlaps).then(Mutex::default),
        };
        if let Some(replacement) = &library.replacement {
            // SAFETY: `handle` has just been opened, and `drop` closes the replacement just before
            // `handle`.
            device.replacement = Some(unsafe { replacement.open(handle, &settings) }?);
        }
        Ok(Arc::new(device))
    }

    /// The backend.
    pub fn library(&self) -> &Library {
        &self.library
    }

    /// Whether the backend needs a key's queries decoded.
    pub fn needs_queries(&self) -> bool {
        !self.library.description().capabilities.contains(Capabilities::READS_KEY_FILE)
    }

    /// The state of the device's own memory.
    pub fn memory(&self) -> Result<Memory> {
        // SAFETY: the handle is live, and this call may overlap any other.
        unsafe { self.library.table.module.memory()(self.handle) }.into_result()
    }

    /// The memory that a key for `circuit` will need.
    pub fn footprint(&self, circuit: &CompiledCircuit) -> Result<Footprint> {
        let _call = self.serialize_calls();
        // SAFETY: the handle is live, and a compiled circuit meets the ABI's guarantees for a `Circuit`.
        unsafe { self.library.table.module.footprint()(self.handle, &circuit.view()) }.into_result()
    }

    fn serialize_calls(&self) -> Option<MutexGuard<'_, ()>> {
        self.call_lock.as_ref().map(|lock| lock.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Drop for OpenDevice {
    fn drop(&mut self) {
        let replacement = self.library.replacement.as_ref().zip(self.replacement);
        // SAFETY: every key and call holds a reference to the device, so none is left.
        let closed = unsafe {
            let first = replacement.map_or(Ok(()), |(it, own)| it.close(self.handle, own));
            first.and(self.library.table.module.close()(self.handle).into_result())
        };
        if let Err(error) = closed {
            tracing::warn!("the backend could not close its device: {:?}", error.to_string());
        }
    }
}

impl LoadedKey {
    /// The device that the key is loaded on.
    pub fn device(&self) -> &OpenDevice {
        &self.device
    }

    /// The key as the backend got it.
    pub fn material(&self) -> &KeyMaterial {
        &self.material
    }

    /// The key's circuit.
    pub fn circuit(&self) -> &CompiledCircuit {
        &self.material.circuit
    }

    /// The backend's proofs for `witnesses`, as it returned them: unchecked and without randomness.
    pub fn prove(&self, witnesses: &[&PackedWitness], call: &Call<'_>) -> Result<Vec<Proof>> {
        let OpenDevice { library, handle, .. } = &*self.device;
        if !(1..=library.description().max_batch.max(1) as usize).contains(&witnesses.len()) {
            let message = "the backend does not take a batch of that size";
            return Err(Error::new(ErrorClass::BAD_INPUT, message));
        } else if witnesses.iter().any(|witness| !self.circuit().fits(witness)) {
            return Err(other_circuit());
        }
        let views: Vec<_> = witnesses.iter().map(|witness| witness.view()).collect();
        let _call = self.device.serialize_calls();
        // SAFETY: both handles are live and belong together, and the witnesses fit the circuit.
        let proofs = unsafe {
            library.table.module.prove()(*handle, self.handle, views.as_slice().into(), call)
        }
        .into_result()?;
        match proofs.len() == witnesses.len() {
            true => Ok(proofs.into()),
            false => Err(Error::new(
                ErrorClass::INTERNAL,
                format_args!("{} proofs came back for {} witnesses", proofs.len(), witnesses.len()),
            )),
        }
    }
}

impl Drop for LoadedKey {
    fn drop(&mut self) {
        let _call = self.device.serialize_calls();
        // SAFETY: both handles are live, and `&mut self` shows that no call is using the key.
        let dropped =
            unsafe { self.device.library.table.module.drop_key()(self.device.handle, self.handle) };
        if let Err(error) = dropped.into_result() {
            tracing::warn!("the backend could not drop a key: {:?}", error.to_string());
        }
    }
}

fn other_circuit() -> Error {
    Error::new(ErrorClass::BAD_INPUT, "a witness belongs to another circuit")
}

fn settings(options: &[(String, String)]) -> Vec<Setting<'_>> {
    let pairs = options.iter();
    pairs.map(|(name, value)| Setting { name: name[..].into(), value: value[..].into() }).collect()
}

extern "C" fn forward_to_tracing(level: Level, message: RStr<'_>) {
    log(level, &message);
}

/// Writes a backend's message as one line of the log.
pub(crate) fn log(level: Level, message: &str) {
    let message = one_line(message);
    match level {
        Level::ERROR => tracing::error!(target: "backend", "{message}"),
        Level::WARN => tracing::warn!(target: "backend", "{message}"),
        Level::INFO => tracing::info!(target: "backend", "{message}"),
        _ => tracing::debug!(target: "backend", "{message}"),
    }
}
