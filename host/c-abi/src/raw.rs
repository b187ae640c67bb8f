//! Rust mirrors of the types that only `proofbay.h` defines. The header documents them, and a test checks
//! that the layouts match.

use std::ffi::{CStr, c_char, c_void};

use bytemuck::Zeroable;
use proofbay_plugin_api::{
    Circuit, Error, ErrorClass, Footprint, G1, G2, Key, Memory, Proof, Result, Scalar, Slab,
    VariableSet, Witness,
};

pub(crate) const ABI_MAJOR: u32 = 1;

pub(crate) type Status = u32;
pub(crate) type Integer = [u64; 4];

/// An opaque pointer that only the library dereferences.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct Handle(pub(crate) *mut c_void);

// SAFETY: the header lets any thread use a handle.
unsafe impl Send for Handle {}
// SAFETY: the host never dereferences a handle, and the header lets any thread use one.
unsafe impl Sync for Handle {}

impl Handle {
    pub(crate) const NULL: Self = Self(std::ptr::null_mut());
}

#[repr(C)]
pub(crate) struct ErrorText {
    pub(crate) message: [u8; 512],
}

#[repr(C)]
pub(crate) struct Settings {
    pub(crate) size: usize,
    pub(crate) ordinal: u32,
    pub(crate) threads: u32,
    pub(crate) values: *const *const c_char,
    pub(crate) log: unsafe extern "C" fn(*const c_void, u32, *const c_char),
    pub(crate) logger: *const c_void,
}

#[repr(C)]
pub(crate) struct Call {
    pub(crate) size: usize,
    pub(crate) priority: u32,
    pub(crate) is_cancelled: unsafe extern "C" fn(*const c_void) -> bool,
    pub(crate) report: unsafe extern "C" fn(*const c_void, *const c_char, u64),
    pub(crate) host: *const c_void,
}

#[repr(C)]
pub(crate) struct Loading {
    pub(crate) size: usize,
    pub(crate) digest: [u8; 32],
    pub(crate) cache: *const c_char,
    pub(crate) lockable_bytes: u64,
    pub(crate) is_cancelled: unsafe extern "C" fn(*const c_void) -> bool,
    pub(crate) progress: unsafe extern "C" fn(*const c_void, u64, u64),
    pub(crate) host: *const c_void,
}

/// The type of a nullable function that takes these parameters and an error buffer, and returns a status.
macro_rules! fallible {
    ($($parameter:ty),*) => { Option<unsafe extern "C" fn($($parameter,)* &mut ErrorText) -> Status> };
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Kernels {
    pub(crate) size: usize,
    pub(crate) msm_g1: fallible!(Handle, Handle, *const G1, *const Integer, usize, &Call, &mut G1),
    pub(crate) msm_g2: fallible!(Handle, *const G2, *const Integer, usize, &Call, &mut G2),
    pub(crate) ntt: fallible!(Handle, *mut Scalar, u32, &Call),
    pub(crate) keep_g1: fallible!(Handle, *const G1, usize, &Loading, &mut Handle),
    pub(crate) drop_g1: Option<unsafe extern "C" fn(Handle, Handle)>,
    pub(crate) footprint: fallible!(Handle, usize, &mut Footprint),
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Prover {
    pub(crate) size: usize,
    pub(crate) capabilities: u64,
    pub(crate) max_batch: u32,
    pub(crate) footprint: fallible!(Handle, &Circuit<'_>, &mut Footprint),
    pub(crate) load_key:
        fallible!(Handle, &Key<'_>, Option<&VariableSet<'_>>, &Loading, &mut Handle),
    pub(crate) drop_key: Option<unsafe extern "C" fn(Handle, Handle)>,
    pub(crate) prove: fallible!(Handle, Handle, *const Witness<'_>, usize, &Call, *mut Proof),
    pub(crate) takes_derived_keys: u64,
}

pub(crate) const COSET_KEY: &CStr = c"proofbay/coset-key/1";

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct CosetKeyExtension {
    pub(crate) size: usize,
    pub(crate) load_key: fallible!(Handle, &Key<'_>, &Loading, &mut Handle),
}

pub(crate) const DEVICE_MSM: &CStr = c"proofbay/device-msm/1";

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct DeviceMsmExtension {
    pub(crate) size: usize,
    pub(crate) workspace_bytes: Option<unsafe extern "C" fn(Handle, usize) -> usize>,
    pub(crate) msm_g1: fallible!(Handle, &Slab<'_>, &mut G1),
}

#[repr(C)]
pub(crate) struct OptionSpec {
    pub(crate) name: *const c_char,
    pub(crate) default_value: *const c_char,
    pub(crate) choices: *const *const c_char,
    pub(crate) help: *const c_char,
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub(crate) struct Device {
    pub(crate) name: [u8; 128],
    pub(crate) uuid: [u8; 64],
    pub(crate) driver: [u8; 64],
    pub(crate) memory_bytes: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Backend {
    pub(crate) size: usize,
    pub(crate) abi_major: u32,
    pub(crate) name: *const c_char,
    pub(crate) version: *const c_char,
    pub(crate) devices: fallible!(*mut Device, usize, &mut usize),
    pub(crate) open: fallible!(&Settings, &mut Handle),
    pub(crate) close: Option<unsafe extern "C" fn(Handle)>,
    pub(crate) kernels: *const Kernels,
    pub(crate) prover: *const Prover,
    pub(crate) options: *const OptionSpec,
    pub(crate) option_count: usize,
    pub(crate) memory: fallible!(Handle, &mut Memory),
    pub(crate) extension: Option<unsafe extern "C" fn(*const c_char) -> *const c_void>,
}

/// Makes a call to the library's function `name`, and turns its status into a result.
pub(crate) fn attempt(name: &str, call: impl FnOnce(&mut ErrorText) -> Status) -> Result<()> {
    let mut error = ErrorText { message: [0; _] };
    match (call(&mut error), text(&error.message)) {
        (0, _) => Ok(()),
        (class, message) if message.is_empty() => {
            Err(Error::new(ErrorClass(class), format_args!("{name} failed, and gave no reason")))
        }
        (class, message) => Err(Error::new(ErrorClass(class), message)),
    }
}

/// The text before the first zero byte.
pub(crate) fn text(buffer: &[u8]) -> String {
    String::from_utf8_lossy(buffer.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}
