//! The driver's functions, declared to return a plain number.
//!
//! cust's declarations return an enum that lacks the newer codes, and receiving one of those as
//! that enum would be undefined behaviour.

use std::ffi::{c_char, c_void};

use cust::sys::{CUcontext, CUdevice, CUdeviceptr, CUfunction, CUstream};

unsafe extern "C" {
    pub(super) fn cuInit(flags: u32) -> i32;
    pub(super) fn cuGetErrorString(status: i32, text: *mut *const c_char) -> i32;
    pub(super) fn cuDriverGetVersion(version: *mut i32) -> i32;
    pub(super) fn cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: CUdevice) -> i32;
    pub(super) fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice) -> i32;
    pub(super) fn cuDevicePrimaryCtxRelease_v2(device: CUdevice) -> i32;
    pub(super) fn cuCtxGetStreamPriorityRange(least: *mut i32, greatest: *mut i32) -> i32;

    pub(super) fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize) -> i32;
    pub(super) fn cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize) -> i32;
    pub(super) fn cuMemFree_v2(address: CUdeviceptr) -> i32;
    pub(super) fn cuMemHostAlloc(start: *mut *mut c_void, bytes: usize, flags: u32) -> i32;
    pub(super) fn cuMemFreeHost(start: *mut c_void) -> i32;
    pub(super) fn cuMemHostRegister_v2(start: *mut c_void, bytes: usize, flags: u32) -> i32;
    pub(super) fn cuMemHostUnregister(start: *mut c_void) -> i32;

    pub(super) fn cuStreamCreateWithPriority(
        stream: *mut CUstream,
        flags: u32,
        priority: i32,
    ) -> i32;
    pub(super) fn cuStreamSynchronize(stream: CUstream) -> i32;
    pub(super) fn cuStreamDestroy_v2(stream: CUstream) -> i32;
    pub(super) fn cuMemsetD32Async(
        target: CUdeviceptr,
        value: u32,
        words: usize,
        stream: CUstream,
    ) -> i32;
    pub(super) fn cuMemcpyHtoDAsync_v2(
        target: CUdeviceptr,
        source: *const c_void,
        bytes: usize,
        stream: CUstream,
    ) -> i32;
    pub(super) fn cuMemcpyDtoHAsync_v2(
        target: *mut c_void,
        source: CUdeviceptr,
        bytes: usize,
        stream: CUstream,
    ) -> i32;
    pub(super) fn cuLaunchKernel(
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
    ) -> i32;
}
