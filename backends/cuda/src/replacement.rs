//! Calls another library's MSM in G1, which the host has installed in place of this backend's own.

use std::sync::{Mutex, MutexGuard, Once, TryLockError};

use blstrs::G1Projective;
use bytesize::ByteSize;
use proofbay_backend_common::{Curve, check_point};
use proofbay_plugin_api::abi::{DeviceHandle, DeviceMsmTable};
use proofbay_plugin_api::{ErrorClass, G1, Level, Logger, Priority, Result, Scalar, Slab};

use crate::driver::{Ptr, Span, Stream};
use crate::lock::lock;

pub(crate) struct Replacement {
    table: &'static DeviceMsmTable,
    device: DeviceHandle,
    /// Held during each MSM, because the ABI promises the library one MSM at a time.
    turn: Mutex<()>,
    logger: Logger,
    no_room_notice: Once,
}

// SAFETY: the ABI lets any thread use a handle, and `turn` keeps two MSMs from running concurrently.
unsafe impl Send for Replacement {}
// SAFETY: as for `Send`.
unsafe impl Sync for Replacement {}

/// A lock guard that gives the exclusive right to call the library's MSM.
pub(crate) struct Turn<'a> {
    replacement: &'a Replacement,
    _guard: MutexGuard<'a, ()>,
}

/// The device buffers for one call to the library's MSM. The scalars are plain integers, not in Montgomery
/// form.
#[derive(Clone, Copy)]
pub(crate) struct Buffers {
    pub(crate) bases: Ptr<G1>,
    pub(crate) scalars: Span<Scalar>,
    pub(crate) workspace: Span<u8>,
}

impl Replacement {
    /// # Safety
    ///
    /// `device` must be a handle of `table`'s library, and must stay open for as long as the result is used.
    pub(crate) unsafe fn new(
        table: &'static DeviceMsmTable,
        device: DeviceHandle,
        logger: Logger,
    ) -> Self {
        Self { table, device, turn: Mutex::default(), logger, no_room_notice: Once::new() }
    }

    /// The workspace that the library needs for `count` terms, or `None` if it declines that many.
    pub(crate) fn workspace_bytes(&self, count: usize) -> Option<usize> {
        // SAFETY: the device is open, and the ABI allows this call at any time, even during an MSM.
        let bytes = unsafe { (self.table.workspace_bytes)(self.device, count) };
        // A library declines by returning `usize::MAX`. Any size from 2⁴⁸ on counts as that too: no card has
        // so much, and adding up smaller sizes cannot overflow.
        (bytes < 1 << 48).then_some(bytes)
    }

    pub(crate) fn wait_for_turn(&self) -> Turn<'_> {
        Turn { replacement: self, _guard: lock(&self.turn) }
    }

    /// Takes the turn only if it is free. A critical call must not wait for the turn, because the MSM that
    /// holds it pauses for critical calls whenever it yields.
    pub(crate) fn turn_if_free(&self) -> Option<Turn<'_>> {
        let guard = match self.turn.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        Some(Turn { replacement: self, _guard: guard })
    }

    /// Logs, only once, that this backend has computed an MSM itself because the library's did not fit in
    /// memory.
    pub(crate) fn log_no_room(&self, count: usize, needed: usize, room: usize) {
        let [needed, room] = [needed, room].map(|bytes| ByteSize(bytes as u64));
        self.no_room_notice.call_once(|| {
            let message = format_args!(
                "the library's MSM needs {needed} for {count} terms, and this key's workspace has {room}, so its base computes such MSMs"
            );
            self.logger.log(Level::INFO, message);
        });
    }
}

impl Turn<'_> {
    /// Runs the library's MSM on the buffers, and returns its sum, or `None` if the library declines.
    /// `make_way` runs whenever the library yields.
    pub(crate) fn msm(
        &self,
        stream: &Stream,
        Buffers { bases, scalars, workspace }: Buffers,
        priority: Priority,
        make_way: impl Fn() -> Result<()> + Sync,
    ) -> Result<Option<G1Projective>> {
        let mut slab = Slab::new(priority, &make_way);
        slab.bases = bases.address() as u64;
        slab.scalars = scalars.ptr.address() as u64;
        slab.count = scalars.len;
        slab.workspace = workspace.ptr.address() as u64;
        slab.workspace_bytes = workspace.len;
        slab.stream = stream.as_raw();
        stream.wait()?;
        let Replacement { table, device, .. } = *self.replacement;
        // SAFETY: the device is open, `self` holds the turn so that no other MSM is running on it, and the
        // slab is as the ABI describes.
        let sum = unsafe { (table.msm_g1)(device, &slab) }.into_result();
        // The library may have left a kernel running. Wait for it, because the buffers will be reused.
        stream.wait()?;
        match sum {
            Ok(sum) => check_point("msm_g1", &sum).map(|()| Some(sum.to_affine().into())),
            Err(error) if error.class == ErrorClass::UNSUPPORTED => Ok(None),
            Err(error) => Err(error),
        }
    }
}
