//! The part of the CUDA driver API (`cuda.h`) that the backend uses.
//!
//! `CUresult` and the other C enums are plain integers here. Every driver release adds result
//! codes, and a value that a Rust enum does not list is undefined behaviour.

use std::ffi::{c_char, c_void};

pub(super) type CUresult = i32;
pub(super) type CUdevice = i32;
pub(super) type CUdeviceptr = u64;
pub(super) type CUcontext = *mut c_void;
pub(super) type CUmodule = *mut c_void;
pub(super) type CUfunction = *mut c_void;
pub(super) type CUstream = *mut c_void;

pub(super) const CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: u32 = 16;
pub(super) const CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: u32 = 37;
pub(super) const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: u32 = 75;
pub(super) const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: u32 = 76;
pub(super) const CU_FUNC_ATTRIBUTE_PTX_VERSION: u32 = 5;
pub(super) const CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;
pub(super) const CU_MEMHOSTREGISTER_READ_ONLY: u32 = 0x08;
pub(super) const CU_STREAM_NON_BLOCKING: u32 = 0x01;

/// Declares functions of `libcuda.so.1`. Unit tests get `mock.rs` instead, so they need no driver.
macro_rules! driver_functions {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?);)*) => {
        $(
            #[cfg(not(test))]
            #[allow(non_snake_case, clippy::too_many_arguments)]
            pub(super) unsafe fn $name($($argument: $type),*) -> CUresult {
                type Function = unsafe extern "C" fn($($type),*) -> CUresult;
                static FUNCTION: std::sync::LazyLock<Result<Function, CUresult>> =
                    // SAFETY: the type is the function's signature in `cuda.h`.
                    std::sync::LazyLock::new(|| unsafe { super::library::function(stringify!($name)) });
                // SAFETY: the caller upholds the driver's contract.
                FUNCTION.map_or_else(|status| status, |function| unsafe { function($($argument),*) })
            }

            #[cfg(test)]
            #[allow(non_snake_case, clippy::too_many_arguments)]
            pub(super) unsafe fn $name($($argument: $type),*) -> CUresult {
                // SAFETY: the mock has the same contract as the driver, which the caller upholds.
                unsafe { super::mock::call(stringify!($name), &[$($argument as usize),*]) }
            }
        )*
    };
}

driver_functions! {
    fn cuInit(flags: u32);
    fn cuGetErrorString(status: i32, text: *mut *const c_char);
    fn cuDriverGetVersion(version: *mut i32);

    fn cuDeviceGetCount(count: *mut i32);
    fn cuDeviceGet(device: *mut CUdevice, ordinal: i32);
    fn cuDeviceGetName(name: *mut c_char, len: i32, device: CUdevice);
    fn cuDeviceGetAttribute(value: *mut i32, attribute: u32, device: CUdevice);
    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    fn cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: CUdevice);

    fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    fn cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    fn cuCtxSetCurrent(context: CUcontext);
    fn cuCtxGetStreamPriorityRange(least: *mut i32, greatest: *mut i32);

    fn cuModuleLoadDataEx(
        module: *mut CUmodule,
        image: *const c_void,
        option_count: u32,
        options: *mut u32,
        option_values: *mut *mut c_void,
    );
    fn cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    fn cuFuncGetAttribute(value: *mut i32, attribute: u32, function: CUfunction);
    fn cuFuncSetAttribute(function: CUfunction, attribute: u32, value: i32);
    fn cuModuleUnload(module: CUmodule);
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: *mut i32,
        function: CUfunction,
        threads: i32,
        shared_bytes: usize,
    );

    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    fn cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    fn cuMemFree_v2(address: CUdeviceptr);
    fn cuMemHostAlloc(start: *mut *mut c_void, bytes: usize, flags: u32);
    fn cuMemFreeHost(start: *mut c_void);
    fn cuMemHostRegister_v2(start: *mut c_void, bytes: usize, flags: u32);
    fn cuMemHostUnregister(start: *mut c_void);

    fn cuStreamCreateWithPriority(stream: *mut CUstream, flags: u32, priority: i32);
    fn cuStreamSynchronize(stream: CUstream);
    fn cuStreamDestroy_v2(stream: CUstream);
    fn cuMemsetD32Async(
        target: CUdeviceptr,
        value: u32,
        words: usize,
        stream: CUstream,
    );
    fn cuMemcpyHtoDAsync_v2(
        target: CUdeviceptr,
        source: *const c_void,
        bytes: usize,
        stream: CUstream,
    );
    fn cuMemcpyDtoHAsync_v2(
        target: *mut c_void,
        source: CUdeviceptr,
        bytes: usize,
        stream: CUstream,
    );
    fn cuLaunchKernel(
        function: CUfunction,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared_bytes: u32,
        stream: CUstream,
        parameters: *mut *mut c_void,
        extra: *mut *mut c_void,
    );
}
