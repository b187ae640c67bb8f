//! Owning wrappers for the CUDA driver's objects. An error names the call that failed.

#[cfg_attr(test, allow(dead_code, reason = "unit tests have the mock"))]
mod library;
mod memory;
#[cfg(test)]
pub(crate) mod mock;
mod raw;
mod stream;

use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use proofbay_plugin_api::{Device, Error, ErrorClass, Memory, Result};

pub(crate) use self::memory::{Buffer, HostRegistration, PAGE, PinnedBuffer, Ptr, Span};
pub(crate) use self::stream::{Grid, Kernel, Stream};

/// Left for the driver, which rounds allocations up and loads kernels as they are first launched.
pub(crate) const DRIVER_BYTES: u64 = 256 << 20;
/// About what a context takes of a card, with the kernels.
pub(crate) const CONTEXT_BYTES: u64 = 512 << 20;

/// The driver requires a fatbin to be aligned.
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

/// Classifies a result code. An unlisted one, as from a newer driver, is an internal error.
fn check(function: &str, status: raw::CUresult) -> Result<()> {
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

fn device(ordinal: u32) -> Result<raw::CUdevice> {
    let count = count()?;
    if ordinal >= count {
        return Err(Error::new(
            ErrorClass::BAD_INPUT,
            format_args!("there are {count} cards, numbered from 0"),
        ));
    }
    let mut device = 0;
    // SAFETY: the call writes one `CUdevice`, to a local.
    unsafe { call!(cuDeviceGet(&mut device, ordinal as i32)) }.map(|()| device)
}

fn attribute(device: raw::CUdevice, attribute: u32) -> Result<i32> {
    let mut value = 0;
    // SAFETY: the call writes one `int`, to a local.
    unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value)
}

/// The newest CUDA that the driver supports, as its major and minor version.
fn driver_version() -> Result<(i32, i32)> {
    let mut version = 0;
    // SAFETY: the call writes one `int`, to a local.
    match unsafe { raw::cuDriverGetVersion(&mut version) } {
        library::NO_DRIVER => Err(Error::new(
            ErrorClass::UNSUPPORTED,
            "it needs the NVIDIA driver, and libcuda.so.1 was not found; install the driver, or in a container pass the GPU through",
        )),
        status => {
            check("cuDriverGetVersion", status).map(|()| (version / 1000, version % 1000 / 10))
        }
    }
}

/// Machine code runs on any driver of its toolkit's major version, or a later one.
fn check_driver() -> Result<()> {
    let (major, minor) = driver_version()?;
    let needed = env!("PROOFBAY_CUDA_MAJOR").parse().expect("the build script sets a number");
    if major >= needed {
        return Ok(());
    }
    let release = if needed == 12 { 525 } else { 580 };
    let message = format_args!(
        "the driver is for CUDA {major}.{minor}, and this library needs one for CUDA {needed}.0; install NVIDIA's driver {release} or later"
    );
    Err(Error::new(ErrorClass::UNSUPPORTED, message))
}

fn count() -> Result<u32> {
    check_driver()?;
    // SAFETY: this call has no preconditions.
    let started = unsafe { call!(cuInit(0)) };
    started.map_err(|error| {
        Error::new(
            ErrorClass::UNSUPPORTED,
            format_args!("{}; check that nvidia-smi shows a card", error.message),
        )
    })?;
    let mut count = 0;
    // SAFETY: the call writes one `int`, to a local.
    unsafe { call!(cuDeviceGetCount(&mut count)) }.map(|()| count as u32)
}

pub(crate) fn devices() -> Result<Vec<Device>> {
    let describe = |ordinal| {
        let device = device(ordinal)?;
        let mut uuid = [0; 16];
        let (major, minor) = driver_version()?;
        let mut name = [0u8; 128];
        let mut memory_bytes = 0;
        // SAFETY: each call writes only to the local that it is given, and is told `name`'s length.
        unsafe {
            call!(cuDeviceGetUuid_v2(&mut uuid, device))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device))?;
            call!(cuDeviceTotalMem_v2(&mut memory_bytes, device))?;
        }
        let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
        // As nvidia-smi writes it.
        let group = |range: std::ops::Range<usize>| {
            uuid[range].iter().map(|byte| format!("{byte:02x}")).collect::<String>()
        };
        Ok(Device {
            name: String::from_utf8_lossy(name).into_owned().into(),
            uuid: format!("GPU-{}", [0..4, 4..6, 6..8, 8..10, 10..16].map(group).join("-")).into(),
            driver: format!("CUDA {major}.{minor}").into(),
            memory_bytes: memory_bytes as u64,
        })
    };
    (0..count()?).map(describe).collect()
}

/// A reference to a card's primary context.
struct Context {
    raw: raw::CUcontext,
    device: raw::CUdevice,
}

// SAFETY: the handle is opaque, and the driver lets any number of threads use a context at once.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

impl Context {
    fn retain(device: raw::CUdevice) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: the call writes one handle, to a local.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut raw, device)) }?;
        Ok(Self { raw, device })
    }

    fn make_current(&self) -> Result<()> {
        // SAFETY: `self` holds a reference to the context, so the handle is valid.
        unsafe { call!(cuCtxSetCurrent(self.raw)) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this releases the one reference that `retain` took.
        let _ = unsafe { call!(cuDevicePrimaryCtxRelease_v2(self.device)) };
    }
}

/// The embedded kernels, loaded into a context that must outlive this.
struct Module(raw::CUmodule);

// SAFETY: the handle is opaque, and the driver's module functions are thread-safe.
unsafe impl Send for Module {}
// SAFETY: as for `Send`.
unsafe impl Sync for Module {}

impl Module {
    /// Loads the kernels into the current context.
    fn load() -> Result<Self> {
        let mut raw = null_mut();
        let image = FATBIN.0.as_ptr().cast();
        // SAFETY: the image is a whole, aligned, static fatbin, whose header gives its length. With
        // no options, the driver reads neither option array.
        unsafe { call!(cuModuleLoadDataEx(&mut raw, image, 0, null_mut(), null_mut())) }?;
        Ok(Self(raw))
    }

    fn function(&self, name: &str) -> Result<raw::CUfunction> {
        let name = CString::new(name).map_err(|error| Error::new(ErrorClass::INTERNAL, error))?;
        let mut function = null_mut();
        // SAFETY: the module is loaded, `name` ends in NUL, and the call writes one handle to a local.
        unsafe { call!(cuModuleGetFunction(&mut function, self.0, name.as_ptr())) }?;
        Ok(function)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is loaded. Every stream keeps it alive, so no launch can follow.
        let _ = unsafe { call!(cuModuleUnload(self.0)) };
    }
}

fn load_kernels(device: raw::CUdevice) -> Result<Module> {
    Module::load().map_err(|error| {
        if error.class == ErrorClass::OUT_OF_MEMORY {
            return error;
        }
        let major = attribute(device, raw::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR).unwrap_or(0);
        let minor = attribute(device, raw::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR).unwrap_or(0);
        let message = format!(
            "{}; the card is sm_{major}{minor}, and this library has code for {}; add the card to PROOFBAY_CUDA_ARCHS, and build it again",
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
    /// The option `memory_limit`: the most that `held_bytes` may reach.
    limit: u64,
}

impl Gpu {
    pub(crate) fn open(ordinal: u32, limit: Option<u64>) -> Result<Arc<Self>> {
        let device = device(ordinal)?;
        let context = Context::retain(device)?;
        context.make_current()?;
        let module = load_kernels(device)?;
        let limit = limit.unwrap_or(u64::MAX);
        Ok(Arc::new(Self { module, context, held_bytes: AtomicU64::new(0), limit }))
    }

    pub(crate) fn bus_bits(&self) -> Result<i32> {
        attribute(self.context.device, raw::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)
    }

    /// How many threads of `kernel` the whole card runs at once.
    pub(crate) fn resident_threads<Args>(&self, kernel: Kernel<Args>) -> Result<usize> {
        let function = self.module.function(kernel.name)?;
        let threads = kernel.threads as i32;
        let mut blocks = 0;
        // SAFETY: the function is of a loaded module, and the call writes one `int`, to a local.
        unsafe {
            call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut blocks, function, threads, 0))
        }?;
        let multiprocessors =
            attribute(self.context.device, raw::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        Ok((multiprocessors * blocks.max(1) * threads) as usize)
    }

    /// Makes the context current on this thread. The host calls from any thread, so every entry
    /// point must do this.
    pub(crate) fn bind(&self) -> Result<()> {
        self.context.make_current()
    }

    /// The card's free and total bytes.
    fn memory_info(&self) -> Result<(u64, u64)> {
        self.bind()?;
        let mut free = 0;
        let mut total = 0;
        // SAFETY: the call writes two `size_t`, to locals.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok((free as u64, total as u64))
    }

    /// Free memory excludes the driver's margin, and is capped by `memory_limit`.
    pub(crate) fn memory(&self) -> Result<Memory> {
        let (free, _) = self.memory_info()?;
        let held_bytes = self.held_bytes.load(Ordering::Relaxed);
        let free = free.saturating_sub(DRIVER_BYTES).min(self.limit.saturating_sub(held_bytes));
        Ok(Memory { held_bytes, free_bytes: free })
    }

    /// What all keys together can have now.
    pub(crate) fn usable_bytes(&self) -> Result<usize> {
        self.memory().map(|memory| (memory.held_bytes + memory.free_bytes) as usize)
    }

    /// The most that they could ever have. If little of the card is taken, that is this context and
    /// perhaps a display, which stay. If much is, it is another program, which may end.
    pub(crate) fn capacity(&self) -> Result<usize> {
        let (free, total) = self.memory_info()?;
        let taken = total.saturating_sub(free + self.held_bytes.load(Ordering::Relaxed));
        let lasting = if taken <= 2 * CONTEXT_BYTES { taken } else { 0 };
        Ok(total.saturating_sub(lasting + DRIVER_BYTES).min(self.limit) as usize)
    }

    pub(crate) fn free_bytes(&self) -> Result<usize> {
        self.memory().map(|memory| memory.free_bytes as usize)
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // Unloading the module needs its context to be current.
        let _ = self.bind();
    }
}

#[cfg(test)]
mod tests;
