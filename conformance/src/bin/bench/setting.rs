//! A setting: a backend with a value for each of its options, and for the host's own switches.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use proofbay_filecoin::WitnessPath;
use proofbay_runtime::Library;

/// A switch of the host: its name and its two values. The first value is the default.
type HostSwitch = (&'static str, [&'static str; 2]);

const WITNESS: HostSwitch = ("witness", ["native", "generic"]);
const EARLY_START: HostSwitch = ("early_start", ["on", "off"]);
const HOST_SWITCHES: [HostSwitch; 2] = [WITNESS, EARLY_START];

pub(crate) fn is_host_switch(name: &str) -> bool {
    HOST_SWITCHES.iter().any(|switch| switch.0 == name)
}

#[derive(Clone)]
pub(crate) struct Setting {
    /// The backend's name or path.
    pub(crate) backend: String,
    pub(crate) library: Library,
    /// The options from the command line. No tuning file is read, so that runs are reproducible.
    pub(crate) given: BTreeMap<String, String>,
}

/// An option whose values are worth comparing.
pub(crate) struct Switch {
    pub(crate) name: String,
    /// The option's value in the setting under test.
    pub(crate) on: String,
    /// The option's other values. The last is the furthest from the default.
    pub(crate) off: Vec<String>,
}

impl Setting {
    pub(crate) fn new(backend: &str, options: &[(String, String)]) -> Result<Self> {
        let library = proofbay_prover::backend::load(backend)?;
        let given =
            options.iter().map(|(name, value)| (name.to_lowercase(), value.clone())).collect();
        let setting = Self { backend: backend.into(), library, given };
        setting.witness_path().and(setting.starts_early()).and(setting.backend_options())?;
        Ok(setting)
    }

    /// Parses `BACKEND[:KEY=VALUE]...`.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let mut parts = text.split(':');
        let backend = parts.next().unwrap_or_default();
        let option = |part| {
            proofbay_runtime::parse_option(part).map_err(|hint| anyhow::anyhow!("{part:?}: {hint}"))
        };
        Self::new(backend, &parts.map(option).collect::<Result<Vec<_>>>()?)
    }

    pub(crate) fn with(&self, name: &str, value: &str) -> Self {
        let mut setting = self.clone();
        setting.given.insert(name.into(), value.into());
        setting
    }

    pub(crate) fn witness_path(&self) -> Result<WitnessPath> {
        Ok(if self.has_default(WITNESS)? { WitnessPath::Native } else { WitnessPath::Generic })
    }

    pub(crate) fn starts_early(&self) -> Result<bool> {
        self.has_default(EARLY_START)
    }

    fn has_default(&self, (name, [default, other]): HostSwitch) -> Result<bool> {
        let value = self.given.get(name).map_or(default.into(), |value| value.to_lowercase());
        ensure!(
            value == default || value == other,
            "option {name} is {value:?}; it takes {default} or {other}"
        );
        Ok(value == default)
    }

    pub(crate) fn backend_options(&self) -> Result<Vec<(String, String)>> {
        let given = self.given.clone().into_iter().filter(|(name, _)| !is_host_switch(name));
        Ok(self.library.complete_options(&given.collect::<Vec<_>>())?)
    }

    /// The options that differ from their defaults.
    pub(crate) fn changes(&self) -> BTreeMap<String, String> {
        let specs = &self.library.description().options;
        let is_default = |name: &str, value: &str| {
            HOST_SWITCHES.iter().any(|switch| (name, value) == (switch.0, switch.1[0]))
                || specs.iter().any(|spec| spec.name == name && spec.default == value)
        };
        self.given.clone().into_iter().filter(|(name, value)| !is_default(name, value)).collect()
    }

    /// The switches named in `wanted`, or all of this setting's switches if `wanted` is empty.
    pub(crate) fn switches(&self, wanted: &[String]) -> Result<Vec<Switch>> {
        let switch = |name: &str, default: &str, choices: Vec<&str>| {
            let on = self.given.get(name).map_or(default, String::as_str);
            let off = choices
                .into_iter()
                .filter(|choice| !choice.eq_ignore_ascii_case(on))
                .map(String::from);
            Switch { name: name.into(), on: on.into(), off: off.collect() }
        };
        let backend_switches = self.library.description().options.iter().map(|spec| {
            switch(
                &spec.name,
                &spec.default,
                spec.choices.iter().map(|choice| choice.as_str()).collect(),
            )
        });
        let host_switches =
            HOST_SWITCHES.map(|(name, values)| switch(name, values[0], values.into()));
        let all = host_switches.into_iter().chain(backend_switches);
        let mut all: Vec<_> = all.filter(|switch| !switch.off.is_empty()).collect();
        let names: Vec<_> = all.iter().map(|switch| switch.name.clone()).collect();
        for name in wanted {
            ensure!(
                names.contains(&name.to_lowercase()),
                "there is no switch {name:?}; there are {}",
                names.join(", ")
            );
        }
        all.retain(|switch| {
            wanted.is_empty() || wanted.iter().any(|name| name.eq_ignore_ascii_case(&switch.name))
        });
        Ok(all)
    }
}
