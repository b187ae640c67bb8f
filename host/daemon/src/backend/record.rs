//! Which backends have served, as it is kept under `daemon.state_dir`: `backend.json`, and each
//! library as `backends/SHA256.so`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use proofbay_runtime::LibraryFile;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::choice::{Snapshot, configured_path, resolve_allowed};
use crate::config::Config;
use crate::files::{create_private_folder, write_private};

const FORMAT: u64 = 1;
const FILE: &str = "backend.json";
const COPIES: &str = "backends";
const MAX_REJECTED: usize = 16;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// The last good backend. A canary becomes that only when it has passed.
    pub(super) current: Option<Snapshot>,
    /// The good one before it.
    pub(super) previous: Option<Snapshot>,
    /// If `current` was swapped in, the config's `[backend]` and `[gpus]` then. A change to those
    /// ends the swap.
    swapped_under: Option<Value>,
    /// The hashes of libraries that were rolled back, or are on trial as a canary.
    rejected: Vec<String>,
}

impl Record {
    /// A library whose copy is missing or damaged is taken from its own file, or else left out.
    pub(super) fn load(folder: &Path) -> Result<Self> {
        let mut record: Self = match read_json(folder)? {
            Some(json) => serde_json::from_value(json)?,
            None => return Ok(Self::default()),
        };
        for slot in [&mut record.current, &mut record.previous] {
            if let Some(Snapshot { library: Some(library), .. }) = slot {
                let path = copy_path(folder, &library.sha256);
                let read = |path: &PathBuf| {
                    LibraryFile::read(path).ok().filter(|file| file.sha256() == library.sha256)
                };
                match read(&path).or_else(|| read(&library.path)) {
                    Some(file) => library.bytes = file.to_bytes()?.into(),
                    None => {
                        tracing::error!("the saved library {path:?} is missing or damaged");
                        *slot = None;
                    }
                }
            }
        }
        Ok(record)
    }

    /// The copies are written first, so the record never names one that is not there.
    pub(super) fn save(&self, folder: &Path) -> Result<()> {
        if let Err(error) = read_json(folder) {
            // A damaged record is replaced, and a later release's is not.
            ensure!(error.is::<serde_json::Error>(), error);
        }
        create_private_folder(&folder.join(COPIES))?;
        let mut kept = Vec::new();
        for library in self.current.iter().chain(&self.previous).flat_map(|it| &it.library) {
            let path = copy_path(folder, &library.sha256);
            if !std::fs::read(&path).is_ok_and(|bytes| *bytes == *library.bytes) {
                write_private(&path, &library.bytes)?;
            }
            kept.push(path);
        }
        let mut json = serde_json::to_value(self)?;
        json["format"] = FORMAT.into();
        write_private(&folder.join(FILE), format!("{json:#}\n").as_bytes())?;
        let copies = folder.join(COPIES).read_dir()?.flatten().map(|entry| entry.path());
        Ok(copies.filter(|path| !kept.contains(path)).try_for_each(std::fs::remove_file)?)
    }

    pub(super) fn is_swapped(&self, config: &Config) -> bool {
        self.current.is_some() && self.swapped_under == Some(fingerprint(config))
    }

    /// What should serve after a start: the file that was swapped in, or else the config's.
    pub(super) fn wanted(&self, config: &Config) -> Result<Snapshot> {
        match self.current.as_ref().filter(|_| self.is_swapped(config)) {
            Some(swapped) => {
                let path = swapped.path().map(|path| resolve_allowed(path, config)).transpose()?;
                self.take_unless_rejected(path.as_deref(), swapped.options.clone(), config)
            }
            None => self.configured(config),
        }
    }

    pub(super) fn configured(&self, config: &Config) -> Result<Snapshot> {
        let path = configured_path(config)?;
        self.take_unless_rejected(path.as_deref(), config.backend.options.clone(), config)
    }

    /// A library that was overwritten in place and then rolled back is still in the file. It must
    /// not come back unasked, so the good copy of that file serves.
    fn take_unless_rejected(
        &self,
        path: Option<&Path>,
        options: Vec<(String, String)>,
        config: &Config,
    ) -> Result<Snapshot> {
        let file = Snapshot::take(path, options, config)?;
        let real = |snapshot: &Snapshot| snapshot.path()?.canonicalize().ok();
        match &self.current {
            Some(good)
                if self.is_rejected(&file)
                    && real(good) == real(&file)
                    && good.sha256() != file.sha256() =>
            {
                tracing::warn!(
                    "{file} has been rolled back, so the earlier copy of that file serves; swap it in to try it again"
                );
                Ok(Snapshot { library: good.library.clone(), ..file })
            }
            _ => Ok(file),
        }
    }

    /// Notes that `snapshot` serves. The one before can be returned to if it `was_good`.
    pub(super) fn advance(&mut self, snapshot: Snapshot, was_good: bool) {
        self.rejected.retain(|sha256| Some(&**sha256) != snapshot.sha256());
        let before = self.current.take().filter(|before| was_good && !before.is_same(&snapshot));
        self.previous = before.or(self.previous.take()).filter(|before| !before.is_same(&snapshot));
        self.current = Some(snapshot);
    }

    pub(super) fn set_swapped(&mut self, under: Option<&Config>) {
        self.swapped_under = under.map(fingerprint);
    }

    pub(super) fn reject(&mut self, snapshot: &Snapshot) {
        self.rejected.splice(..0, snapshot.sha256().map(String::from));
        self.rejected.truncate(MAX_REJECTED);
    }

    fn is_rejected(&self, snapshot: &Snapshot) -> bool {
        self.rejected.iter().any(|sha256| Some(&**sha256) == snapshot.sha256())
    }
}

fn fingerprint(config: &Config) -> Value {
    serde_json::to_value(&config.backend).expect("it holds only strings and numbers")
}

fn copy_path(folder: &Path, sha256: &str) -> PathBuf {
    folder.join(COPIES).join(format!("{sha256}.so"))
}

/// None if there is no record yet.
fn read_json(folder: &Path) -> Result<Option<Value>> {
    let path = folder.join(FILE);
    let bytes = match std::fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        bytes => bytes.with_context(|| format!("cannot read {path:?}"))?,
    };
    let json: Value =
        serde_json::from_slice(&bytes).with_context(|| format!("{path:?} is damaged"))?;
    ensure!(json["format"].as_u64() <= Some(FORMAT), "a later release has written {path:?}");
    Ok(Some(json))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Format 1, as it was released. Every later release must read this.
    #[test]
    fn the_first_format_opens_and_a_later_one_is_left_as_it_is() {
        let folder = tempfile::tempdir().unwrap();
        let released = r#"{"format": 1, "rejected": ["ab"], "swapped_under": null,
            "current": {"library": null, "options": [["a", "b"]]},
            "previous": {"library": {"path": "/lib.so", "sha256": "cd", "has_report": true}, "options": []}}"#;
        let parsed: Record = serde_json::from_str(released).unwrap();
        assert_eq!(parsed.previous.unwrap().sha256(), Some("cd"));
        std::fs::write(folder.path().join(FILE), released).unwrap();
        let record = Record::load(folder.path()).unwrap();
        assert_eq!(record.current.as_ref().unwrap().options, [("a".into(), "b".into())]);
        assert!(record.rejected == ["ab"] && record.previous.is_none(), "its copy is missing");

        for (contents, is_replaced) in [(r#"{"format": 2}"#, false), ("{", true)] {
            std::fs::write(folder.path().join(FILE), contents).unwrap();
            assert!(Record::load(folder.path()).is_err());
            assert_eq!(record.save(folder.path()).is_ok(), is_replaced);
            assert_eq!(Record::load(folder.path()).is_ok(), is_replaced);
        }
    }
}
