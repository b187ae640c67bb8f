//! Memory on the card, and pinned memory on the host.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use proofbay_plugin_api::{Error, ErrorClass, Result};

use super::status::call;
use super::{Gpu, raw};

/// An address on the card, as a kernel takes it.
#[repr(transparent)]
pub(crate) struct Ptr<T>(pub(super) u64, PhantomData<T>);

/// A slice of device memory. It does not own the memory.
pub(crate) struct Span<T> {
    pub(crate) ptr: Ptr<T>,
    pub(crate) len: usize,
}

impl<T> Ptr<T> {
    pub(crate) const NULL: Self = Self(0, PhantomData);

    pub(crate) fn address(self) -> usize {
        self.0 as usize
    }

    /// The address `count` values further, like `wrapping_offset`. It need not be in any buffer.
    pub(crate) fn offset(self, count: isize) -> Self {
        Self(self.0.wrapping_add_signed((count * size_of::<T>() as isize) as i64), PhantomData)
    }
}

impl<T> Span<T> {
    pub(crate) const EMPTY: Self = Self { ptr: Ptr::NULL, len: 0 };

    pub(crate) fn slice(self, range: Range<usize>) -> Self {
        assert!(
            range.start <= range.end && range.end <= self.len,
            "{range:?} is outside a span of {}",
            self.len
        );
        Self {
            ptr: Ptr(self.ptr.0 + (range.start * size_of::<T>()) as u64, PhantomData),
            len: range.len(),
        }
    }

    /// The same memory, as values of another type.
    pub(crate) fn cast<U>(self) -> Span<U> {
        Span { ptr: Ptr(self.ptr.0, PhantomData), len: self.len * size_of::<T>() / size_of::<U>() }
    }
}

// Derived impls would require `T: Copy`.
impl<T> Copy for Ptr<T> {}
impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}
impl<T> Copy for Span<T> {}
impl<T> Clone for Span<T> {
    fn clone(&self) -> Self {
        *self
    }
}

/// One allocation on the card.
pub(crate) struct Buffer {
    gpu: Arc<Gpu>,
    bytes: Span<u8>,
}

impl Buffer {
    pub(crate) fn new(gpu: &Arc<Gpu>, len: usize) -> Result<Self> {
        if gpu.held_bytes.load(Ordering::Relaxed) + len as u64 > gpu.limit {
            return Err(Error::new(
                ErrorClass::OUT_OF_MEMORY,
                "the option memory_limit is reached",
            ));
        }
        let mut address = 0;
        // SAFETY: the call writes one address, to a local. (The driver refuses a length of 0.)
        unsafe { call!(cuMemAlloc_v2(&mut address, len.max(1))) }?;
        gpu.held_bytes.fetch_add(len as u64, Ordering::Relaxed);
        Ok(Self { gpu: gpu.clone(), bytes: Span { ptr: Ptr(address, PhantomData), len } })
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len
    }

    pub(crate) fn span<T>(&self) -> Span<T> {
        self.bytes.cast()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the address came from `cuMemAlloc`, and the driver waits for kernels that use it.
        let _ = self.gpu.bind().and_then(|()| unsafe { call!(cuMemFree_v2(self.bytes.ptr.0)) });
        self.gpu.held_bytes.fetch_sub(self.bytes.len as u64, Ordering::Relaxed);
    }
}

/// Pinned (page-locked) host memory, which the card can read by DMA.
pub(crate) struct PinnedBuffer {
    gpu: Arc<Gpu>,
    bytes: *mut [u8],
}

// SAFETY: a `PinnedBuffer` is the only owner of its memory, as a `Box` is.
unsafe impl Send for PinnedBuffer {}

impl PinnedBuffer {
    pub(crate) fn new(gpu: &Arc<Gpu>, len: usize) -> Result<Self> {
        let mut start = std::ptr::null_mut();
        // SAFETY: the call writes the address of `len` fresh bytes, which are then initialised.
        unsafe {
            call!(cuMemHostAlloc(&mut start, len, 0))?;
            start.cast::<u8>().write_bytes(0, len);
        }
        Ok(Self { gpu: gpu.clone(), bytes: std::ptr::slice_from_raw_parts_mut(start.cast(), len) })
    }

    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the memory is initialised, and lives as long as `self`.
        unsafe { &mut *self.bytes }
    }
}

impl Drop for PinnedBuffer {
    fn drop(&mut self) {
        // SAFETY: the address came from `cuMemHostAlloc` and is freed only here. Uploads and downloads finish
        // before they return, so no copy is using the memory.
        let _ = self.gpu.bind().and_then(|()| unsafe { call!(cuMemFreeHost(self.bytes.cast())) });
    }
}

/// The unit in which the host's memory is locked.
pub(crate) const PAGE: usize = 4096;

/// Page-locks an existing host buffer in place, until this value is dropped.
pub(crate) struct HostRegistration<'a> {
    gpu: Arc<Gpu>,
    start: usize,
    buffer: PhantomData<&'a [u8]>,
}

impl<'a> HostRegistration<'a> {
    pub(crate) fn new(gpu: &Arc<Gpu>, buffer: &'a [u8]) -> Result<Self> {
        let address = buffer.as_ptr().expose_provenance();
        let start = address / PAGE * PAGE;
        let bytes = (address + buffer.len()).next_multiple_of(PAGE) - start;
        let pages = std::ptr::with_exposed_provenance_mut(start);
        // SAFETY: these pages are mapped while the buffer is borrowed, and the card only reads them.
        unsafe { call!(cuMemHostRegister_v2(pages, bytes, raw::CU_MEMHOSTREGISTER_READ_ONLY)) }?;
        Ok(Self { gpu: gpu.clone(), start, buffer: PhantomData })
    }
}

impl Drop for HostRegistration<'_> {
    fn drop(&mut self) {
        let start = std::ptr::with_exposed_provenance_mut(self.start);
        // SAFETY: `new` registered a range that starts here, and it is unregistered only once.
        let _ = self.gpu.bind().and_then(|()| unsafe { call!(cuMemHostUnregister(start)) });
    }
}
