//! Calls into a library that replaces the MSM of a base backend.

use proofbay_backend_common::unwritten;
use proofbay_plugin_api::{G1, Result, Slab};

use crate::library::CHECKED;
use crate::raw::{self, Handle, attempt};

pub(crate) struct DeviceMsm {
    pub(crate) table: raw::DeviceMsmExtension,
    pub(crate) device: Handle,
}

impl DeviceMsm {
    pub(crate) fn workspace_bytes(&self, count: usize) -> usize {
        // SAFETY: the device is open.
        unsafe { self.table.workspace_bytes.expect(CHECKED)(self.device, count) }
    }

    /// This neither checks the sum nor takes a lock: the base backend checks it, and makes one call at a
    /// time.
    pub(crate) fn msm_g1(&self, slab: &Slab<'_>) -> Result<G1> {
        let msm = self.table.msm_g1.expect(CHECKED);
        let mut sum = unwritten();
        // SAFETY: the device is open, and a slab has the header's layout.
        attempt("msm_g1", |error| unsafe { msm(self.device, slab, &mut sum, error) })?;
        Ok(sum)
    }
}
