//! A setting: a backend with a value for each of its options, and for the host's own switch, `witness`.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use proofbay_filecoin::WitnessPath;
use proofbay_runtime::Library;

/// The name of the host's switch, and its values. The first value is the default.
pub(crate) const WITNESS: (&str, [&str; 2]) = ("witness", ["native", "generic"]);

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
        setting.witness_path().and(setting.backend_options())?;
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
        match self.given.get(WITNESS.0).map(|value| value.to_lowercase()).as_deref() {
            None | Some("native") => Ok(WitnessPath::Native),
            Some("generic") => Ok(WitnessPath::Generic),
            Some(other) => bail!("option witness is {other:?}; it takes native or generic"),
        }
    }

    pub(crate) fn backend_options(&self) -> Result<Vec<(String, String)>> {
        let given = self.given.clone().into_iter().filter(|(name, _)| name != WITNESS.0);
        Ok(self.library.complete_options(&given.collect::<Vec<_>>())?)
    }

    /// The options that differ from their defaults.
    pub(crate) fn changes(&self) -> BTreeMap<String, String> {
        let specs = &self.library.description().options;
        let is_default = |name: &str, value: &str| {
            (name, value) == (WITNESS.0, WITNESS.1[0])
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
        let all = std::iter::once(switch(WITNESS.0, WITNESS.1[0], WITNESS.1.into()))
            .chain(backend_switches);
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
