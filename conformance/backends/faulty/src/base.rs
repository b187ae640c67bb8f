//! Lets this backend serve as a base, so that the host's side of replacing a kernel can be tested without
//! a card.
//!
//! A slab's "device" addresses point to host memory, and there is no stream. In each call to `prove`, the
//! replacing library is asked to multiply one point by 1. If the product is wrong, this backend returns a
//! wrong proof.

use proofbay_plugin_api::abi::{
    BaseTable, DeviceHandle, DeviceMsmTable, MsmKernel, MsmRun, device,
};
use proofbay_plugin_api::{
    Call, Error, ErrorClass, G1, RResult, RSlice, RSliceMut, Result, Scalar, Slab,
};

use crate::Faulty;

pub(crate) static TABLE: BaseTable = BaseTable { make_current, replace_msm, run_msm };

pub(crate) struct Replacement(&'static DeviceMsmTable, DeviceHandle);

// SAFETY: the ABI lets any thread use a handle, and the mutex that holds this value serialises the calls.
unsafe impl Send for Replacement {}

impl Replacement {
    pub(crate) fn is_right_for(&self, point: &G1, call: &Call<'_>) -> Result<bool> {
        let one = [1u64, 0, 0, 0];
        let make_way = || call.check_cancelled();
        let mut slab = Slab::new(call.priority(), &make_way);
        slab.bases = std::ptr::from_ref(point).expose_provenance() as u64;
        slab.scalars = one.as_ptr().expose_provenance() as u64;
        slab.count = 1;
        // SAFETY: the handle is live, and the slab's addresses are valid during the call. The tests'
        // library accepts a slab with host addresses and no workspace.
        Ok(unsafe { (self.0.msm_g1)(self.1, &slab) }.into_result()? == *point)
    }
}

extern "C" fn make_current(_: DeviceHandle) -> RResult<(), Error> {
    RResult::ROk(())
}

unsafe extern "C" fn replace_msm(
    handle: DeviceHandle,
    table: &'static DeviceMsmTable,
    other: DeviceHandle,
) {
    // SAFETY: the host passes a live handle of this backend.
    *unsafe { device::<Faulty>(handle) }.replacement.lock().unwrap() =
        Some(Replacement(table, other));
}

extern "C" fn run_msm(
    _: DeviceHandle,
    _: MsmKernel,
    _: RSlice<'_, G1>,
    _: RSlice<'_, Scalar>,
    _: RSliceMut<'_, MsmRun>,
    _: &Call<'_>,
) -> RResult<(), Error> {
    RResult::RErr(Error::new(ErrorClass::UNSUPPORTED, "this base runs no MSM by itself"))
}
