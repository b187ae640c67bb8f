//! The base extension: the functions through which the host lets another library replace this backend's MSM
//! in G1. This backend is then that library's base, and does the rest of each proof.

use proofbay_plugin_api::abi::{
    BaseTable, DeviceHandle, DeviceMsmTable, MsmKernel, MsmRun, device, guard,
};
use proofbay_plugin_api::{Call, Error, G1, RResult, RSlice, RSliceMut, Scalar};

use crate::card::Cuda;
use crate::lone_msm;
use crate::replacement::Replacement;

pub(crate) static TABLE: BaseTable = BaseTable { make_current, replace_msm, run_msm };

unsafe extern "C" fn make_current(handle: DeviceHandle) -> RResult<(), Error> {
    // SAFETY: the host passes a live handle of this backend.
    guard(|| unsafe { device::<Cuda>(handle) }.gpu.bind())
}

unsafe extern "C" fn replace_msm(
    handle: DeviceHandle,
    table: &'static DeviceMsmTable,
    other: DeviceHandle,
) {
    // SAFETY: the host passes a live handle of this backend.
    let cuda = unsafe { device::<Cuda>(handle) };
    // SAFETY: `other` is a handle of `table`'s library. The host closes it only after its last call to this
    // device.
    cuda.profile.replacement.get_or_init(|| unsafe { Replacement::new(table, other, cuda.logger) });
}

unsafe extern "C" fn run_msm(
    handle: DeviceHandle,
    kernel: MsmKernel,
    bases: RSlice<'_, G1>,
    scalars: RSlice<'_, Scalar>,
    mut runs: RSliceMut<'_, MsmRun>,
    call: &Call<'_>,
) -> RResult<(), Error> {
    // SAFETY: the host passes a live handle of this backend.
    let cuda = unsafe { device::<Cuda>(handle) };
    guard(|| lone_msm::run(cuda, kernel, (&bases, &scalars), &mut runs, call))
}
