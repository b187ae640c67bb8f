//! A library's file, copied and examined before any of its code runs.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use bytesize::{ByteSize, MIB};
use elf::ElfBytes;
use elf::endian::LittleEndian;
use proofbay_plugin_api::abi::BASE_SYMBOL;
use rustix::fs::MemfdFlags;
use sha2::{Digest, Sha256};

use super::{LoadError, SearchPath};

/// The largest library that is loaded. The host keeps a copy of each in memory.
const MAX_LIBRARY_BYTES: u64 = 512 * MIB;
/// The size of a 64-bit ELF file's header.
const HEADER_BYTES: usize = 64;
const MAX_NAME_BYTES: usize = 64;

/// A private copy of a library's file. None of its code has run.
///
/// The original file can be overwritten in place, or deleted, without harm to code that is loaded from the
/// copy.
pub struct LibraryFile {
    pub(crate) path: PathBuf,
    pub(crate) sha256: String,
    pub(crate) copy: File,
    /// The name of the base backend, if this library replaces one of its kernels.
    pub(crate) base_name: Option<String>,
    pub(crate) base: Option<Box<Self>>,
}

impl LibraryFile {
    /// Copies the library at `path`. A file that is not a shared library, or is larger than 512 MiB, is
    /// refused after reading only its header.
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
        // Read only the length that was checked, even if the file is growing.
        let rest = length.saturating_sub(HEADER_BYTES as u64);
        bytes.reserve_exact(rest as usize);
        file.take(rest).read_to_end(&mut bytes).map_err(unreadable)?;
        Self::from_bytes(path, &bytes)
    }

    /// Makes a copy from `bytes`, which were read earlier from the file at `path`.
    pub fn from_bytes(path: &Path, bytes: &[u8]) -> Result<Self, LoadError> {
        check_library(path, bytes, bytes.len() as u64)?;
        let sha256 = hex::encode(Sha256::digest(bytes));
        let copy = memory_file(&format!("proofbay-backend-{sha256}"), bytes)
            .map_err(|error| LoadError::Unreadable { path: path.into(), error })?;
        Ok(Self { path: path.into(), sha256, copy, base_name: base_name(bytes), base: None })
    }

    /// The path that the library was copied from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The SHA-256 of the library's bytes, in hex.
    pub fn sha256(&self) -> &str {
        &self.sha256
    }

    /// Reads the library's bytes back from the copy.
    pub fn to_bytes(&self) -> io::Result<Vec<u8>> {
        std::fs::read(format!("/proc/self/fd/{}", self.copy.as_raw_fd()))
    }

    /// Finds the library's base backend on the [search path](SearchPath::from_environment), and adds a copy
    /// of it. This does nothing if the library names no base, or already has a copy of its base.
    pub fn with_installed_base(self) -> Result<Self, LoadError> {
        let Some(name) = self.base_name.as_ref().filter(|_| self.base.is_none()) else {
            return Ok(self);
        };
        let path = SearchPath::from_environment().resolve(name);
        let base = path.and_then(|path| Self::read(&path));
        let base = base.map_err(|cause| LoadError::Base {
            path: self.path.clone(),
            base: name.clone(),
            cause: cause.into(),
        })?;
        Ok(self.with_base(base))
    }

    /// Makes `base` the library's base backend, without looking at the search path.
    pub fn with_base(self, base: Self) -> Self {
        Self { base: Some(base.into()), ..self }
    }

    /// The copy of the library's base backend, if one has been added.
    pub fn base(&self) -> Option<&Self> {
        self.base.as_deref()
    }
}

/// Checks, from its first bytes and its length, that a file is a whole shared library within the size
/// limit.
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

/// Whether a file is a 64-bit ELF shared object that is long enough to hold all of its section table. The
/// system's loader dies of SIGBUS on a truncated library.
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

/// Creates a file in memory. The kernel frees it when the last process that uses it has let go of it.
fn memory_file(name: &str, bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    Ok(file)
}

/// The text in a library's [`BASE_SYMBOL`], if the library exports that symbol and the text is a plain
/// backend name. A path is rejected, so that a library cannot choose a base from outside the search path.
fn base_name(library: &[u8]) -> Option<String> {
    let elf = ElfBytes::<LittleEndian>::minimal_parse(library).ok()?;
    let (symbols, names) = elf.dynamic_symbol_table().ok()??;
    let symbol = symbols.iter().find(|symbol| {
        !symbol.is_undefined()
            && names.get(symbol.st_name as usize).is_ok_and(|it| it == BASE_SYMBOL)
    })?;
    let section = elf.section_headers()?.get(symbol.st_shndx.into()).ok()?;
    let (contents, _) = elf.section_data(&section).ok()?;
    let start = symbol.st_value.checked_sub(section.sh_addr)? as usize;
    let name = CStr::from_bytes_until_nul(contents.get(start..)?).ok()?.to_str().ok()?;
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    (is_plain && (1..=MAX_NAME_BYTES).contains(&name.len())).then(|| name.into())
}
