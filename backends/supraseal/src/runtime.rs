//! Device queries through the CUDA runtime, which supraseal links in but does not expose.

use std::ffi::{CStr, c_char, c_int};

use proofbay_plugin_api::{Device, Error, ErrorClass, Memory, Result};

/// The first fields of `cudaDeviceProp`. `rest` pads this beyond the size of the real struct.
#[repr(C)]
struct Properties {
    name: [u8; 256],
    uuid: [u8; 16],
    luid: [u8; 12],
    memory_bytes: usize,
    rest: [u64; 512],
}

unsafe extern "C" {
    safe fn cudaGetErrorString(status: c_int) -> *const c_char;
    safe fn cudaGetDeviceCount(count: &mut c_int) -> c_int;
    safe fn cudaDriverGetVersion(version: &mut c_int) -> c_int;
    safe fn cudaGetDeviceProperties(properties: &mut Properties, device: c_int) -> c_int;
    safe fn cudaMemGetInfo(free: &mut usize, total: &mut usize) -> c_int;
}

fn check(status: c_int) -> Result<()> {
    // SAFETY: the runtime returns a static string for any status.
    let text = unsafe { CStr::from_ptr(cudaGetErrorString(status)) }.to_string_lossy();
    match status {
        0 => Ok(()),
        _ => Err(Error::new(
            ErrorClass::UNSUPPORTED,
            format_args!("{text}; check that nvidia-smi shows a card"),
        )),
    }
}

/// The first visible card, which supraseal uses when it makes a single proof.
pub(crate) fn first_device() -> Result<Device> {
    let mut card = Properties {
        name: [0; 256],
        uuid: [0; 16],
        luid: [0; 12],
        memory_bytes: 0,
        rest: [0; 512],
    };
    let mut version = 0;
    check(cudaGetDeviceCount(&mut 0))?;
    check(cudaGetDeviceProperties(&mut card, 0)).and(check(cudaDriverGetVersion(&mut version)))?;
    let group = |range: std::ops::Range<usize>| {
        card.uuid[range].iter().map(|byte| format!("{byte:02x}")).collect::<String>()
    };
    Ok(Device {
        name: CStr::from_bytes_until_nul(&card.name)
            .unwrap_or_default()
            .to_string_lossy()
            .as_ref()
            .into(),
        uuid: format!("GPU-{}", [0..4, 4..6, 6..8, 8..10, 10..16].map(group).join("-")).into(),
        driver: format!("CUDA {}.{}", version / 1000, version % 1000 / 10).into(),
        memory_bytes: card.memory_bytes as u64,
    })
}

/// Reports the card's free memory. `held_bytes` is 0, because supraseal holds nothing on the card between
/// calls.
pub(crate) fn memory() -> Result<Memory> {
    let mut free = 0;
    check(cudaMemGetInfo(&mut free, &mut 0))
        .map(|()| Memory { held_bytes: 0, free_bytes: free as u64 })
}
