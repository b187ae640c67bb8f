//! What a look at the key folder shows of each key, without reading its points.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use bytesize::GIB;
use proofbay_filecoin::{CircuitId, Kind};
use proofbay_keys::KeyForm;

use crate::config::Config;

/// Two daemons never hold a key of more than this at once.
pub(crate) const LARGE_KEY_BYTES: u64 = GIB;

/// The circuits that have a `.params` or a prepared file.
#[derive(Clone, Default)]
pub(crate) struct KeyFiles(pub(super) BTreeMap<CircuitId, KeyFile>);

#[derive(Clone, Default, PartialEq)]
pub(super) struct KeyFile {
    /// The inode, length and ctime of the `.params`, the `.vk` and the prepared file.
    pub(super) version: [Option<(u64, u64, i64, i64)>; 3],
    pub(super) problem: Option<String>,
    pub(super) is_large: bool,
    /// Whether a prepared file would make the key much faster under this backend, and there is none.
    pub(super) lacks_prepared: bool,
}

impl KeyFiles {
    /// Checks the files that differ from those `known`, as far as that needs no circuit.
    /// `best_form` is the backend's.
    pub(crate) fn scan(config: &Config, best_form: KeyForm, known: &Self) -> Self {
        let folder = &config.keys.folder;
        let state = |circuit| {
            let paths = folder.paths(circuit);
            let version = [&paths.params, &paths.vk, &paths.prepared].map(|path| {
                path.metadata()
                    .ok()
                    .map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
            });
            version[0].or(version[2])?;
            let sound = known
                .0
                .get(&circuit)
                .filter(|state| state.version == version && state.problem.is_none());
            let check = || {
                let problem = config.keys.check(circuit).and_then(|()| Ok(paths.check(best_form)?));
                KeyFile {
                    version,
                    problem: problem.err().map(|error| error.to_string()),
                    is_large: version.iter().flatten().any(|file| file.1 > LARGE_KEY_BYTES),
                    lacks_prepared: circuit.is_worth_preparing()
                        && best_form == KeyForm::Derived
                        && paths.form(best_form) != KeyForm::Derived,
                }
            };
            Some((circuit, sound.cloned().unwrap_or_else(check)))
        };
        Self(CircuitId::all().filter_map(state).collect())
    }

    pub(crate) fn circuits(&self) -> impl Iterator<Item = CircuitId> {
        self.0.keys().copied()
    }

    /// The circuits that stand for a kind: those to be preloaded or, with none, the largest here.
    pub(crate) fn served(&self, config: &Config, kind: Kind) -> Vec<CircuitId> {
        let mut circuits = config.preload.clone();
        circuits.retain(|circuit| circuit.kind == kind);
        if circuits.is_empty() {
            let present = self.circuits().filter(|circuit| circuit.kind == kind);
            circuits.extend(present.max_by_key(|circuit| circuit.size));
        }
        circuits
    }

    pub(super) fn problem(&self, config: &Config, circuit: CircuitId) -> Option<String> {
        let missing = || {
            let path = config.keys.folder.params_path(circuit);
            Some(format!("{path:?} does not exist; run `proofbay params fetch {circuit}`"))
        };
        self.0.get(&circuit).map_or_else(missing, |state| state.problem.clone())
    }

    pub(super) fn get(&self, circuit: CircuitId) -> Option<&KeyFile> {
        self.0.get(&circuit)
    }
}
