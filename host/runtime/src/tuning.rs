//! The options that `proofbay-bench tune` found best for one backend on one model of device.
//!
//! A tuning file is JSON: `format`, which is 1, and `options`, an object of strings. Other members
//! say where it came from, and are not read.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::{Library, OptionError};

#[derive(Deserialize)]
struct Tuning {
    format: u32,
    options: BTreeMap<String, String>,
}

impl Library {
    /// The tuning file for a device's model: in `PROOFBAY_TUNING`, or else in `proofbay/tuning` in
    /// the user's config folder.
    pub fn tuning_path(&self, ordinal: u32) -> Option<PathBuf> {
        let folder = match std::env::var_os("PROOFBAY_TUNING").filter(|path| !path.is_empty()) {
            Some(folder) => folder.into(),
            None => dirs::config_dir()?.join("proofbay/tuning"),
        };
        let name = format!(
            "{} {}",
            self.description().name,
            self.devices().ok()?.get(ordinal as usize)?.name
        );
        let words: Vec<_> = name
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect();
        Some(folder.join(format!("{:.200}.json", words.join("-").to_lowercase())))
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
