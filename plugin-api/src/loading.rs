//! The information and callbacks that the host passes along with a key.

use std::ffi::{OsStr, c_void};
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use abi_stable::StableAbi;
use abi_stable::std_types::RSlice;

use crate::{Error, ErrorClass, Result};

/// The context of one call that loads a key: the key's digest, a cache folder, a limit on page-locking, a
/// cancel flag and a progress listener. Any thread may use it until the call returns.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct Loading<'a> {
    /// Identifies the key, for example in a cache. The same points always give the same digest. Another
    /// key, or another form of this key, gives a different one. It is not a checksum: it does not cover
    /// every byte.
    pub digest: [u8; 32],
    /// The backend's own folder for what it precomputes, as the bytes of a Unix path. It is empty if
    /// the host has none. The folder need not exist, and can be deleted at any time.
    pub cache: RSlice<'a, u8>,
    /// How many bytes of the queries the backend may page-lock, counted from the start of H and on through
    /// B, A and L, in that order. It is [`Self::IN_MEMORY`] unless the queries are mapped from a file,
    /// which can be larger than the host's memory.
    pub lockable_bytes: u64,
    cancel: &'a AtomicBool,
    progress: unsafe extern "C" fn(listener: *const c_void, done: u64, total: u64),
    listener: *const c_void,
    listener_lifetime: PhantomData<&'a ()>,
}

// SAFETY: `listener` is a shared reference to a `Sync` closure, and the rest is plain data.
unsafe impl Send for Loading<'_> {}
// SAFETY: `listener` is a shared reference to a `Sync` closure, and no method changes a field.
unsafe impl Sync for Loading<'_> {}

impl<'a> Loading<'a> {
    /// The [`Self::lockable_bytes`] of a key that is held in host memory anyway, so all of it may be
    /// locked.
    pub const IN_MEMORY: u64 = u64::MAX;

    /// Creates the context for a key that is in memory, with a zero digest and no cache folder. A panic in
    /// `listener` aborts the process.
    pub fn new<F: Fn(u64, u64) + Sync>(cancel: &'a AtomicBool, listener: &'a F) -> Self {
        unsafe extern "C" fn progress<F: Fn(u64, u64)>(
            listener: *const c_void,
            done: u64,
            total: u64,
        ) {
            // SAFETY: `new` pairs this function with a `&'a F`, and no `Loading` outlives `'a`.
            unsafe { (*listener.cast::<F>())(done, total) }
        }
        Self {
            digest: [0; 32],
            cache: RSlice::EMPTY,
            lockable_bytes: Self::IN_MEMORY,
            cancel,
            progress: progress::<F>,
            listener: std::ptr::from_ref(listener).cast(),
            listener_lifetime: PhantomData,
        }
    }

    /// [`Self::cache`] as a path.
    pub fn cache_folder(&self) -> Option<&'a Path> {
        (!self.cache.is_empty()).then(|| Path::new(OsStr::from_bytes(self.cache.as_slice())))
    }

    /// Fails with [`ErrorClass::CANCELLED`] once the host no longer wants the key.
    pub fn check_cancelled(&self) -> Result<()> {
        match self.cancel.load(Ordering::Relaxed) {
            true => Err(Error::new(ErrorClass::CANCELLED, "the host cancelled the loading")),
            false => Ok(()),
        }
    }

    /// Reports that `done` of `total` steps are finished. The backend chooses the size of a step. Each
    /// report restarts the host's watchdog.
    pub fn progress(&self, done: u64, total: u64) {
        // SAFETY: the fields are private, so `new` set both, and `progress` expects this `listener`'s type.
        unsafe { (self.progress)(self.listener, done, total) }
    }
}

impl Default for Loading<'_> {
    /// Like [`Self::new`], but progress reports are ignored and the load is never cancelled.
    fn default() -> Self {
        static NEVER: AtomicBool = AtomicBool::new(false);
        Self::new(&NEVER, &|_, _| ())
    }
}
