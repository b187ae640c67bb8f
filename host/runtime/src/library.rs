//! A backend that is loaded but has no device open yet.

use std::path::Path;

use proofbay_plugin_api::abi;
use proofbay_plugin_api::{Backend, Description};

use crate::loader::{LibraryFile, LoadError, Table};

/// A backend's function table and identity.
#[derive(Clone)]
pub struct Library {
    pub(crate) table: Table,
    description: Description,
    sha256: Option<String>,
}

/// An option that the backend does not take.
#[derive(Debug, thiserror::Error)]
#[error("the backend {backend:?} has no option {name:?}; {hint}")]
pub struct OptionError {
    backend: String,
    name: String,
    hint: String,
}

impl Library {
    /// Loads a shared library. Any number can be loaded in one process; none is ever unloaded.
    pub fn load(path: &Path) -> Result<Self, LoadError> {
        Self::from_file(LibraryFile::read(path)?)
    }

    /// As [`Self::load`], for a copy that has been made already.
    pub fn from_file(file: LibraryFile) -> Result<Self, LoadError> {
        let (table, sha256) = file.load()?;
        Self::new(table, Some(sha256))
    }

    /// A backend that is linked into this program. It is called through the ABI like any other.
    pub fn built_in<B: Backend>() -> Result<Self, LoadError> {
        Self::new(Table { module: abi::module::<B>(), c_library: None }, None)
    }

    fn new(table: Table, sha256: Option<String>) -> Result<Self, LoadError> {
        let description = table.describe().map_err(LoadError::Description)?;
        Ok(Self { table, description, sha256 })
    }

    /// What the backend says of itself.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// The SHA-256 of the library's file, in hex, unless it is built in.
    pub fn sha256(&self) -> Option<&str> {
        self.sha256.as_deref()
    }

    /// The devices that it can open.
    pub fn devices(&self) -> proofbay_plugin_api::Result<Vec<proofbay_plugin_api::Device>> {
        self.table.devices()
    }

    /// Every option of the backend, with the last value that `given` has for it, or its default.
    pub fn complete_options(
        &self,
        given: &[(String, String)],
    ) -> Result<Vec<(String, String)>, OptionError> {
        let specs = self.description.options.iter();
        let mut options: Vec<_> =
            specs.map(|spec| (spec.name.to_string(), spec.default.to_string())).collect();
        for (name, value) in given {
            match options.iter_mut().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
                Some(option) => option.1.clone_from(value),
                None => return Err(self.unknown_option(name)),
            }
        }
        Ok(options)
    }

    fn unknown_option(&self, name: &str) -> OptionError {
        let known: Vec<_> =
            self.description.options.iter().map(|spec| spec.name.as_str()).collect();
        let hint = match nearest(name, known.iter().copied()) {
            Some(near) => format!("did you mean {near:?}?"),
            None if known.is_empty() => "it takes none".into(),
            None => format!("it takes {}", known.join(", ")),
        };
        OptionError { backend: self.description.name.to_string(), name: name.into(), hint }
    }
}

/// The one of `known` that `typed` most looks like, if it looks much like any.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored =
        known.into_iter().map(|name| (strsim::jaro_winkler(&typed.to_lowercase(), name), name));
    scored
        .filter(|&(score, _)| score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// Splits a command line's `KEY=VALUE`.
pub fn parse_option(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.trim().into(), value.trim().into()))
}
