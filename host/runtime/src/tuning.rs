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
            tracing::warn!(
                "ignoring {path:?}: {problem}; delete it, and run `proofbay-bench tune` again"
            );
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
        let options = Vec::from_iter(self.description().options.iter().map(OptionInfo::of));
        self.complete_options(&with_tuning(&options, self.tuning(ordinal), given))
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
        let chosen = with_tuning(&self.options, tuning, given);
        let entry = |option: &OptionInfo| {
            let last = chosen.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(&option.name));
            (option.name.clone(), last.map_or(&option.default, |(_, value)| value).clone())
        };
        self.options.iter().map(entry).collect()
    }
}

/// The tuned options and then the `given` ones, so that the last of a name counts. Another build of
/// the backend may have been tuned, so only what this one offers is taken.
fn with_tuning(
    options: &[OptionInfo],
    tuning: BTreeMap<String, String>,
    given: &[(String, String)],
) -> Vec<(String, String)> {
    let is_offered = |(name, value): &(String, String)| {
        options.iter().any(|option| option.name == *name && option.choices.contains(value))
    };
    tuning.into_iter().filter(is_offered).chain(given.iter().cloned()).collect()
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
