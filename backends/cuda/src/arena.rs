//! Where buffers on the card come from.

use std::sync::Arc;

use proofbay_plugin_api::{Error, ErrorClass, Result};

use crate::driver::{Buffer, Gpu, Span};

pub(crate) const ALIGN: usize = 256;

/// Hands out buffers, which last as long as it does.
pub(crate) enum Arena {
    /// Cuts them from what is left of one allocation.
    Bump(Span<u8>),
    /// Allocates each. This is slower, but lets compute-sanitizer see every buffer's ends.
    Allocate { gpu: Arc<Gpu>, buffers: Vec<Buffer>, remaining: usize },
    /// Only adds up their sizes, so that the code that takes memory also says how much it takes.
    Measure(usize),
}

impl Arena {
    pub(crate) fn allocating(gpu: &Arc<Gpu>) -> Self {
        Self::Allocate { gpu: gpu.clone(), buffers: Vec::new(), remaining: usize::MAX }
    }

    /// The bytes that `take` asks for.
    pub(crate) fn measure<T>(allocate: impl FnOnce(&mut Self) -> Result<T>) -> usize {
        let mut arena = Self::Measure(0);
        allocate(&mut arena).map_or(0, |_| arena.measured())
    }

    pub(crate) fn measured(&self) -> usize {
        if let Self::Measure(bytes) = self { *bytes } else { 0 }
    }

    /// An arena for one phase. What that takes is free again when it is dropped, and this one must
    /// take nothing in between.
    pub(crate) fn scope(&self) -> Self {
        match self {
            Self::Bump(rest) => Self::Bump(*rest),
            Self::Allocate { gpu, remaining, .. } => {
                Self::Allocate { gpu: gpu.clone(), buffers: Vec::new(), remaining: *remaining }
            }
            Self::Measure(_) => Self::Measure(0),
        }
    }

    /// Runs `work` with this arena and one of `bytes` from its far end, which then comes back. So
    /// what `work` takes from this one can outlive what it takes from the other.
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

    fn set_remaining(&mut self, bytes: usize, skipped: usize) {
        match self {
            Self::Bump(rest) => *rest = Span { ptr: rest.ptr.offset(skipped as isize), len: bytes },
            Self::Allocate { remaining, .. } => *remaining = bytes,
            Self::Measure(_) => {}
        }
    }

    /// The most bytes that can still be taken.
    pub(crate) fn remaining(&self) -> usize {
        match self {
            Self::Bump(rest) => rest.len,
            Self::Allocate { remaining, .. } => *remaining,
            Self::Measure(_) => usize::MAX,
        }
    }

    /// Room for `len` values, with any contents.
    pub(crate) fn alloc<T>(&mut self, len: usize) -> Result<Span<T>> {
        let bytes = len * size_of::<T>();
        let padded = (len * size_of::<T>()).next_multiple_of(ALIGN);
        let left = self.remaining().checked_sub(padded).ok_or_else(too_small)?;
        let span = match self {
            Self::Bump(rest) => rest.slice(0..bytes).cast(),
            Self::Allocate { gpu, buffers, .. } => {
                buffers.push_mut(Buffer::new(gpu, bytes)?).span()
            }
            Self::Measure(total) => {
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
