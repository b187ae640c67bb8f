//! Converts the driver's result codes into errors.

use std::ffi::CStr;

use proofbay_plugin_api::{Error, ErrorClass, Result};

use super::raw;

/// Calls the driver, and turns its status into a [`Result`].
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::status::check(stringify!($function), $crate::driver::raw::$function($($argument),*))
    };
}
pub(super) use call;

/// Classifies a result code. An unlisted one, as from a newer driver, is an internal error.
pub(super) fn check(function: &str, status: raw::CUresult) -> Result<()> {
    let class = match status {
        0 => return Ok(()),
        2 => ErrorClass::OUT_OF_MEMORY,
        // No device, a stub or mismatched driver, or no code for this card.
        34 | 35 | 100 | 101 | 209 | 218 | 222 | 801 | 803 | 804 => ErrorClass::UNSUPPORTED,
        // These leave the context unusable.
        4 | 46 | 214 | 226 | 700 | 702 | 709 | 710 | 714..=719 | 721 | 999 => {
            ErrorClass::DEVICE_LOST
        }
        _ => ErrorClass::INTERNAL,
    };
    let mut text = std::ptr::null();
    // SAFETY: the driver accepts any code, and stores a static C string or, for an unknown code, null.
    let text = unsafe {
        raw::cuGetErrorString(status, &mut text);
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
    };
    Err(Error::new(
        class,
        format_args!("{function} failed: {} (CUDA error {status})", text.to_string_lossy()),
    ))
}
