//! Another library's MSM in G1, which the host has put in the place of this backend's.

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
    /// Held during an MSM, since the library takes one at a time.
    turn: Mutex<()>,
    logger: Logger,
    no_room_notice: Once,
}

// SAFETY: the ABI lets any thread use a handle, and `turn` keeps the MSMs apart.
unsafe impl Send for Replacement {}
// SAFETY: as for `Send`.
unsafe impl Sync for Replacement {}

/// The right to call the library's MSM.
pub(crate) struct Turn<'a> {
    replacement: &'a Replacement,
    _guard: MutexGuard<'a, ()>,
}

/// What one MSM of the library works on. The scalars are plain integers.
#[derive(Clone, Copy)]
pub(crate) struct Buffers {
    pub(crate) bases: Ptr<G1>,
    pub(crate) scalars: Span<Scalar>,
    pub(crate) workspace: Span<u8>,
}

impl Replacement {
    /// # Safety
    ///
    /// `device` is a handle of `table`'s library, and stays open for as long as the result is used.
    pub(crate) unsafe fn new(
        table: &'static DeviceMsmTable,
        device: DeviceHandle,
        logger: Logger,
    ) -> Self {
        Self { table, device, turn: Mutex::default(), logger, no_room_notice: Once::new() }
    }

    /// The workspace that the library needs for `count` terms, or `None` if it declines that many.
    pub(crate) fn workspace_bytes(&self, count: usize) -> Option<usize> {
        // SAFETY: the device is open, and this call may come at any time.
        let bytes = unsafe { (self.table.workspace_bytes)(self.device, count) };
        // No card has that much, and sums of smaller sizes cannot overflow.
        (bytes < 1 << 48).then_some(bytes)
    }

    pub(crate) fn wait_for_turn(&self) -> Turn<'_> {
        Turn { replacement: self, _guard: lock(&self.turn) }
    }

    /// For a critical call, which must not wait for an MSM that is waiting for it in turn.
    pub(crate) fn turn_if_free(&self) -> Option<Turn<'_>> {
        let guard = match self.turn.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        Some(Turn { replacement: self, _guard: guard })
    }

    /// Tells the operator, once, that an MSM has stayed with this backend for lack of memory.
    pub(crate) fn log_no_room(&self, count: usize, needed: usize, room: usize) {
        let [needed, room] = [needed, room].map(|bytes| ByteSize(bytes as u64));
        self.no_room_notice.call_once(|| {
            let message = format_args!(
                "the library's MSM needs {needed} for {count} terms, and {room} are spare, so its base computes such MSMs"
            );
            self.logger.log(Level::INFO, message);
        });
    }
}

impl Turn<'_> {
    /// The library's sum, or `None` if it declines. `make_way` runs whenever the library yields.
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
        // SAFETY: the device is open, this is its only MSM, and the slab is as the ABI describes.
        let sum = unsafe { (table.msm_g1)(device, &slab) }.into_result();
        // A kernel that the library has left running must not touch the buffers' next contents.
        stream.wait()?;
        match sum {
            Ok(sum) => check_point("msm_g1", &sum).map(|()| Some(sum.to_affine().into())),
            Err(error) if error.class == ErrorClass::UNSUPPORTED => Ok(None),
            Err(error) => Err(error),
        }
    }
}
