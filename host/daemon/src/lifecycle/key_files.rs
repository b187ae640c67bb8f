//! Scans the key folder, and checks each key's files without reading its points.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bytesize::GIB;
use proofbay_filecoin::CircuitId;
use proofbay_keys::{KeyForm, KeyForms, KeyReader};

use crate::config::{CircuitConfig, Config, KeyName, Kind};

/// A key above this size is *large*. During a take-over, the two daemons never hold large keys at the same
/// time.
pub(crate) const LARGE_KEY_BYTES: u64 = GIB;

/// The result of a scan. It has an entry for each Filecoin circuit with a `.params` or a prepared file, and
/// for each circom circuit of the config.
#[derive(Clone, Default)]
pub(crate) struct KeyFiles(pub(super) BTreeMap<KeyName, KeyFile>);

type Version = Option<(u64, u64, i64, i64)>;

#[derive(Clone, Default, PartialEq)]
pub(super) struct KeyFile {
    /// The inode, length and ctime of three files, by which a change is detected. For Filecoin they are the
    /// `.params`, the `.vk` and the prepared file. For circom they are the `.zkey`, the `.r1cs` and the
    /// prepared file.
    pub(super) version: [Version; 3],
    pub(super) problem: Option<String>,
    pub(super) is_large: bool,
    /// Whether the key has no prepared file, although one would make proofs much faster under this backend.
    pub(super) lacks_prepared: bool,
}

impl KeyFiles {
    /// Checks each key's files, as far as that is possible without compiling the circuit. A key is not
    /// checked again if `known` found it sound and its files have not changed. `forms` are the key forms that
    /// the backend accepts.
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

    /// The Filecoin circuits whose keys were found.
    pub(crate) fn circuits(&self) -> impl Iterator<Item = CircuitId> {
        self.0.keys().filter_map(|name| name.filecoin())
    }

    /// The circuits by which one of Filecoin's kinds is judged: the kind's circuits in `srs.preload` or, if
    /// there are none, its largest circuit with a key in the folder.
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

/// The versions of a key's three files. `None` for a Filecoin key with neither a `.params` nor a prepared
/// file.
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
