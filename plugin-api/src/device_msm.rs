//! Replacing one kernel of a base backend: the MSM in G1.

use std::ffi::c_void;
use std::marker::PhantomData;

use crate::{Error, ErrorClass, G1, OptionSpec, Priority, Result, Settings};

/// An MSM in G1 that replaces the one in a base backend, such as `cuda`. There is one value of this type
/// for each open card.
///
/// The base backend lists the devices, holds the keys and the card's memory, and does the rest of each
/// proof. Its CUDA context, which is the card's primary context, is current during [`open`](Self::open),
/// [`msm_g1`](Self::msm_g1) and `drop`. Do not allocate memory on the card: use only [`Slab::workspace`],
/// because the base backend may have filled the rest.
///
/// Export the type with [`export_device_msm!`](crate::export_device_msm).
pub trait DeviceMsm: Sized + Send + Sync + 'static {
    /// A short name in lower case.
    const NAME: &str;
    /// The library's own version, in any form.
    const VERSION: &str;

    /// The library's own options. The host adds the base backend's options to these, so their names must
    /// not clash.
    fn options() -> Vec<OptionSpec> {
        Vec::new()
    }

    /// Gets ready to work on the card that the base backend has just opened.
    fn open(settings: &Settings<'_>) -> Result<Self>;

    /// Returns how many bytes of workspace a slab of `count` terms needs, or `None` to decline slabs of
    /// that size. If the base backend has less room, it asks again with a smaller `count`.
    ///
    /// This can be called at any time, and must not block or use the card.
    fn workspace_bytes(&self, count: usize) -> Option<usize>;

    /// Returns the sum of each of the slab's points times its scalar. Calls on one value never overlap.
    ///
    /// Return `None` to decline the slab. The base backend then computes this slab itself, along with the
    /// rest of the MSM that the slab is part of.
    fn msm_g1(&self, slab: &Slab<'_>) -> Result<Option<G1>>;
}

/// The terms of an MSM, or of a part of one, in the card's memory. Each address is a `CUdeviceptr`. The
/// base backend owns the buffers and the stream, and lends them until the call returns.
#[repr(C)]
pub struct Slab<'a> {
    size: usize,
    /// The address of `count` [`G1`] points, read-only and aligned to 32 bytes. No point is at infinity,
    /// but two points can be equal or opposite. In the next call, the same address can hold other points.
    pub bases: u64,
    /// The address of `count` scalars, read-only and aligned to 256 bytes. Each is a 32-byte little-endian
    /// integer below r, **not** in Montgomery form. Any scalar can be zero.
    pub scalars: u64,
    /// The number of terms: 1 to [`Self::MAX_COUNT`].
    pub count: usize,
    /// The address of scratch memory, aligned to 256 bytes. Its initial contents are arbitrary.
    pub workspace: u64,
    /// The size of the workspace, which is what [`DeviceMsm::workspace_bytes`] asked for.
    pub workspace_bytes: usize,
    /// A `CUstream`, which is idle when the call begins. Work on another stream must have ended when
    /// the call yields or returns.
    pub stream: *mut c_void,
    /// How urgent the proof is. A WinningPoSt has [`Priority::CRITICAL`].
    pub priority: Priority,
    /// The callback behind [`Self::yield_now`]. It returns 0 on success, or else the error's class.
    make_way: unsafe extern "C" fn(base: *const c_void) -> u32,
    base: *const c_void,
    base_lifetime: PhantomData<&'a ()>,
}

impl<'a> Slab<'a> {
    /// The most terms in a slab.
    pub const MAX_COUNT: usize = 1 << 26;

    /// Creates an empty slab for a base backend to fill in. `make_way` runs whenever the library calls
    /// [`Self::yield_now`]. A panic in `make_way` aborts the process.
    pub fn new<F: Fn() -> Result<()> + Sync>(priority: Priority, make_way: &'a F) -> Self {
        unsafe extern "C" fn call<F: Fn() -> Result<()>>(make_way: *const c_void) -> u32 {
            // SAFETY: `new` pairs this function with a `&'a F`, and no `Slab` outlives `'a`.
            unsafe { (*make_way.cast::<F>())() }.map_or_else(|error| error.class.0, |()| 0)
        }
        Self {
            size: size_of::<Self>(),
            bases: 0,
            scalars: 0,
            count: 0,
            workspace: 0,
            workspace_bytes: 0,
            stream: std::ptr::null_mut(),
            priority,
            make_way: call::<F>,
            base: std::ptr::from_ref(make_way).cast(),
            base_lifetime: PhantomData,
        }
    }

    /// Waits until the stream is idle, then lets a waiting WinningPoSt use the card first. The slab's
    /// buffers keep their contents. This fails if the proof is cancelled or a kernel has faulted. In that
    /// case, return the error from [`DeviceMsm::msm_g1`].
    ///
    /// A WinningPoSt is urgent and has to wait for your kernels, so yield after every 50 ms or so of work.
    pub fn yield_now(&self) -> Result<()> {
        // SAFETY: the fields are private, so `new` set both, and `make_way` expects this `base`'s type.
        match unsafe { (self.make_way)(self.base) } {
            0 => Ok(()),
            class => Err(Error::new(ErrorClass(class), "the base has ended the MSM")),
        }
    }
}
