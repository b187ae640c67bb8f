//! Opening `libcuda.so.1`. It is not linked, so that the backend can describe itself and give
//! estimates on a machine without a driver.

use std::sync::LazyLock;

use libloading::Library;

/// `CUDA_ERROR_STUB_LIBRARY`, which the toolkit's own stand-in for a driver returns.
pub(super) const NO_DRIVER: i32 = 34;
/// `CUDA_ERROR_INSUFFICIENT_DRIVER`
pub(super) const OLD_DRIVER: i32 = 35;

// SAFETY: this runs the initialisers of NVIDIA's driver, as linking to it would. It is never unloaded.
static DRIVER: LazyLock<Option<Library>> =
    LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.ok());

/// The driver's function `name`, or the result code that stands for its absence.
///
/// # Safety
///
/// `F` is that function's type.
pub(super) unsafe fn function<F: Copy>(name: &str) -> Result<F, i32> {
    let driver = DRIVER.as_ref().ok_or(NO_DRIVER)?;
    // SAFETY: the caller answers for the type, and the library outlives every use.
    unsafe { driver.get::<F>(name) }.map(|symbol| *symbol).map_err(|_| OLD_DRIVER)
}
