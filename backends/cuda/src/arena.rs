//! Where buffers on the card come from.

use std::sync::Arc;

use proofbay_plugin_api::{Error, ErrorClass, Result};

use crate::driver::{Buffer, Gpu, Span};

const ALIGN: usize = 256;

/// Hands out buffers, which last as long as it does.
pub(crate) enum Arena {
    /// Cuts them from what is left of one allocation.
    Cut(Span<u8>),
    /// Allocates each. This is slower, but lets compute-sanitizer see every buffer's ends.
    Allocate(Arc<Gpu>, Vec<Buffer>),
    /// Only adds up their sizes, so that the code that takes memory also says how much it takes.
    Measure(usize),
}

impl Arena {
    pub(crate) fn allocating(gpu: &Arc<Gpu>) -> Self {
        Self::Allocate(gpu.clone(), Vec::new())
    }

    /// The bytes that `take` asks for.
    pub(crate) fn measure<T>(take: impl FnOnce(&mut Self) -> Result<T>) -> usize {
        let mut arena = Self::Measure(0);
        match (take(&mut arena), arena) {
            (Ok(_), Self::Measure(bytes)) => bytes,
            _ => unreachable!("measuring cannot fail"),
        }
    }

    /// An arena for one phase. What that takes is free again when it is dropped, and this one must
    /// take nothing in between.
    pub(crate) fn scope(&self) -> Self {
        match self {
            Self::Cut(rest) => Self::Cut(*rest),
            Self::Allocate(gpu, _) => Self::allocating(gpu),
            Self::Measure(_) => Self::Measure(0),
        }
    }

    /// The most bytes that can still be taken.
    pub(crate) fn room(&self) -> usize {
        if let Self::Cut(rest) = self { rest.len } else { usize::MAX }
    }

    /// Room for `len` values, with any contents.
    pub(crate) fn take<T>(&mut self, len: usize) -> Result<Span<T>> {
        let (bytes, padded) =
            (len * size_of::<T>(), (len * size_of::<T>()).next_multiple_of(ALIGN));
        match self {
            Self::Cut(rest) if padded > rest.len => {
                Err(Error::new(ErrorClass::INTERNAL, "the working memory was sized too small"))
            }
            Self::Cut(rest) => {
                Ok(std::mem::replace(rest, rest.slice(padded..rest.len)).slice(0..bytes).cast())
            }
            Self::Allocate(gpu, buffers) => Ok(buffers.push_mut(Buffer::new(gpu, bytes)?).span()),
            Self::Measure(total) => {
                *total += padded;
                Ok(Span { len, ..Span::EMPTY })
            }
        }
    }
}
