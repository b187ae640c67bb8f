//! A library's tables, copied and checked.

use std::ffi::{CStr, c_void};
use std::mem::{MaybeUninit, offset_of};

use proofbay_plugin_api::{Capabilities, Description, OptionSpec};

use crate::callbacks::string;
use crate::raw;

/// The function that a C library exports.
pub const SYMBOL: &str = "proofbay_c_backend";

/// The `expect` message for a function that the header requires, which therefore cannot be null.
pub(crate) const CHECKED: &str = "the loader has checked the required functions";

/// No release's table will be larger, so a `size` above this is garbage.
const MAX_TABLE_BYTES: usize = 4096;
/// The limit on the number of a library's options, and on the number of one option's choices.
const MAX_LIST: usize = 256;

/// A loaded library with the C ABI.
pub struct CLibrary {
    pub(crate) root: raw::Backend,
    pub(crate) level: LibraryKind,
    pub(crate) description: Description,
}

// SAFETY: the header forbids a library to change or free anything that its tables point to.
unsafe impl Sync for CLibrary {}

/// How much of a proof a library computes. The table in each variant has been checked to have every
/// function that the header requires.
pub(crate) enum LibraryKind {
    Kernels(raw::Kernels),
    Prover(raw::Prover, Option<raw::CosetKeyExtension>),
    DeviceMsm(raw::DeviceMsmExtension),
}

/// What is wrong with a library's tables.
pub enum TableError {
    /// The library was built for this major version of the ABI, which is not the host's.
    OtherVersion(u32),
    /// Any other problem, described for the operator.
    Malformed(String),
}

/// The names and addresses of some functions of a table.
macro_rules! functions {
    ($table:ident: $($name:ident),*) => {
        [$((stringify!($name), $table.$name.map(|function| function as *const c_void))),*]
    };
}

impl CLibrary {
    /// # Safety
    ///
    /// `table` came from a library's [`SYMBOL`], and that library is never unloaded.
    pub unsafe fn new(table: *const c_void) -> Result<&'static Self, TableError> {
        let malformed = |problem: &str| Err(TableError::Malformed(problem.into()));
        // SAFETY: in every version, the root table begins with `size` and `abi_major`, which are 12 bytes.
        match unsafe { table.cast::<[u32; 3]>().as_ref() } {
            None => return malformed("proofbay_c_backend returns null"),
            Some(&[.., major]) if major != raw::ABI_MAJOR => {
                return Err(TableError::OtherVersion(major));
            }
            Some(_) => {}
        }
        // SAFETY: the root table begins with its size, and holds only integers and nullable pointers.
        let root: raw::Backend =
            unsafe { copy("backend", table.cast(), offset_of!(raw::Backend, options)) }?;
        check(&functions!(root: open, close), &functions!(root: memory, extension))?;
        // SAFETY: `DEVICE_MSM` stands for a `raw::DeviceMsmExtension`, for which any bytes are valid.
        let device_msm = unsafe { extension(&root, raw::DEVICE_MSM, "device_msm_extension") }?;
        if device_msm.is_none() {
            check(&functions!(root: devices), &[])?;
        }
        let level = match (root.kernels.is_null(), root.prover.is_null(), device_msm) {
            (true, true, Some(table)) => {
                let table: raw::DeviceMsmExtension = table;
                check(&functions!(table: workspace_bytes, msm_g1), &[])?;
                LibraryKind::DeviceMsm(table)
            }
            (false, true, None) => {
                // SAFETY: the table begins with its size, and holds only integers and nullable pointers.
                let table =
                    unsafe { copy("kernels", root.kernels, offset_of!(raw::Kernels, msm_g2)) }?;
                check(&[], &functions!(table: msm_g1, msm_g2, ntt, keep_g1, drop_g1, footprint))?;
                if functions!(table: msm_g1, msm_g2, ntt)
                    .iter()
                    .all(|(_, function)| function.is_none())
                {
                    return malformed("its kernels have neither an MSM nor an NTT");
                } else if table.keep_g1.is_some() != table.drop_g1.is_some() {
                    return malformed("it has only one of keep_g1 and drop_g1");
                }
                LibraryKind::Kernels(table)
            }
            (true, false, None) => {
                let required = offset_of!(raw::Prover, takes_derived_keys);
                // SAFETY: the table begins with its size, and holds only integers and nullable pointers.
                let table = unsafe { copy("prover", root.prover, required) }?;
                check(&functions!(table: footprint, load_key, drop_key, prove), &[])?;
                // SAFETY: `COSET_KEY` stands for a `raw::CosetKeyExtension`, for which any bytes are valid.
                let coset_keys: Option<raw::CosetKeyExtension> =
                    unsafe { extension(&root, raw::COSET_KEY, "coset_key_extension") }?;
                coset_keys.map_or(Ok(()), |table| check(&functions!(table: load_key), &[]))?;
                LibraryKind::Prover(table, coset_keys)
            }
            _ => {
                return malformed(
                    "it must have exactly one of `kernels`, `prover` and a table for PROOFBAY_DEVICE_MSM",
                );
            }
        };
        if root.name.is_null() {
            return malformed("its name is null");
        } else if root.option_count > MAX_LIST || root.option_count > 0 && root.options.is_null() {
            return malformed("its option_count is not that of its options");
        }
        // SAFETY: the header requires the root table's strings and lists to be valid.
        let description = unsafe { describe(&root, &level) };
        Ok(Box::leak(Box::new(Self { root, level, description })))
    }

    /// Whether the library accepts derived keys. Only a whole prover can refuse them: otherwise the host or
    /// the base backend handles the key.
    pub fn takes_derived_keys(&self) -> bool {
        match self.level {
            LibraryKind::Kernels(_) | LibraryKind::DeviceMsm(_) => true,
            LibraryKind::Prover(table, _) => table.takes_derived_keys != 0,
        }
    }

    /// Whether the library accepts coset keys.
    pub fn takes_coset_keys(&self) -> bool {
        !matches!(self.level, LibraryKind::Prover(_, None))
    }

    /// Whether the library replaces the MSM of a base backend.
    pub fn replaces_msm(&self) -> bool {
        matches!(self.level, LibraryKind::DeviceMsm(_))
    }
}

/// Copies the table of the extension `name`, if the library has it. Error messages call the table
/// `struct_name`.
///
/// # Safety
///
/// The library's `extension` function behaves as the header says, `name` stands for a table of type `T`,
/// and any bytes are a valid `T`.
unsafe fn extension<T>(
    root: &raw::Backend,
    name: &CStr,
    struct_name: &str,
) -> Result<Option<T>, TableError> {
    // SAFETY: `extension` accepts any C string.
    let table = root.extension.map(|find| unsafe { find(name.as_ptr()) });
    let table = table.filter(|table| !table.is_null());
    // SAFETY: an extension's table begins with its size.
    table.map(|table| unsafe { copy(struct_name, table.cast(), size_of::<T>()) }).transpose()
}

/// Copies a library's table into a `T`. Members that an older library lacks become zero, and members that a
/// newer library has added are left out.
///
/// # Safety
///
/// `table` begins with its size, and any bytes are a valid `T`.
unsafe fn copy<T>(name: &str, table: *const T, required_bytes: usize) -> Result<T, TableError> {
    // SAFETY: the caller guarantees that the table begins with its size.
    let size = unsafe { table.cast::<usize>().read() };
    if !(required_bytes..=MAX_TABLE_BYTES).contains(&size) || !size.is_multiple_of(align_of::<T>())
    {
        let problem = format!(
            "its proofbay_{name} has the size {size}, which is not that struct's in any release"
        );
        return Err(TableError::Malformed(problem));
    }
    let mut own = MaybeUninit::<T>::zeroed();
    // SAFETY: the copy is no longer than the library's table or `own`, and any bytes are a valid `T`.
    unsafe {
        own.as_mut_ptr().cast::<u8>().copy_from(table.cast(), size.min(size_of::<T>()));
        Ok(own.assume_init())
    }
}

type Function = (&'static str, Option<*const c_void>);

/// Checks that no required function is null, and that every function that is set lies in a loaded library.
/// The second check catches a table that overstates its `size`: its last members are then whatever follows
/// it in memory, which is seldom an address in a library.
fn check(required: &[Function], optional: &[Function]) -> Result<(), TableError> {
    // SAFETY: `dladdr` takes any address, and only writes the record.
    let is_loaded =
        |address| unsafe { libc::dladdr(address, MaybeUninit::uninit().as_mut_ptr()) != 0 };
    if let Some((name, _)) = required.iter().find(|(_, address)| address.is_none()) {
        return Err(TableError::Malformed(format!("its function `{name}` is null")));
    }
    match required.iter().chain(optional).find(|(_, address)| !address.is_none_or(is_loaded)) {
        Some((name, _)) => Err(TableError::Malformed(format!(
            "its `{name}` is no function, so a table's size may be overstated"
        ))),
        None => Ok(()),
    }
}

/// # Safety
///
/// The strings and lists of `root` are as the header says.
unsafe fn describe(root: &raw::Backend, level: &LibraryKind) -> Description {
    // SAFETY: the caller guarantees that each of the table's strings is null or a C string.
    let string = |text| unsafe { string(text) }.into();
    let option = |index| {
        // SAFETY: the index is below `option_count`.
        let option: &raw::OptionSpec = unsafe { &*root.options.add(index) };
        let count = if option.choices.is_null() { 0 } else { MAX_LIST };
        // SAFETY: reading stops at the null that ends the list.
        let choices = (0..count).map(|index| unsafe { *option.choices.add(index) });
        OptionSpec {
            name: string(option.name),
            default: string(option.default_value),
            choices: choices.take_while(|choice| !choice.is_null()).map(string).collect(),
            help: string(option.help),
        }
    };
    let (capabilities, max_batch) = match level {
        LibraryKind::Kernels(_) => (Capabilities::CANCEL | Capabilities::TIMINGS, 1),
        LibraryKind::Prover(table, _) => (Capabilities(table.capabilities), table.max_batch),
        // The loader replaces these with the base backend's capabilities and batch size.
        LibraryKind::DeviceMsm(_) => (Capabilities::NONE, 1),
    };
    let options = (0..root.option_count).map(option).collect();
    Description {
        name: string(root.name),
        version: string(root.version),
        capabilities,
        max_batch,
        options,
    }
}
