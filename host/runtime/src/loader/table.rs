//! Loading a library's code, and finding its function table.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::ffi::c_void;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use abi_stable::library::{AbiHeaderRef, LibraryError};
use libloading::os::unix::{Library as Handle, RTLD_LOCAL, RTLD_NOW};
use proofbay_c_abi::{CLibrary, SYMBOL as C_SYMBOL, TableError};
use proofbay_plugin_api::abi::{DeviceHandle, DeviceMsmTable, ModuleRef, SYMBOL};
use proofbay_plugin_api::{Description, Device, Settings};

use super::{LibraryFile, LoadError};

/// A loaded library's function table.
#[derive(Clone, Copy)]
pub(crate) struct Table {
    pub(crate) module: ModuleRef,
    /// Set if `module` adapts a library with the C ABI.
    pub(crate) c_library: Option<&'static CLibrary>,
}

impl Table {
    /// Loads a library for the life of the process. Its base is not loaded.
    pub(crate) fn load(file: LibraryFile) -> Result<Self, LoadError> {
        static LOADED: Mutex<BTreeMap<String, Table>> = Mutex::new(BTreeMap::new());

        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        let table = match loaded.get(&file.sha256) {
            Some(&table) => table,
            None => open(&file.path, file.copy)?,
        };
        loaded.insert(file.sha256, table);
        Ok(table)
    }

    /// Looks up an extension of an open device, or a library-level extension if `device` is `None`.
    ///
    /// # Safety
    ///
    /// `device` is `None` or a live handle of this library, and `name` stands for a table of type `T`.
    pub(crate) unsafe fn extension<T>(
        &self,
        device: Option<DeviceHandle>,
        name: &str,
    ) -> Option<&'static T> {
        let device = device.unwrap_or(DeviceHandle(std::ptr::null_mut()));
        // SAFETY: the name fixes the table's type, and the table lives for ever.
        unsafe { self.module.extension()(device, name.into()).cast::<T>().as_ref() }
    }

    pub(crate) fn device_msm(&self) -> Option<&'static DeviceMsmTable> {
        // All C libraries share one module, which always offers this extension. So ask the C library
        // itself.
        let may_have_it = self.c_library.is_none_or(CLibrary::replaces_msm);
        // SAFETY: `DeviceMsmTable::NAME` stands for a `DeviceMsmTable`.
        may_have_it.then(|| unsafe { self.extension(None, DeviceMsmTable::NAME) })?
    }
}

/// The entries that take no device handle. The module that all C libraries share cannot serve these, so for
/// a C library they go to its [`CLibrary`].
impl Table {
    pub(crate) fn describe(&self) -> proofbay_plugin_api::Result<Description> {
        match self.c_library {
            Some(library) => Ok(library.description().clone()),
            None => self.module.describe()().into_result(),
        }
    }

    pub(crate) fn devices(&self) -> proofbay_plugin_api::Result<Vec<Device>> {
        match self.c_library {
            Some(library) => library.devices(),
            None => self.module.devices()().into_result().map(Vec::from),
        }
    }

    pub(crate) fn open(
        &self,
        settings: &Settings<'_>,
    ) -> proofbay_plugin_api::Result<DeviceHandle> {
        match self.c_library {
            Some(library) => library.open(settings),
            None => self.module.open()(settings).into_result(),
        }
    }
}

fn open(path: &Path, copy: File) -> Result<Table, LoadError> {
    let name = format!("/proc/self/fd/{}", copy.as_raw_fd());
    // SAFETY: this runs the library's initialisers. The operator named it, and so trusts it.
    let handle =
        unsafe { Handle::open(Some(name.as_str()), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| {
            let reason = error.source().map_or_else(|| error.to_string(), ToString::to_string);
            match reason.starts_with("libcuda.so") {
                true => LoadError::NoDriver(path.into()),
                false => LoadError::Refused {
                    path: path.into(),
                    reason: reason.replace(&format!("{name}: "), ""),
                },
            }
        })?;
    // The library is never unloaded, and the system's loader knows it by a path that contains the
    // descriptor's number. Keep the descriptor open, so that no other library gets the same number.
    std::mem::forget(copy);
    let handle = Box::leak(Box::new(handle));

    // SAFETY: a backend exports a `LibHeader` under this name, which starts with an `AbiHeader`.
    // `upgrade` checks its magic bytes and version before it trusts any more of it.
    match unsafe { handle.get::<AbiHeaderRef>(SYMBOL) } {
        Ok(header) => Ok(Table { module: rust_module(path, *header)?, c_library: None }),
        Err(_) => c_table(path, handle),
    }
}

fn c_table(path: &Path, handle: &'static Handle) -> Result<Table, LoadError> {
    // SAFETY: `proofbay.h` declares the symbol with this signature, and the library is never unloaded.
    let library = unsafe {
        let entry = handle.get::<unsafe extern "C" fn() -> *const c_void>(C_SYMBOL);
        CLibrary::new(entry.map_err(|_| LoadError::NotABackend(path.into()))?())
    };
    let library = library.map_err(|error| match error {
        TableError::OtherVersion(major) => {
            LoadError::OtherVersion { path: path.into(), found: major.to_string() }
        }
        TableError::Malformed(problem) => LoadError::Description(proofbay_plugin_api::Error::new(
            proofbay_plugin_api::ErrorClass::BAD_INPUT,
            format_args!("in {path:?}, {problem}; fill its tables in as proofbay.h says"),
        )),
    })?;
    Ok(Table { module: CLibrary::module(), c_library: Some(library) })
}

fn rust_module(path: &Path, header: AbiHeaderRef) -> Result<ModuleRef, LoadError> {
    let header = header.upgrade().map_err(|_| LoadError::OtherLayout(path.into()))?;
    // Without a layout, abi_stable would skip its check.
    header.layout().ok_or_else(|| LoadError::OtherLayout(path.into()))?;
    header.init_root_module().map_err(|error| match error {
        LibraryError::IncompatibleVersionNumber { actual_version, .. } => {
            LoadError::OtherVersion { path: path.into(), found: actual_version.to_string() }
        }
        error => {
            tracing::debug!("{error}");
            LoadError::OtherLayout(path.into())
        }
    })
}
