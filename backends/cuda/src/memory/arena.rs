//! Arena allocation of device memory.

use std::sync::Arc;

use proofbay_plugin_api::{Error, ErrorClass, Result};

use crate::driver::{Buffer, Gpu, Span};

pub(crate) const ALIGN: usize = 256;

/// Allocates device buffers, which live as long as the arena.
pub(crate) enum Arena {
    /// A bump allocator over the unused part of one allocation.
    Bump(Span<u8>),
    /// One `cuMemAlloc` for each buffer. It is slower, but compute-sanitizer sees each one's bounds.
    Allocate { gpu: Arc<Gpu>, buffers: Vec<Buffer>, remaining: usize },
    /// Allocates nothing and sums the sizes, so the same code both allocates and predicts its memory.
    Estimate(usize),
}

impl Arena {
    pub(crate) fn allocating(gpu: &Arc<Gpu>) -> Self {
        Self::Allocate { gpu: gpu.clone(), buffers: Vec::new(), remaining: usize::MAX }
    }

    /// The bytes that `allocate` requests from its arena, including padding. Nothing is really allocated.
    pub(crate) fn estimate<T>(allocate: impl FnOnce(&mut Self) -> Result<T>) -> usize {
        let mut arena = Self::Estimate(0);
        allocate(&mut arena).map_or(0, |_| arena.estimated())
    }

    pub(crate) fn estimated(&self) -> usize {
        if let Self::Estimate(bytes) = self { *bytes } else { 0 }
    }

    /// A child arena whose memory is free again when it is dropped. The parent must not allocate
    /// while the child is in use, because both would return the same addresses.
    pub(crate) fn scope(&self) -> Self {
        match self {
            Self::Bump(rest) => Self::Bump(*rest),
            Self::Allocate { gpu, remaining, .. } => {
                Self::Allocate { gpu: gpu.clone(), buffers: Vec::new(), remaining: *remaining }
            }
            Self::Estimate(_) => Self::Estimate(0),
        }
    }

    /// Splits a scratch arena of `bytes` off the end of this arena, and runs `work` with both. The scratch
    /// memory returns to this arena afterwards, while the buffers that `work` allocated from this arena stay
    /// valid.
    pub(crate) fn with_scratch<T>(
        &mut self,
        bytes: usize,
        work: impl FnOnce(&mut Self, &mut Self) -> Result<T>,
    ) -> Result<T> {
        let near = self.remaining().checked_sub(bytes).ok_or_else(too_small)?;
        let mut far = self.scope();
        far.set_remaining(bytes, near);
        self.set_remaining(near, 0);
        let output = work(self, &mut far);
        self.set_remaining(self.remaining() + bytes, 0);
        output
    }

    /// Divides the remaining memory into `parts` equal arenas, which can be used concurrently.
    pub(crate) fn split(&self, parts: usize) -> impl Iterator<Item = Self> {
        let bytes = self.remaining() / parts / ALIGN * ALIGN;
        (0..parts).map(move |index| {
            let mut part = self.scope();
            part.set_remaining(bytes, index * bytes);
            part
        })
    }

    /// Frees the last `bytes` of the latest allocation. `bytes` must be a multiple of [`ALIGN`]. This has no
    /// effect unless the arena is a bump allocator.
    pub(crate) fn shorten_last(&mut self, bytes: usize) {
        if let Self::Bump(rest) = self {
            *rest = Span { ptr: rest.ptr.offset(-(bytes as isize)), len: rest.len + bytes };
        }
    }

    fn set_remaining(&mut self, bytes: usize, skipped: usize) {
        match self {
            Self::Bump(rest) => *rest = Span { ptr: rest.ptr.offset(skipped as isize), len: bytes },
            Self::Allocate { remaining, .. } => *remaining = bytes,
            Self::Estimate(_) => {}
        }
    }

    /// The bytes that can still be allocated.
    pub(crate) fn remaining(&self) -> usize {
        match self {
            Self::Bump(rest) => rest.len,
            Self::Allocate { remaining, .. } => *remaining,
            Self::Estimate(_) => usize::MAX,
        }
    }

    /// Allocates `len` uninitialised values.
    pub(crate) fn alloc<T>(&mut self, len: usize) -> Result<Span<T>> {
        let bytes = len * size_of::<T>();
        let padded = (len * size_of::<T>()).next_multiple_of(ALIGN);
        let left = self.remaining().checked_sub(padded).ok_or_else(too_small)?;
        let span = match self {
            Self::Bump(rest) => rest.slice(0..bytes).cast(),
            Self::Allocate { gpu, buffers, .. } => {
                buffers.push_mut(Buffer::new(gpu, bytes)?).span()
            }
            Self::Estimate(total) => {
                *total += padded;
                Span { len, ..Span::EMPTY }
            }
        };
        self.set_remaining(left, padded);
        Ok(span)
    }
}

fn too_small() -> Error {
    Error::new(ErrorClass::INTERNAL, "the working memory was sized too small")
}

#[cfg(test)]
mod tests;
