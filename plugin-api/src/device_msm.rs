//! Replacing one kernel of a base backend: the MSM in G1.

use std::ffi::c_void;
use std::marker::PhantomData;

use crate::{Error, ErrorClass, G1, OptionSpec, Priority, Result, Settings};

/// An MSM in G1 that takes the place of a base backend's. A value of this type belongs to one open card.
///
/// The base lists the devices, holds the keys and the card's memory, and does the rest of each proof. Its
/// CUDA context, which is the card's primary context, is current during [`open`](Self::open),
/// [`msm_g1`](Self::msm_g1) and the drop. Take no memory on the card but the [`Slab::workspace`]: the base
/// may have filled the rest.
///
/// Name the type in [`export_device_msm!`](crate::export_device_msm).
pub trait DeviceMsm: Sized + Send + Sync + 'static {
    /// A short name in lower case.
    const NAME: &str;
    /// The library's own version, in any form.
    const VERSION: &str;

    /// The library's own options. The host adds those of the base, so the names must differ.
    fn options() -> Vec<OptionSpec> {
        Vec::new()
    }

    /// Gets ready to work on the card that the base has just opened.
    fn open(settings: &Settings<'_>) -> Result<Self>;

    /// The workspace for a slab of `count` terms, or `None` to decline such slabs. If the base has less
    /// room, it asks again for smaller slabs. This can come at any time, and must not wait or use the card.
    fn workspace_bytes(&self, count: usize) -> Option<usize>;

    /// The sum of each base times its scalar. Calls on one value come one at a time.
    ///
    /// Return `None` to decline. The base then computes this slab, and the rest of the MSM that the slab
    /// is part of.
    fn msm_g1(&self, slab: &Slab<'_>) -> Result<Option<G1>>;
}

/// The terms of one MSM, on the card. Each address is a `CUdeviceptr`. The base lends all of it until
/// the call returns.
#[repr(C)]
pub struct Slab<'a> {
    size: usize,
    /// `count` of [`G1`], read-only, aligned to 32 bytes. None is at infinity, but they can be equal or
    /// opposite. The same address holds other bases in the next call.
    pub bases: u64,
    /// A scalar for each base, read-only, aligned to 256 bytes. Each is an integer below r, **not** in
    /// Montgomery form, in 32 bytes with the least significant first. Any can be zero.
    pub scalars: u64,
    /// The number of terms: 1 to [`Self::MAX_COUNT`].
    pub count: usize,
    /// Working memory, aligned to 256 bytes. It comes with any contents.
    pub workspace: u64,
    /// Its size, which is what [`DeviceMsm::workspace_bytes`] has asked for.
    pub workspace_bytes: usize,
    /// A `CUstream`, which is idle when the call begins. Work on another stream must have ended when
    /// the call yields or returns.
    pub stream: *mut c_void,
    /// How urgent the proof is. A WinningPoSt has [`Priority::CRITICAL`].
    pub priority: Priority,
    /// Gives 0, or an error's class.
    make_way: unsafe extern "C" fn(base: *const c_void) -> u32,
    base: *const c_void,
    base_lifetime: PhantomData<&'a ()>,
}

impl<'a> Slab<'a> {
    /// The most terms in a slab.
    pub const MAX_COUNT: usize = 1 << 26;

    /// An empty slab, for a base to fill in. `make_way` runs when the library yields. A panic in it
    /// aborts the process.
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

    /// Waits for the stream, and then for a WinningPoSt that wants the card. The buffers keep their
    /// contents. It fails if the proof is cancelled or a kernel has faulted: return that error.
    ///
    /// A WinningPoSt waits behind your kernels, so yield after each 50 ms or so of work.
    pub fn yield_now(&self) -> Result<()> {
        // SAFETY: these fields are private, so `new` made the pair.
        match unsafe { (self.make_way)(self.base) } {
            0 => Ok(()),
            class => Err(Error::new(ErrorClass(class), "the base has ended the MSM")),
        }
    }
}
