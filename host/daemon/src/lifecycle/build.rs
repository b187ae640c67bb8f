//! Builds: which library the daemon may load, and which it loads when none is named.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use proofbay_engine::BackendChoice;
use proofbay_prover::backend::locate;
use proofbay_runtime::{LibraryFile, SEARCH_PATH_VARIABLE, SearchPath};
use serde::{Deserialize, Serialize};

use super::record::Record;
use crate::config::{Config, Report};

/// A backend's library and options. This is enough to run the backend again, even if its file is replaced or
/// removed.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Build {
    /// None for the built-in backend.
    pub(super) library: Option<Library>,
    pub(super) options: Vec<(String, String)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Library {
    pub(super) path: PathBuf,
    pub(super) sha256: String,
    /// The passing conformance report that was found for this library. It is kept here because the report's
    /// file may be replaced later.
    #[serde(default)]
    pub(super) report: Option<Report>,
    /// The library's contents. The state folder keeps them in a separate file, not in the record's JSON.
    #[serde(skip)]
    pub(super) bytes: Arc<[u8]>,
    /// The backend of which this library replaces one kernel. It is part of the build, so that a rollback
    /// does not depend on which base is installed by then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) base: Option<Box<Self>>,
}

impl Build {
    /// Takes a snapshot of the library at `path`, and of its base. Without a path, returns the built-in backend.
    fn snapshot(
        path: Option<&Path>,
        options: Vec<(String, String)>,
        config: &Config,
    ) -> Result<Self> {
        let read = |path| {
            let library = Library::of(&LibraryFile::read(path)?.with_installed_base()?)?;
            anyhow::Ok(Library { report: library.required_report(config)?, ..library })
        };
        Ok(Self { library: path.map(read).transpose()?, options })
    }

    /// What a start should run: the backend that the record pins, or else the config's.
    pub(crate) fn wanted(record: &Record, config: &Config) -> Result<Self> {
        let Some(build) = record.pinned(config) else { return Self::configured(config) };
        let path = build.path().map(|path| resolve_allowed(path, config)).transpose()?;
        Self::snapshot(path.as_deref(), build.options.clone(), config)
    }

    pub(super) fn configured(config: &Config) -> Result<Self> {
        Self::snapshot(configured_path(config)?.as_deref(), config.backend.options.clone(), config)
    }

    /// The backend with this name or path. Fails if the daemon may not load it.
    pub(super) fn named(
        name: &str,
        options: Vec<(String, String)>,
        config: &Config,
    ) -> Result<Self> {
        let path = locate(name)?.map(|path| resolve_allowed(&path, config)).transpose()?;
        Self::snapshot(path.as_deref(), options, config)
    }

    /// This build in the form that the engine starts, with the devices and other settings of `config`.
    pub(crate) fn choice(&self, config: &Config) -> Result<BackendChoice> {
        let mut choice = BackendChoice::default();
        if let Some(library) = &self.library {
            if let Some((report, policy)) =
                library.required_report(config)?.zip(config.reports.clone())
            {
                choice.approval =
                    Some(Box::new(move |device, options| policy.compare(&report, device, options)));
            }
            choice.library = Some(library.to_file()?);
        }
        choice.options = Some(self.options.clone());
        choice.devices.clone_from(&config.backend.devices);
        choice.reserved.clone_from(&config.backend.reserved);
        choice.threads = config.backend.threads;
        choice.watchdog = config.backend.watchdog;
        Ok(choice)
    }

    /// The library, and then any base.
    pub(super) fn files(&self) -> impl Iterator<Item = &Library> {
        std::iter::successors(self.library.as_ref(), |library| library.base.as_deref())
    }

    /// Sets the contents of each of [`Self::files`]. Returns false if `read` finds none for one.
    pub(super) fn read_files(&mut self, mut read: impl FnMut(&Library) -> Option<Vec<u8>>) -> bool {
        let mut next = self.library.as_mut();
        while let Some(library) = next {
            let Some(bytes) = read(library) else { return false };
            library.bytes = bytes.into();
            next = library.base.as_deref_mut();
        }
        true
    }

    /// What identifies the build's code: its library's SHA-256, followed by `+` and its base's if it has one.
    pub(super) fn hashes(&self) -> Option<String> {
        self.files().map(|file| file.sha256.clone()).reduce(|own, base| format!("{own}+{base}"))
    }

    pub(super) fn path(&self) -> Option<&Path> {
        self.library.as_ref().map(|library| &*library.path)
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.hashes() == other.hashes() && self.options == other.options
    }
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let files = self.files().map(|file| format!("{:?}, SHA-256 {}", file.path, file.sha256));
        let text = files.reduce(|own, base| format!("{own}, on the base {base}"));
        f.write_str(text.as_deref().unwrap_or("built in"))
    }
}

impl Library {
    fn of(file: &LibraryFile) -> Result<Self> {
        Ok(Self {
            path: std::path::absolute(file.path())?,
            sha256: file.sha256().into(),
            report: None,
            bytes: file.to_bytes()?.into(),
            base: file.base().map(Self::of).transpose()?.map(Box::new),
        })
    }

    fn to_file(&self) -> Result<LibraryFile> {
        let file = LibraryFile::from_bytes(&self.path, &self.bytes)?;
        Ok(match &self.base {
            Some(base) => file.with_base(base.to_file()?),
            None => file,
        })
    }

    fn required_report(&self, config: &Config) -> Result<Option<Report>> {
        let Some(policy) = &config.reports else { return Ok(None) };
        match self.report.clone().filter(|report| policy.trusts(report)) {
            None => {
                let base = self.base.as_ref().map(|base| (&*base.path, &*base.sha256));
                policy.find(&self.path, &self.sha256, base).map(Some)
            }
            known => Ok(known),
        }
    }
}

/// Copies the library at `path` without running any of its code. Fails if the config requires a conformance
/// report that the library lacks.
pub(crate) fn loadable_copy(path: Option<&Path>, config: &Config) -> Result<Option<LibraryFile>> {
    let Some(path) = path else { return Ok(None) };
    let file = LibraryFile::read(path)?.with_installed_base()?;
    if let Some(policy) = &config.reports {
        let base = file.base().map(|base| (base.path(), base.sha256()));
        policy.find(&std::path::absolute(path)?, file.sha256(), base)?;
    }
    Ok(Some(file))
}

/// Whether the machine has an NVIDIA card. After a boot the driver's device may not exist yet, so
/// the PCI bus counts too.
pub(crate) fn has_card() -> bool {
    has_card_under(Path::new("/"))
}

fn has_card_under(root: &Path) -> bool {
    let is_card = |device: &Path| {
        let read = |name| std::fs::read_to_string(device.join(name)).unwrap_or_default();
        // NVIDIA's vendor id, and the class of display controllers.
        read("vendor").starts_with("0x10de") && read("class").starts_with("0x03")
    };
    let mut bus = root.join("sys/bus/pci/devices").read_dir().into_iter().flatten().flatten();
    // `/dev/dxg` is the driver's device under WSL.
    ["dev/nvidiactl", "dev/dxg"].iter().any(|node| root.join(node).exists())
        || bus.any(|device| is_card(&device.path()))
}

/// The path of the config's library, or `None` for the built-in backend. If the config names no backend, a
/// machine with an NVIDIA card uses `cuda`, and any other machine uses the built-in backend.
fn configured_path(config: &Config) -> Result<Option<PathBuf>> {
    match &config.backend.path {
        Some(backend) => Ok(locate(backend)?),
        None if has_card() => locate("cuda").context(
            "this machine has a GPU, so the backend is cuda unless backend.path names another",
        ),
        None => Ok(None),
    }
}

/// The error for a library that is outside the backend search path.
#[derive(Debug)]
pub(crate) struct NotAllowed(String);

impl fmt::Display for NotAllowed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for NotAllowed {}

/// Resolves symlinks. Fails unless the file is in the backend path or is the config's own library.
fn resolve_allowed(path: &Path, config: &Config) -> Result<PathBuf, NotAllowed> {
    let real = |path: &Path| path.canonicalize().ok();
    let folders = SearchPath::from_environment().0;
    let configured =
        config.backend.path.as_deref().and_then(|backend| real(&locate(backend).ok()??));
    let allowed = |file: &PathBuf| {
        folders.iter().any(|folder| real(folder).as_deref() == file.parent())
            || Some(file) == configured.as_ref()
    };
    real(path).filter(allowed).ok_or_else(|| {
        NotAllowed(format!(
            "{path:?} is not a file in the backend path, {folders:?}; copy it there, or add its folder to the daemon's {SEARCH_PATH_VARIABLE}"
        ))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_card_counts_before_its_driver_has_made_a_device() {
        let root = tempfile::tempdir().unwrap();
        // Another vendor's display, the sound device of a card, and the card itself.
        let devices = [("0x8086", "0x030000"), ("0x10de", "0x040300"), ("0x10de", "0x030200")];
        let found = devices.map(|(vendor, class)| {
            let device = root.path().join("sys/bus/pci/devices").join(format!("{vendor}{class}"));
            std::fs::create_dir_all(&device).unwrap();
            std::fs::write(device.join("vendor"), format!("{vendor}\n")).unwrap();
            std::fs::write(device.join("class"), format!("{class}\n")).unwrap();
            super::has_card_under(root.path())
        });
        assert_eq!(found, [false, false, true]);
    }
}
