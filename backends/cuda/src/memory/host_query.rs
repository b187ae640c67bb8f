//! A query's points on the host, and which of them are page-locked.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytemuck::cast_slice;
use proofbay_plugin_api::{Error, Points, Result};

use super::staging::Staging;
use crate::driver::{Gpu, HostRegistration, PAGE, Span, Stream};
use crate::lock::lock;

/// Indices into the arrays that have an entry for each query.
pub(crate) const H: usize = 0;
pub(crate) const L: usize = 1;
pub(crate) const A: usize = 2;
pub(crate) const B: usize = 3;

pub(crate) struct HostQuery<'a> {
    pub(crate) bytes: &'a [u8],
    /// The part that may be locked. It is whole pages, since a page can be locked only once and the
    /// next query may begin on the same.
    lockable: Range<usize>,
    /// A failure is kept, so that each proof does not pay for it again.
    registration: Mutex<Option<Result<HostRegistration<'a>>>>,
}

impl<'a> HostQuery<'a> {
    /// H, L, A and B, of which `lockable_bytes` may be locked, in the order that the ABI gives.
    pub(crate) fn all(points: &Points<'a>, mut lockable_bytes: usize) -> [Self; 4] {
        let [h, l, a] = [points.h, points.l, points.a].map(|query| cast_slice(query.as_slice()));
        let mut queries = [h, l, a, cast_slice(points.b.as_slice())].map(|bytes| Self {
            bytes,
            lockable: 0..0,
            registration: Mutex::default(),
        });
        for query in [H, B, A, L] {
            let Self { bytes, lockable, .. } = &mut queries[query];
            let allowed = bytes.len().min(lockable_bytes);
            lockable_bytes -= allowed;
            let start = bytes.as_ptr().addr().wrapping_neg() % PAGE;
            *lockable = start.min(allowed)
                ..start.min(allowed) + allowed.saturating_sub(start) / PAGE * PAGE;
        }
        queries
    }

    /// Locks what may be locked, or unlocks it.
    pub(crate) fn set_locked(&self, gpu: &Arc<Gpu>, is_locked: bool) {
        let mut registration = lock(&self.registration);
        if is_locked && !self.lockable.is_empty() {
            registration.get_or_insert_with(|| {
                HostRegistration::new(gpu, &self.bytes[self.lockable.clone()])
            });
        } else {
            *registration = None;
        }
    }

    pub(crate) fn lock_error(&self) -> Option<Error> {
        lock(&self.registration).as_ref()?.as_ref().err().cloned()
    }

    /// Copies the bytes in `range` to the start of `target`, and waits for that. The driver refuses
    /// a copy that is only partly from locked pages, so the rest goes apart. That holds too where
    /// another loading of this key has locked them.
    pub(crate) fn upload(
        &self,
        stream: &Stream,
        staging: &Staging,
        target: Span<u8>,
        range: Range<usize>,
    ) -> Result<()> {
        let is_locked = matches!(*lock(&self.registration), Some(Ok(_)));
        let [start, end] =
            [self.lockable.start, self.lockable.end].map(|edge| edge.clamp(range.start, range.end));
        let target = |first: usize| target.slice(first - range.start..range.len());
        staging.upload(stream, target(range.start), &self.bytes[range.start..start])?;
        match is_locked {
            true => stream.upload(target(start), &self.bytes[start..end], || ())?,
            false => staging.upload(stream, target(start), &self.bytes[start..end])?,
        }
        staging.upload(stream, target(end), &self.bytes[end..range.end])
    }
}
