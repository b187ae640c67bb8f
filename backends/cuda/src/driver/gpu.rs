//! An open card: its context, with the kernels loaded.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use proofbay_plugin_api::{Error, ErrorClass, Memory, Result};

use super::device::{attribute, device};
use super::status::call;
use super::{CONTEXT_BYTES, DRIVER_BYTES, Kernel, raw};

/// The driver requires a fatbin to be aligned.
#[repr(align(16))]
struct Aligned<T: ?Sized>(T);
static FATBIN: &Aligned<[u8]> =
    &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/module.fatbin")));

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

/// The embedded kernels, loaded into a context. The context must outlive the module.
pub(super) struct Module(raw::CUmodule);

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

    pub(super) fn function(&self, name: &str) -> Result<raw::CUfunction> {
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
    pub(super) module: Module,
    context: Context,
    pub(super) held_bytes: AtomicU64,
    /// The option `memory_limit`: the most that `held_bytes` may reach.
    pub(super) limit: u64,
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
        // SAFETY: the function belongs to a loaded module, and the call writes one `int`, to a local.
        unsafe {
            call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut blocks, function, threads, 0))
        }?;
        let multiprocessors =
            attribute(self.context.device, raw::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        Ok((multiprocessors * blocks.max(1) * threads) as usize)
    }

    /// Prepares a kernel that uses the tensor cores, by raising its limit on shared memory. Returns false if
    /// the card does not run the build for Hopper, which is the only build with the `wgmma` instruction.
    pub(crate) fn enable_tensor_kernel<Args>(&self, kernel: Kernel<Args>) -> Result<bool> {
        let function = self.module.function(kernel.name)?;
        let mut version = 0;
        // SAFETY: the function belongs to a loaded module, and the call writes one `int`, to a local.
        unsafe {
            call!(cuFuncGetAttribute(&mut version, raw::CU_FUNC_ATTRIBUTE_PTX_VERSION, function))
        }?;
        if version != 90 {
            return Ok(false);
        }
        let attribute = raw::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function belongs to a loaded module, and the call takes no pointer to host memory.
        unsafe { call!(cuFuncSetAttribute(function, attribute, kernel.shared_bytes as i32)) }
            .map(|()| true)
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

    /// The bytes that this backend holds, and the bytes that it can still allocate. The free bytes exclude
    /// [`DRIVER_BYTES`], and are capped by the option `memory_limit`.
    pub(crate) fn memory(&self) -> Result<Memory> {
        let (free, _) = self.memory_info()?;
        let held_bytes = self.held_bytes.load(Ordering::Relaxed);
        let free = free.saturating_sub(DRIVER_BYTES).min(self.limit.saturating_sub(held_bytes));
        Ok(Memory { held_bytes, free_bytes: free })
    }

    /// The memory that all keys together can use now: what this backend holds, plus what is free.
    pub(crate) fn usable_bytes(&self) -> Result<usize> {
        self.memory().map(|memory| (memory.held_bytes + memory.free_bytes) as usize)
    }

    /// The most memory that all keys together could ever use.
    ///
    /// Some of the card is in use outside this backend's buffers. A small amount is taken to be this context
    /// and perhaps a display, which are permanent, so it is subtracted. A large amount is taken to be another
    /// program, which may exit, so it is not subtracted.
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
