//! A backend's description of itself and its devices, as plain data that a worker can send.

use std::time::Duration;

use proofbay_keys::{KeyForm, KeyForms};
use proofbay_plugin_api::{Capabilities, Device, OptionSpec};
use serde::{Deserialize, Serialize};

use crate::executor::{Executor, Fault, Worker};
use crate::{Library, LibraryFile, one_line};

/// A backend's description. Its texts have no control characters.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BackendInfo {
    /// The name that the backend gives itself.
    pub name: String,
    /// The backend's own version.
    pub version: String,
    /// The SHA-256 of the backend's file, in hex, or `None` if the backend is built in.
    pub sha256: Option<String>,
    /// The base backend, if this library replaces one of its kernels.
    pub base: Option<BaseInfo>,
    /// The largest number of witnesses that one call accepts.
    pub max_batch: u32,
    /// The options that the backend accepts.
    pub options: Vec<OptionInfo>,
    /// The backend's devices in order of their ordinals, or the reason why it cannot list them.
    pub devices: Result<Vec<DeviceInfo>, String>,
    takes_derived_keys: bool,
    takes_coset_keys: bool,
    takes_growing_witnesses: bool,
    limits_locking: bool,
    capabilities: u64,
}

/// The base of a library that replaces one kernel.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BaseInfo {
    /// The name that the base backend gives itself.
    pub name: String,
    /// The base backend's own version.
    pub version: String,
    /// The path of the file that the base backend was loaded from.
    pub path: String,
    /// The SHA-256 of that file, in hex.
    pub sha256: String,
}

/// A device that a backend can open.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The device's model.
    pub name: String,
    /// An identifier that stays the same across reboots, or empty if the device has none.
    pub uuid: String,
    /// The driver and its version, or empty if the device has no driver.
    pub driver: String,
    /// The size of the device's own memory, or 0 if the device works in host memory.
    pub memory_bytes: u64,
}

/// An option that a backend accepts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OptionInfo {
    /// The option's name.
    pub name: String,
    /// The option's value when none is given.
    pub default: String,
    /// What the option does.
    pub help: String,
    pub(crate) choices: Vec<String>,
}

impl OptionInfo {
    pub(crate) fn of(option: &OptionSpec) -> Self {
        Self {
            name: one_line(&option.name),
            default: one_line(&option.default),
            help: one_line(&option.help),
            choices: option.choices.iter().map(|choice| one_line(choice)).collect(),
        }
    }
}

impl BackendInfo {
    /// Describes a library that is loaded in this process.
    pub fn of(library: &Library) -> Self {
        let description = library.description();
        let device = |device: Device| DeviceInfo {
            name: one_line(&device.name),
            uuid: one_line(&device.uuid),
            driver: one_line(&device.driver),
            memory_bytes: device.memory_bytes,
        };
        Self {
            name: one_line(&description.name),
            version: one_line(&description.version),
            sha256: library.sha256().map(String::from),
            base: library.base().cloned(),
            max_batch: description.max_batch,
            options: description.options.iter().map(OptionInfo::of).collect(),
            devices: match library.devices() {
                Ok(devices) => Ok(devices.into_iter().map(device).collect()),
                Err(error) => Err(one_line(&error.message)),
            },
            takes_derived_keys: library.derived_key_table().is_some(),
            takes_coset_keys: library.coset_key_table().is_some(),
            takes_growing_witnesses: library.growing_witness_table().is_some(),
            limits_locking: library.loading_table().is_some(),
            capabilities: description.capabilities.0,
        }
    }

    /// Describes a library, or the built-in backend, by loading it in a worker process. So a library
    /// that crashes as it loads, or takes longer than `timeout`, gives an error.
    pub async fn probe(library: Option<&LibraryFile>, timeout: Duration) -> Result<Self, Fault> {
        let worker = Worker::spawn(timeout)?;
        let info = worker.load_library(library).await;
        worker.shut_down().await;
        info
    }

    /// The forms of key that the backend accepts.
    pub fn key_forms(&self) -> KeyForms {
        if self.can(Capabilities::READS_KEY_FILE) {
            return KeyForms { best: KeyForm::Params, has_coset: false };
        }
        let best = if self.takes_derived_keys { KeyForm::Derived } else { KeyForm::Prepared };
        KeyForms { best, has_coset: self.takes_coset_keys }
    }

    /// Whether the backend can start on a witness that is still being written.
    pub fn takes_growing_witnesses(&self) -> bool {
        self.takes_growing_witnesses
    }

    /// Whether the backend can be told how much of a mapped key it may page-lock. A backend that predates
    /// `Loading` cannot, and may lock the whole key.
    pub fn limits_locking(&self) -> bool {
        self.limits_locking
    }

    /// Whether the backend claims `capability`.
    pub fn can(&self, capability: Capabilities) -> bool {
        Capabilities(self.capabilities).contains(capability)
    }
}
