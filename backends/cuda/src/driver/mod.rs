//! Thin owners of the driver's objects. A failure names the call that failed.
//!
//! cust gives the device, its context and the module. The [`raw`] functions do the rest, because
//! cust has no non-blocking streams and hides the newer error codes.

mod memory;
mod raw;
mod stream;

use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cust::context::{Context, CurrentContext};
use cust::device::DeviceAttribute;
use cust::error::CudaError;
use cust::module::Module;
use proofbay_plugin_api::{Device, Error, ErrorClass, Memory, Result};

pub(crate) use self::memory::{Buffer, HostRegistration, PinnedBuffer, Ptr, Span};
pub(crate) use self::stream::{Grid, Kernel, Stream};

/// Left for the driver, which rounds allocations up and loads kernels as they are first launched.
const DRIVER_BYTES: u64 = 256 << 20;

/// The driver wants its images aligned.
#[repr(align(16))]
struct Aligned<T: ?Sized>(T);
static FATBIN: &Aligned<[u8]> =
    &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/module.fatbin")));

/// Calls the driver, and turns its status into a [`Result`].
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::check(stringify!($function), $crate::driver::raw::$function($($argument),*))
    };
}
use call;

fn check(function: &str, status: i32) -> Result<()> {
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
    // SAFETY: the driver stores a pointer to a static string, or leaves it null.
    let text = unsafe {
        raw::cuGetErrorString(status, &mut text);
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
    };
    Err(Error::new(
        class,
        format_args!("{function} failed: {} (CUDA error {status})", text.to_string_lossy()),
    ))
}

/// The same, for a call through cust's wrappers.
fn checked<T>(function: &str, result: std::result::Result<T, CudaError>) -> Result<T> {
    result.or_else(|error| {
        check(function, error as i32).map(|()| unreachable!("an error's code is not 0"))
    })
}

fn device(ordinal: u32) -> Result<cust::device::Device> {
    match (ordinal, count()?) {
        (ordinal, count) if ordinal < count => {
            checked("cuDeviceGet", cust::device::Device::get_device(ordinal))
        }
        (_, count) => Err(Error::new(
            ErrorClass::BAD_INPUT,
            format_args!("there are {count} cards, numbered from 0"),
        )),
    }
}

fn count() -> Result<u32> {
    // SAFETY: this call has no preconditions.
    let started = unsafe { call!(cuInit(0)) };
    started.map_err(|error| {
        Error::new(
            ErrorClass::UNSUPPORTED,
            format_args!("{}; check that nvidia-smi shows a card", error.message),
        )
    })?;
    checked("cuDeviceGetCount", cust::device::Device::num_devices())
}

pub(crate) fn devices() -> Result<Vec<Device>> {
    let describe = |ordinal| {
        let device = device(ordinal)?;
        let mut uuid = [0; 16];
        let mut version = 0;
        // SAFETY: each call writes one value of the type that it is given.
        unsafe {
            call!(cuDeviceGetUuid_v2(&mut uuid, device.as_raw()))?;
            call!(cuDriverGetVersion(&mut version))?;
        }
        // As nvidia-smi writes it.
        let group = |range: std::ops::Range<usize>| {
            uuid[range].iter().map(|byte| format!("{byte:02x}")).collect::<String>()
        };
        Ok(Device {
            name: checked("cuDeviceGetName", device.name())?.into(),
            uuid: format!("GPU-{}", [0..4, 4..6, 6..8, 8..10, 10..16].map(group).join("-")).into(),
            driver: format!("CUDA {}.{}", version / 1000, version % 1000 / 10).into(),
            memory_bytes: checked("cuDeviceTotalMem", device.total_memory())? as u64,
        })
    };
    (0..count()?).map(describe).collect()
}

fn load_kernels(device: cust::device::Device) -> Result<Module> {
    checked("cuModuleLoadDataEx", Module::from_fatbin(&FATBIN.0, &[])).map_err(|error| {
        if error.class == ErrorClass::OUT_OF_MEMORY {
            return error;
        }
        let [major, minor] =
            [DeviceAttribute::ComputeCapabilityMajor, DeviceAttribute::ComputeCapabilityMinor]
                .map(|part| device.get_attribute(part).unwrap_or(0));
        let message = format!(
            "{}; the card is sm_{major}{minor}, and this library has code for {}, which needs a CUDA 13 driver",
            error.message,
            env!("PROOFBAY_ARCHITECTURES")
        );
        Error::new(ErrorClass::UNSUPPORTED, message)
    })
}

/// A card's primary context, with the kernels loaded.
pub(crate) struct Gpu {
    // Fields drop in this order, and the module needs its context.
    module: Module,
    context: Context,
    held_bytes: AtomicU64,
    /// The most that may be held.
    limit: u64,
    pub(crate) multiprocessors: usize,
    /// Whether its memory is fast for its arithmetic, as a data centre card's stacked memory is.
    pub(crate) has_wide_bus: bool,
}

impl Gpu {
    pub(crate) fn open(ordinal: u32, limit: Option<u64>) -> Result<Arc<Self>> {
        let device = device(ordinal)?;
        // The context is made here, where a busy card gives its true error, and then handed to cust.
        // SAFETY: the call writes one handle.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut std::ptr::null_mut(), device.as_raw())) }?;
        let context = checked("cuDevicePrimaryCtxRetain", Context::new(device));
        // SAFETY: this gives back the reference that was taken above.
        let context =
            unsafe { call!(cuDevicePrimaryCtxRelease_v2(device.as_raw())) }.and(context)?;
        let module = load_kernels(device)?;
        let attribute = |name| checked("cuDeviceGetAttribute", device.get_attribute(name));
        Ok(Arc::new(Self {
            module,
            context,
            held_bytes: AtomicU64::new(0),
            limit: limit.unwrap_or(u64::MAX),
            multiprocessors: attribute(DeviceAttribute::MultiprocessorCount)? as usize,
            has_wide_bus: attribute(DeviceAttribute::GlobalMemoryBusWidth)? >= 2048,
        }))
    }

    /// Makes the context this thread's. The host calls from any thread, so every entry does this.
    pub(crate) fn bind(&self) -> Result<()> {
        checked("cuCtxSetCurrent", CurrentContext::set_current(&self.context))
    }

    /// Only what the backend could take counts as free.
    pub(crate) fn memory(&self) -> Result<Memory> {
        self.bind()?;
        let mut free = 0;
        let mut total = 0;
        // SAFETY: the call writes the two numbers.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) }?;
        let held_bytes = self.held_bytes.load(Ordering::Relaxed);
        let free =
            (free as u64).saturating_sub(DRIVER_BYTES).min(self.limit.saturating_sub(held_bytes));
        Ok(Memory { held_bytes, free_bytes: free })
    }

    pub(crate) fn free_bytes(&self) -> Result<usize> {
        self.memory().map(|memory| memory.free_bytes as usize)
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        let _ = self.bind();
    }
}
