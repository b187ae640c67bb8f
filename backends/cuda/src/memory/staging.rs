//! Uploads from pageable memory, by way of pinned buffers.

use std::sync::{Arc, Mutex};

use proofbay_plugin_api::Result;
use rayon::ThreadPool;
use rayon::prelude::*;

use crate::driver::{Gpu, HostRegistration, PinnedBuffer, Span, Stream};
use crate::lock::lock;
use crate::options::Pinning;

/// The size of each of the two buffers.
pub(crate) const STAGING_BYTES: usize = 32 << 20;
/// For an upload of fewer bytes than this, the driver's own staging is as fast as pinned memory.
const SMALL_UPLOAD: usize = 1 << 16;
/// The bytes that one thread copies into a staging buffer at a time.
const PIECE: usize = 1 << 19;

pub(crate) enum Staging {
    Buffers(Mutex<[PinnedBuffer; 2]>, Arc<ThreadPool>),
    /// Each source is page-locked for its upload.
    Registering(Arc<Gpu>),
    /// Each source stays pageable, and the driver stages it.
    Pageable,
}

impl Staging {
    pub(crate) fn new(gpu: &Arc<Gpu>, pinning: Pinning, pool: &Arc<ThreadPool>) -> Result<Self> {
        let buffer = || PinnedBuffer::new(gpu, STAGING_BYTES);
        Ok(match pinning {
            Pinning::Pool => Self::Buffers(Mutex::new([buffer()?, buffer()?]), pool.clone()),
            Pinning::PerProof => Self::Registering(gpu.clone()),
            Pinning::Off => Self::Pageable,
        })
    }

    /// Copies `source` to the start of `target`, and waits for the copy.
    pub(crate) fn upload(&self, stream: &Stream, target: Span<u8>, source: &[u8]) -> Result<()> {
        match self {
            Self::Buffers(buffers, pool) if source.len() >= SMALL_UPLOAD => {
                upload_through(&mut lock(buffers), pool, stream, target, source)
            }
            Self::Registering(gpu) if source.len() >= SMALL_UPLOAD => {
                // If registering fails, the memory is pageable or already pinned, and the copy still works.
                let _registration = HostRegistration::new(gpu, source);
                stream.upload(target, source, || ())
            }
            _ => stream.upload(target, source, || ()),
        }
    }
}

/// Double buffering: one buffer is uploaded while the other is filled. `pool` does the filling.
fn upload_through(
    [front, back]: &mut [PinnedBuffer; 2],
    pool: &ThreadPool,
    stream: &Stream,
    target: Span<u8>,
    source: &[u8],
) -> Result<()> {
    let fill = |buffer: &mut PinnedBuffer, part: Option<&[u8]>| {
        let (to, from) = (buffer.bytes(), part.unwrap_or_default());
        let copy = |(to, from): (&mut [u8], &[u8])| to[..from.len()].copy_from_slice(from);
        if from.len() <= PIECE {
            return copy((to, from));
        }
        pool.install(|| to.par_chunks_mut(PIECE).zip(from.par_chunks(PIECE)).for_each(copy))
    };
    let mut ahead = source.chunks(STAGING_BYTES);
    fill(front, ahead.next());
    for start in (0..source.len()).step_by(STAGING_BYTES) {
        let end = source.len().min(start + STAGING_BYTES);
        stream.upload(target.slice(start..end), &front.bytes()[..end - start], || {
            fill(back, ahead.next())
        })?;
        std::mem::swap(front, back);
    }
    Ok(())
}
