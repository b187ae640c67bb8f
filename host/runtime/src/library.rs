//! A backend that is loaded but has no device open yet.

use std::path::Path;

use proofbay_plugin_api::abi;
use proofbay_plugin_api::{Backend, Description};

use crate::BaseInfo;
use crate::base::Replacement;
use crate::loader::{LibraryFile, LoadError, Table};

/// A backend's function table and identity.
///
/// A library that replaces one kernel is loaded together with its base backend. The combination has the
/// library's name, version and hash, the base's devices, capabilities and extensions, and the options of
/// both.
#[derive(Clone)]
pub struct Library {
    /// The table whose `prove` is called. If there is a base backend, this is the base's table.
    pub(crate) table: Table,
    pub(crate) description: Description,
    pub(crate) sha256: Option<String>,
    pub(crate) replacement: Option<Replacement>,
}

impl Library {
    /// Loads a shared library. Any number can be loaded in one process; none is ever unloaded.
    pub fn load(path: &Path) -> Result<Self, LoadError> {
        Self::from_file(LibraryFile::read(path)?)
    }

    /// Like [`Self::load`], for a library whose file has already been copied.
    pub fn from_file(file: LibraryFile) -> Result<Self, LoadError> {
        let mut file = file.with_installed_base()?;
        let base = file.base.take();
        let path = file.path.clone();
        let library = Self::without_base(file)?;
        match (library.table.device_msm(), base) {
            (None, None) => Ok(library),
            (Some(msm), Some(base)) => library.on_base(&path, msm, *base),
            _ => Err(LoadError::BaseNotNamed(path)),
        }
    }

    /// Loads a file without its base.
    pub(crate) fn without_base(file: LibraryFile) -> Result<Self, LoadError> {
        let sha256 = file.sha256.clone();
        Self::new(Table::load(file)?, Some(sha256))
    }

    /// A backend that is linked into this program. It is called through the ABI like any other.
    pub fn built_in<B: Backend>() -> Result<Self, LoadError> {
        Self::new(Table { module: abi::module::<B>(), c_library: None }, None)
    }

    fn new(table: Table, sha256: Option<String>) -> Result<Self, LoadError> {
        let description = table.describe().map_err(LoadError::Description)?;
        Ok(Self { table, description, sha256, replacement: None })
    }

    /// The backend's name, version, capabilities and options.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// The SHA-256 of the library's file, in hex, unless it is built in.
    pub fn sha256(&self) -> Option<&str> {
        self.sha256.as_deref()
    }

    /// The base backend, if this library replaces one of its kernels.
    pub fn base(&self) -> Option<&BaseInfo> {
        self.replacement.as_ref().map(|replacement| &replacement.base)
    }

    /// Lists the devices that the backend can open.
    pub fn devices(&self) -> proofbay_plugin_api::Result<Vec<proofbay_plugin_api::Device>> {
        self.table.devices()
    }
}
