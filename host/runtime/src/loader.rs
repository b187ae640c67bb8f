//! From a name or a path to a checked function table.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::ffi::c_void;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use abi_stable::library::{AbiHeaderRef, LibraryError, RootModule};
use bytesize::{ByteSize, MIB};
use libloading::os::unix::{Library as Handle, RTLD_LOCAL, RTLD_NOW};
use proofbay_c_abi::{CLibrary, SYMBOL as C_SYMBOL, TableError};
use proofbay_plugin_api::abi::DeviceHandle;
use proofbay_plugin_api::abi::{ModuleRef, SYMBOL};
use proofbay_plugin_api::{Description, Device, Settings};
use rustix::fs::MemfdFlags;
use sha2::{Digest, Sha256};

/// The variable that lists folders of backends, as `PATH` does.
pub const SEARCH_PATH_VARIABLE: &str = "PROOFBAY_BACKEND_PATH";

/// The largest library that is loaded. The host keeps a copy of each in memory.
const MAX_LIBRARY_BYTES: u64 = 512 * MIB;
/// The size of a 64-bit ELF file's header.
const HEADER_BYTES: usize = 64;

/// Why a backend could not be loaded.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say what the variants mean")]
pub enum LoadError {
    #[error(
        "there is no backend named {name:?}: {file:?} is in none of {folders:?}; give its path, or add its folder to {SEARCH_PATH_VARIABLE}"
    )]
    UnknownName { name: String, file: String, folders: Vec<PathBuf> },
    #[error("the backend {0:?} does not exist; check the path")]
    Missing(PathBuf),
    #[error("cannot read the backend {path:?}: {error}")]
    Unreadable { path: PathBuf, error: io::Error },
    #[error(
        "{0:?} is not a whole shared library for this machine; name a backend's .so file, or copy it again"
    )]
    NotALibrary(PathBuf),
    #[error(
        "the backend {0:?} needs the NVIDIA driver, and libcuda.so was not found; install the driver, or in a container pass the GPU through"
    )]
    NoDriver(PathBuf),
    #[error("the system cannot load the backend {path:?}: {reason}; install what it lacks")]
    Refused { path: PathBuf, reason: String },
    #[error(
        "{0:?} is a shared library, but no proofbay backend: it does not export `{SYMBOL}`, or in C `{C_SYMBOL}`"
    )]
    NotABackend(PathBuf),
    #[error("the backend {path:?} was built for version {found} of the ABI, and this host speaks {}.x; get a build of it for that version", ModuleRef::VERSION_STRINGS.parsed().map_or(0, |version| version.major))]
    OtherVersion { path: PathBuf, found: String },
    #[error(
        "the types of the backend {0:?} are not those of the ABI; rebuild it against an unmodified proofbay-plugin-api"
    )]
    OtherLayout(PathBuf),
    #[error("the backend cannot describe itself: {0}")]
    Description(proofbay_plugin_api::Error),
}

/// A loaded library's function table.
#[derive(Clone, Copy)]
pub(crate) struct Table {
    pub(crate) module: ModuleRef,
    /// Set if `module` adapts a library with the C ABI.
    pub(crate) c_library: Option<&'static CLibrary>,
}

/// The entries that take no device, which the table of a C library does not have.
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

/// The folders in which backends are looked up by name.
pub struct SearchPath(pub Vec<PathBuf>);

impl SearchPath {
    /// The folders in [`SEARCH_PATH_VARIABLE`], then the one that holds this program.
    pub fn from_environment() -> Self {
        let listed = std::env::var_os(SEARCH_PATH_VARIABLE).unwrap_or_default();
        let beside =
            std::env::current_exe().ok().and_then(|program| Some(program.parent()?.to_owned()));
        // An empty entry would mean the working folder, which is no place to take code from.
        Self(
            std::env::split_paths(&listed)
                .filter(|folder| !folder.as_os_str().is_empty())
                .chain(beside)
                .collect(),
        )
    }

    /// The file that `backend` means: a path if it has a `/` or ends in `.so`, or else the name in
    /// `libproofbay_NAME.so`.
    pub fn resolve(&self, backend: &str) -> Result<PathBuf, LoadError> {
        if backend.contains('/') || backend.ends_with(".so") {
            return Ok(backend.into());
        }
        let file = format!("libproofbay_{}.so", backend.to_lowercase());
        let found = self.0.iter().map(|folder| folder.join(&file)).find(|path| path.is_file());
        found.ok_or_else(|| LoadError::UnknownName {
            name: backend.into(),
            file,
            folders: self.0.clone(),
        })
    }
}

/// A private copy of a library's file. None of its code has run.
///
/// The file itself can be overwritten in place, or deleted, without harm to what is loaded from this.
pub struct LibraryFile {
    pub(crate) path: PathBuf,
    pub(crate) sha256: String,
    pub(crate) copy: File,
}

impl LibraryFile {
    /// Copies the library at `path`. A file that is no library, or has more than 512 MiB, is refused
    /// before it is read.
    pub fn read(path: &Path) -> Result<Self, LoadError> {
        let unreadable = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => LoadError::Missing(path.into()),
            _ => LoadError::Unreadable { path: path.into(), error },
        };
        if !path.metadata().map_err(unreadable)?.is_file() {
            return Err(LoadError::NotALibrary(path.into()));
        }
        let file = File::open(path).map_err(unreadable)?;
        let length = file.metadata().map_err(unreadable)?.len();
        let mut bytes = Vec::new();
        (&file).take(HEADER_BYTES as u64).read_to_end(&mut bytes).map_err(unreadable)?;
        check_library(path, &bytes, length)?;
        // No more than was judged is read, even if the file is growing.
        let rest = length.saturating_sub(HEADER_BYTES as u64);
        bytes.reserve_exact(rest as usize);
        file.take(rest).read_to_end(&mut bytes).map_err(unreadable)?;
        Self::from_bytes(path, &bytes)
    }

    /// The library with these bytes, which once were those of the file at `path`.
    pub fn from_bytes(path: &Path, bytes: &[u8]) -> Result<Self, LoadError> {
        check_library(path, bytes, bytes.len() as u64)?;
        let sha256 = hex::encode(Sha256::digest(bytes));
        let copy = memory_file(&format!("proofbay-backend-{sha256}"), bytes)
            .map_err(|error| LoadError::Unreadable { path: path.into(), error })?;
        Ok(Self { path: path.into(), sha256, copy })
    }

    /// The path that it was copied from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The SHA-256 of its contents, in hex.
    pub fn sha256(&self) -> &str {
        &self.sha256
    }

    /// Its contents.
    pub fn to_bytes(&self) -> io::Result<Vec<u8>> {
        std::fs::read(format!("/proc/self/fd/{}", self.copy.as_raw_fd()))
    }

    /// Loads it for the life of the process.
    pub(crate) fn load(self) -> Result<(Table, String), LoadError> {
        static LOADED: Mutex<BTreeMap<String, Table>> = Mutex::new(BTreeMap::new());

        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        let table = match loaded.get(&self.sha256) {
            Some(&table) => table,
            None => open(&self.path, self.copy)?,
        };
        loaded.insert(self.sha256.clone(), table);
        Ok((table, self.sha256))
    }
}

/// Judges a file by its first bytes and its length.
fn check_library(path: &Path, start: &[u8], length: u64) -> Result<(), LoadError> {
    if !start.first_chunk().is_some_and(|header| is_whole_library(header, length)) {
        return Err(LoadError::NotALibrary(path.into()));
    }
    if length > MAX_LIBRARY_BYTES {
        let limit = ByteSize(MAX_LIBRARY_BYTES);
        let problem = format!(
            "it has {length} bytes, and a library may have at most {limit}; strip its debug information"
        );
        let error = io::Error::new(io::ErrorKind::FileTooLarge, problem);
        return Err(LoadError::Unreadable { path: path.into(), error });
    }
    Ok(())
}

/// Whether a file is a 64-bit ELF shared object that reaches to the end of its section table. The
/// system's loader dies of SIGBUS on one that is cut short.
fn is_whole_library(header: &[u8; HEADER_BYTES], file_length: u64) -> bool {
    let field = |start: usize, length: usize| {
        header[start..start + length].iter().rfold(0, |value, &byte| value << 8 | u128::from(byte))
    };
    const ET_DYN: u128 = 3;
    let e_type = field(0x10, 2);
    let e_shoff = field(0x28, 8);
    let e_shentsize = field(0x3a, 2);
    let e_shnum = field(0x3c, 2);
    header.starts_with(b"\x7fELF\x02\x01")
        && e_type == ET_DYN
        && e_shoff + e_shentsize * e_shnum <= u128::from(file_length)
}

/// A file that lives in memory, and so goes with the last process that has it open.
fn memory_file(name: &str, bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    Ok(file)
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
    // The library is never unloaded, and the system knows it by the descriptor's number, which
    // must therefore never be used again.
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
    // SAFETY: the header gives the function of this name this type, and the library stays loaded.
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
