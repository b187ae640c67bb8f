//! What a look at the key folder shows of each key, without reading its points.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bytesize::GIB;
use proofbay_filecoin::CircuitId;
use proofbay_keys::{KeyForm, KeyForms, KeyReader};

use crate::config::{CircuitConfig, Config, KeyName, Kind};

/// Two daemons never hold a key of more than this at once.
pub(crate) const LARGE_KEY_BYTES: u64 = GIB;

/// Filecoin's circuits that have a `.params` or a prepared file, and the config's circom circuits.
#[derive(Clone, Default)]
pub(crate) struct KeyFiles(pub(super) BTreeMap<KeyName, KeyFile>);

type Version = Option<(u64, u64, i64, i64)>;

#[derive(Clone, Default, PartialEq)]
pub(super) struct KeyFile {
    /// The inode, length and ctime of the `.params`, the `.vk` and the prepared file, or of the `.zkey`,
    /// the `.r1cs` and the prepared file.
    pub(super) version: [Version; 3],
    pub(super) problem: Option<String>,
    pub(super) is_large: bool,
    /// Whether a prepared file would make the key much faster under this backend, and there is none.
    pub(super) lacks_prepared: bool,
}

impl KeyFiles {
    /// Checks the files that differ from those `known`, as far as that needs no circuit. `forms` are
    /// the backend's.
    pub(crate) fn scan(config: &Config, forms: KeyForms, known: &Self) -> Self {
        let state = |name| {
            let version = version(config, name)?;
            let sound =
                known.0.get(&name).filter(|it| it.version == version && it.problem.is_none());
            let check = || {
                let (problem, lacks_prepared) = match name {
                    KeyName::Filecoin(circuit) => check_filecoin(config, circuit, forms.best),
                    KeyName::Circom(name) => {
                        (check_circom(&config.circuits[&name], forms).err(), false)
                    }
                };
                let is_large = version.iter().flatten().any(|file| file.1 > LARGE_KEY_BYTES);
                KeyFile { version, problem, is_large, lacks_prepared }
            };
            Some((name, sound.cloned().unwrap_or_else(check)))
        };
        Self(config.key_names().filter_map(state).collect())
    }

    /// Those of Filecoin.
    pub(crate) fn circuits(&self) -> impl Iterator<Item = CircuitId> {
        self.0.keys().filter_map(|name| name.filecoin())
    }

    /// The circuits that stand for one of Filecoin's kinds: those to be preloaded or, with none, the largest here.
    pub(crate) fn served(&self, config: &Config, kind: proofbay_filecoin::Kind) -> Vec<CircuitId> {
        let mut circuits = config.preload.clone();
        circuits.retain(|circuit| circuit.kind == kind);
        if circuits.is_empty() {
            let present = self.circuits().filter(|circuit| circuit.kind == kind);
            circuits.extend(present.max_by_key(|circuit| circuit.size));
        }
        circuits
    }

    /// As [`Self::served`], for any kind.
    pub(crate) fn served_keys(&self, config: &Config, kind: Kind) -> Vec<KeyName> {
        match kind.filecoin() {
            Some(kind) => self.served(config, kind).into_iter().map(KeyName::Filecoin).collect(),
            None => config.circuits.keys().copied().map(KeyName::Circom).collect(),
        }
    }

    pub(crate) fn problem(&self, config: &Config, name: KeyName) -> Option<String> {
        let missing = || {
            let path = config.keys.folder.params_path(name.filecoin()?);
            Some(format!("{path:?} does not exist; run `proofbay params fetch {name}`"))
        };
        self.0.get(&name).map_or_else(missing, |state| state.problem.clone())
    }

    pub(super) fn get(&self, name: KeyName) -> Option<&KeyFile> {
        self.0.get(&name)
    }
}

/// None for a key of Filecoin that is not there.
fn version(config: &Config, name: KeyName) -> Option<[Version; 3]> {
    let of = |path: &Path| {
        path.metadata().ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()))
    };
    match name {
        KeyName::Filecoin(circuit) => {
            let paths = config.keys.folder.paths(circuit);
            let version = [of(&paths.params), of(&paths.vk), of(&paths.prepared)];
            version[0].or(version[2]).map(|_| version)
        }
        KeyName::Circom(name) => {
            let CircuitConfig { zkey, r1cs, .. } = &config.circuits[&name];
            Some([
                of(zkey),
                r1cs.as_deref().and_then(of),
                of(&zkey.with_added_extension("prepared")),
            ])
        }
    }
}

/// The key's problem, and whether it lacks a prepared file that would be worth having.
fn check_filecoin(
    config: &Config,
    circuit: CircuitId,
    best_form: KeyForm,
) -> (Option<String>, bool) {
    let paths = config.keys.folder.paths(circuit);
    let checked = config.keys.check(circuit).and_then(|()| Ok(paths.check(best_form)?));
    let lacks_prepared = circuit.is_worth_preparing()
        && best_form == KeyForm::Derived
        && paths.form(best_form) != KeyForm::Derived;
    (checked.err().map(|error| error.to_string()), lacks_prepared)
}

fn check_circom(circuit: &CircuitConfig, forms: KeyForms) -> Result<(), String> {
    let key = circuit.open_key().map_err(|error| error.to_string())?;
    key.check_for(forms).map_err(|error| error.to_string())
}
