//! What a backend says of itself and its devices, as plain data that a worker can send.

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
    /// The name that it gives itself.
    pub name: String,
    /// Its own version.
    pub version: String,
    /// The SHA-256 of its file, in hex, unless it is built in.
    pub sha256: Option<String>,
    /// The backend of which it replaces one kernel, if it has one.
    pub base: Option<BaseInfo>,
    /// The most witnesses that one call takes.
    pub max_batch: u32,
    /// The options that it takes.
    pub options: Vec<OptionInfo>,
    /// Its devices by ordinal, or why it cannot list them.
    pub devices: Result<Vec<DeviceInfo>, String>,
    takes_derived_keys: bool,
    takes_coset_keys: bool,
    limits_locking: bool,
    capabilities: u64,
}

/// The base of a library that replaces one kernel.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BaseInfo {
    /// The name that it gives itself.
    pub name: String,
    /// Its own version.
    pub version: String,
    /// The file that it was copied from.
    pub path: String,
    /// The SHA-256 of that file, in hex.
    pub sha256: String,
}

/// A device that a backend can open.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its model.
    pub name: String,
    /// Empty if it has none.
    pub uuid: String,
    /// Its driver's version, or empty.
    pub driver: String,
    /// Its own memory, or 0 if it works in the host's.
    pub memory_bytes: u64,
}

/// An option that a backend takes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OptionInfo {
    /// Its name.
    pub name: String,
    /// Its value when none is given.
    pub default: String,
    /// What it does.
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

    /// The forms of key that it takes.
    pub fn key_forms(&self) -> KeyForms {
        if self.can(Capabilities::READS_KEY_FILE) {
            return KeyForms { best: KeyForm::Params, has_coset: false };
        }
        let best = if self.takes_derived_keys { KeyForm::Derived } else { KeyForm::Prepared };
        KeyForms { best, has_coset: self.takes_coset_keys }
    }

    /// Whether it can be told how much of a mapped key it may page-lock. An older one may lock all.
    pub fn limits_locking(&self) -> bool {
        self.limits_locking
    }

    /// Whether the backend claims `capability`.
    pub fn can(&self, capability: Capabilities) -> bool {
        Capabilities(self.capabilities).contains(capability)
    }
}
