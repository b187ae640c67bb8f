//! Opens `libcuda.so.1` at run time. The backend does not link to it, so that it can describe itself and give
//! estimates on a machine without a driver.

use std::sync::LazyLock;

use libloading::Library;

/// `CUDA_ERROR_STUB_LIBRARY`, which the toolkit's stub driver returns. It stands for a missing driver too.
pub(super) const NO_DRIVER: i32 = 34;
/// `CUDA_ERROR_INSUFFICIENT_DRIVER`
pub(super) const OLD_DRIVER: i32 = 35;

// SAFETY: this runs the initialisers of NVIDIA's driver, as linking to it would. It is never unloaded.
static DRIVER: LazyLock<Option<Library>> =
    LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.ok());

/// Looks up the driver's function `name`. The error is [`NO_DRIVER`] if the library is missing, and
/// [`OLD_DRIVER`] if the function is.
///
/// # Safety
///
/// `F` must be the type of a pointer to that function.
pub(super) unsafe fn function<F: Copy>(name: &str) -> Result<F, i32> {
    let driver = DRIVER.as_ref().ok_or(NO_DRIVER)?;
    // SAFETY: the caller guarantees the type, and the library is never unloaded.
    unsafe { driver.get::<F>(name) }.map(|symbol| *symbol).map_err(|_| OLD_DRIVER)
}
