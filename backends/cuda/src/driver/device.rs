//! Starts the driver, and lists its cards.

use proofbay_plugin_api::{Device, Error, ErrorClass, Result};

use super::status::{call, check};
use super::{library, raw};

pub(super) fn device(ordinal: u32) -> Result<raw::CUdevice> {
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

pub(super) fn attribute(device: raw::CUdevice, attribute: u32) -> Result<i32> {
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

/// Fails if the driver is too old. The kernels run on any driver whose major CUDA version is at least that of
/// the toolkit that built them.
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
        // The UUID is formatted as nvidia-smi formats it.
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
