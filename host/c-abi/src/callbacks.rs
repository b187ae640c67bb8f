//! Converts the host's `Settings`, `Call` and `Loading` to the structs and callbacks that a C library
//! expects.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::from_ref;

use proofbay_plugin_api::{
    Call, Error, ErrorClass, Level, Loading, Logger, OptionSpec, Phase, Result, Settings,
};

use crate::raw;

/// # Safety
///
/// `text` is null or a C string.
pub(crate) unsafe fn string(text: *const c_char) -> String {
    match text.is_null() {
        true => String::new(),
        // SAFETY: the pointer is not null, so the caller guarantees that it is a C string.
        false => unsafe { CStr::from_ptr(text) }.to_string_lossy().into(),
    }
}

pub(crate) fn with_settings<T>(
    settings: &Settings<'_>,
    specs: &[OptionSpec],
    work: impl FnOnce(&raw::Settings) -> Result<T>,
) -> Result<T> {
    unsafe extern "C" fn log(logger: *const c_void, level: u32, message: *const c_char) {
        // SAFETY: `logger` is the function pointer from a `Logger`, which is a transparent wrapper around
        // it. The library passes a C string.
        let (logger, message) =
            unsafe { (std::mem::transmute::<*const c_void, Logger>(logger), string(message)) };
        logger.log(Level(level), message);
    }
    let value = |spec: &OptionSpec| {
        let given = settings.options.0.iter().find(|setting| setting.name == spec.name.as_str());
        CString::new(given.map_or(spec.default.as_str(), |setting| setting.value.as_str())).map_err(
            |_| {
                Error::new(
                    ErrorClass::BAD_INPUT,
                    format_args!("option {} has a zero byte", spec.name),
                )
            },
        )
    };
    let values = specs.iter().map(value).collect::<Result<Vec<_>>>()?;
    let pointers = Vec::from_iter(values.iter().map(|value| value.as_ptr()));
    work(&raw::Settings {
        size: size_of::<raw::Settings>(),
        ordinal: settings.ordinal,
        threads: settings.threads,
        values: pointers.as_ptr(),
        log,
        logger: settings.logger.0 as *const c_void,
    })
}

pub(crate) fn with_call<T>(call: &Call<'_>, work: impl FnOnce(&raw::Call) -> T) -> T {
    unsafe extern "C" fn is_cancelled(host: *const c_void) -> bool {
        // SAFETY: `host` is the `Call`, which outlives the library's use of it.
        unsafe { &*host.cast::<Call<'_>>() }.check_cancelled().is_err()
    }
    unsafe extern "C" fn report(host: *const c_void, phase: *const c_char, nanoseconds: u64) {
        // SAFETY: `host` is the `Call`, which outlives the library's use of it. The library passes a C
        // string.
        let (call, name) = unsafe { (&*host.cast::<Call<'_>>(), string(phase)) };
        call.report(Phase { name: name.as_str().into(), nanoseconds });
    }
    let (size, priority) = (size_of::<raw::Call>(), call.priority().0);
    work(&raw::Call { size, priority, is_cancelled, report, host: from_ref(call).cast() })
}

pub(crate) fn with_loading<T>(loading: &Loading<'_>, work: impl FnOnce(&raw::Loading) -> T) -> T {
    unsafe extern "C" fn is_cancelled(host: *const c_void) -> bool {
        // SAFETY: `host` is the `Loading`, which outlives the library's use of it.
        unsafe { &*host.cast::<Loading<'_>>() }.check_cancelled().is_err()
    }
    unsafe extern "C" fn progress(host: *const c_void, done: u64, total: u64) {
        // SAFETY: `host` is the `Loading`, which outlives the library's use of it.
        unsafe { &*host.cast::<Loading<'_>>() }.progress(done, total);
    }
    let cache = CString::new(loading.cache.as_slice()).unwrap_or_default();
    work(&raw::Loading {
        size: size_of::<raw::Loading>(),
        digest: loading.digest,
        cache: cache.as_ptr(),
        lockable_bytes: loading.lockable_bytes,
        is_cancelled,
        progress,
        host: from_ref(loading).cast(),
    })
}
