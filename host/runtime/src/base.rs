//! Joining a library that replaces one kernel to its base backend.

use std::path::Path;

use proofbay_plugin_api::abi::{BaseTable, DeviceHandle, DeviceMsmTable};
use proofbay_plugin_api::{Description, Result, Settings};

use crate::loader::Table;
use crate::{BaseInfo, Library, LibraryFile, LoadError, one_line};

/// A library that replaces an MSM, together with the base backend's table for installing the replacement.
#[derive(Clone)]
pub(crate) struct Replacement {
    table: Table,
    msm: &'static DeviceMsmTable,
    pub(crate) base_table: &'static BaseTable,
    pub(crate) base: BaseInfo,
}

impl Library {
    /// Loads the base backend from `base_file`, and combines it with this library into one backend. `path`
    /// is this library's path, for error messages.
    pub(crate) fn on_base(
        self,
        path: &Path,
        msm: &'static DeviceMsmTable,
        base_file: LibraryFile,
    ) -> std::result::Result<Self, LoadError> {
        let base_path = base_file.path.clone();
        let base_sha256 = base_file.sha256.clone();
        let base = Self::without_base(base_file)?;
        // SAFETY: `BaseTable::NAME` stands for a `BaseTable`.
        let base_table = unsafe { base.table.extension(None, BaseTable::NAME) };
        let base_table = base_table.ok_or_else(|| LoadError::NotABase(base_path.clone()))?;

        let Description { name, version, mut options, .. } = self.description;
        for option in &base.description.options {
            if options.iter().any(|own| own.name == option.name) {
                let option = option.name.to_string();
                return Err(LoadError::SharedOption { path: path.into(), option });
            }
            options.push(option.clone());
        }
        let info = BaseInfo {
            name: one_line(&base.description.name),
            version: one_line(&base.description.version),
            path: base_path.display().to_string(),
            sha256: base_sha256,
        };
        Ok(Self {
            table: base.table,
            description: Description { name, version, options, ..base.description },
            sha256: self.sha256,
            replacement: Some(Replacement { table: self.table, msm, base_table, base: info }),
        })
    }
}

impl Replacement {
    /// Opens the library on a device of the base backend, and redirects that device's MSMs to the library.
    ///
    /// # Safety
    ///
    /// `base` is a device of the base backend that has just been opened. The caller passes the returned
    /// handle to [`Self::close`] when no call on `base` remains but its own `close`.
    pub(crate) unsafe fn open(
        &self,
        base: DeviceHandle,
        settings: &Settings<'_>,
    ) -> Result<DeviceHandle> {
        // SAFETY: the handle is live.
        unsafe { (self.base_table.make_current)(base) }.into_result()?;
        let own = self.table.open(settings)?;
        // SAFETY: both handles are live, no key is loaded, and `own` belongs to this table.
        unsafe { (self.base_table.replace_msm)(base, self.msm, own) };
        Ok(own)
    }

    /// # Safety
    ///
    /// `own` came from [`Self::open`] on `base`. `base` is still live, and gets no further call except
    /// `close`.
    pub(crate) unsafe fn close(&self, base: DeviceHandle, own: DeviceHandle) -> Result<()> {
        // SAFETY: both handles are live. `close` runs even if `make_current` fails, because the library
        // must still free its own memory.
        let (made_current, closed) =
            unsafe { ((self.base_table.make_current)(base), self.table.module.close()(own)) };
        made_current.into_result().and(closed.into_result())
    }
}
