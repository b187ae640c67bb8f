//! The options that `proofbay-bench tune` found best for one backend on one model of device.
//!
//! A tuning file is a JSON object with the members `format`, which is 1, and `options`, an object of
//! strings. Other members record how the file was made, and are not read.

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
    /// The path of the tuning file for a device's model. The file is in the folder that `PROOFBAY_TUNING`
    /// names, or else in `proofbay/tuning` under the user's config folder.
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

    /// Like [`Self::complete_options`], but an option that is not in `given` gets its value from
    /// [`Self::tuning`], and only failing that its default.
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
    /// Every option, with the value that a worker would use to open `device` if it were passed `given`.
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
            let value = last.map_or(&option.default, |(_, value)| value);
            let listed = option.choices.iter().find(|choice| choice.eq_ignore_ascii_case(value));
            (option.name.clone(), listed.unwrap_or(value).clone())
        };
        self.options.iter().map(entry).collect()
    }
}

/// Lists the tuned options and then the `given` ones. The last value for a name wins, so `given` overrides
/// the tuning. The tuning file may come from another build of the backend, so a tuned value is kept only if
/// this build lists it among the option's choices.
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
