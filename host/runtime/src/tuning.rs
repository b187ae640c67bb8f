//! The options that `proofbay-bench tune` found best for one backend on one model of device.
//!
//! A tuning file is JSON: `format`, which is 1, and `options`, an object of strings. Other members
//! say where it came from, and are not read.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::{BackendInfo, DeviceInfo, Library, OptionError, OptionInfo};

#[derive(Deserialize)]
struct Tuning {
    format: u32,
    options: BTreeMap<String, String>,
}

impl Library {
    /// The tuning file for a device's model: in `PROOFBAY_TUNING`, or else in `proofbay/tuning` in
    /// the user's config folder.
    pub fn tuning_path(&self, ordinal: u32) -> Option<PathBuf> {
        path(&self.description().name, &self.devices().ok()?.get(ordinal as usize)?.name)
    }

    /// The options in a device's tuning file. A file that cannot be used is ignored, with a warning.
    pub fn tuning(&self, ordinal: u32) -> BTreeMap<String, String> {
        let Some(path) = self.tuning_path(ordinal) else { return BTreeMap::new() };
        read(&path).unwrap_or_else(|problem| {
            tracing::warn!("ignoring {path:?}: {problem}; run `proofbay-bench tune` again");
            BTreeMap::new()
        })
    }

    /// As [`Self::complete_options`], but what `given` lacks comes from [`Self::tuning`] before the
    /// defaults.
    pub fn tuned_options(
        &self,
        ordinal: u32,
        given: &[(String, String)],
    ) -> Result<Vec<(String, String)>, OptionError> {
        // Another build of the backend may have been tuned, so only what this one offers is taken.
        let is_offered = |(name, value): &(String, String)| {
            let mut specs = self.description().options.iter();
            specs.any(|spec| {
                spec.name == **name && spec.choices.iter().any(|choice| **choice == **value)
            })
        };
        let tuned = self.tuning(ordinal).into_iter().filter(is_offered);
        self.complete_options(&tuned.chain(given.iter().cloned()).collect::<Vec<_>>())
    }
}

impl BackendInfo {
    /// Every option, as a worker that is `given` these opens `device` with it.
    pub fn options_on(
        &self,
        device: &DeviceInfo,
        given: &[(String, String)],
    ) -> BTreeMap<String, String> {
        let tuning =
            path(&self.name, &device.name).and_then(|path| read(&path).ok()).unwrap_or_default();
        let entry = |option: &OptionInfo| {
            let given = given.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(&option.name));
            let tuned = tuning.get(&option.name).filter(|value| option.choices.contains(value));
            (
                option.name.clone(),
                given.map(|(_, value)| value).or(tuned).unwrap_or(&option.default).clone(),
            )
        };
        self.options.iter().map(entry).collect()
    }
}

fn path(backend: &str, device: &str) -> Option<PathBuf> {
    let folder = match std::env::var_os("PROOFBAY_TUNING").filter(|path| !path.is_empty()) {
        Some(folder) => folder.into(),
        None => dirs::config_dir()?.join("proofbay/tuning"),
    };
    let words = [backend, device]
        .into_iter()
        .flat_map(|name| name.split(|c: char| !c.is_ascii_alphanumeric()));
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
    Some(folder.join(format!("{:.200}.json", words.join("-").to_lowercase())))
}

fn read(path: &Path) -> Result<BTreeMap<String, String>, Box<dyn std::error::Error>> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(BTreeMap::new()),
        bytes => bytes?,
    };
    match serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0)? {
        Tuning { format: 1, options } => Ok(options),
        _ => Err("it is of a later format".into()),
    }
}
