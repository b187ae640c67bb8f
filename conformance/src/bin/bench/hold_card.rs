//! `proofbay-bench hold-card`: makes a large card stand in for a small one.
//!
//! The backend's option `memory_limit` is no substitute. That limit does not count the CUDA context's own
//! memory, so it overstates what a small card can do.

use std::convert::Infallible;
use std::ffi::c_void;
use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

/// Allocates all of the card's free memory except `free`, prints how much is left, and then blocks for
/// ever.
pub(crate) fn hold(ordinal: u32, free: ByteSize) -> Result<Infallible> {
    // SAFETY: this is NVIDIA's driver, whose initialisers have no preconditions.
    let driver =
        unsafe { libloading::Library::new("libcuda.so.1") }.context("there is no NVIDIA driver")?;
    macro_rules! call {
        ($name:literal, $($argument:expr => $type:ty),*) => {
            // SAFETY: each call below gives the argument types that `cuda.h` declares, and each output
            // pointer refers to a local variable.
            let status = unsafe { driver.get::<unsafe extern "C" fn($($type),*) -> i32>($name.as_bytes())?($($argument),*) };
            ensure!(status == 0, "{} has failed with CUDA error {status}", $name);
        };
    }
    let (mut device, mut context, mut address) = (0, std::ptr::null_mut(), 0);
    let (mut found, mut total) = (0, 0);
    call!("cuInit", 0 => u32);
    call!("cuDeviceGet", &mut device => *mut i32, ordinal as i32 => i32);
    call!("cuDevicePrimaryCtxRetain", &mut context => *mut *mut c_void, device => i32);
    call!("cuCtxSetCurrent", context => *mut c_void);
    call!("cuMemGetInfo_v2", &mut found => *mut u64, &mut total => *mut u64);
    ensure!(found > free.0, "the card has only {} free; ask for less", ByteSize(found));
    call!("cuMemAlloc_v2", &mut address => *mut u64, found - free.0 => u64);
    call!("cuMemGetInfo_v2", &mut found => *mut u64, &mut total => *mut u64);
    writeln!(io::stdout(), "{} of the card are free", ByteSize(found))?;
    loop {
        std::thread::park();
    }
}
