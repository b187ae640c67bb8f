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
    /// The part of `bytes` that may be page-locked. It has only whole pages, because a page can be locked
    /// only once, and the next query may begin on this query's last page.
    lockable: Range<usize>,
    /// The page lock, if one has been tried. A failure is kept too, so that later proofs do not spend time on
    /// another attempt.
    registration: Mutex<Option<Result<HostRegistration<'a>>>>,
}

impl<'a> HostQuery<'a> {
    /// The queries H, L, A and B. At most `lockable_bytes` of them may be page-locked. That allowance goes to
    /// H, B, A and L in turn, as the ABI specifies.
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

    /// Page-locks the lockable part of the query, or unlocks it.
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

    /// Copies the bytes in `range` to the start of `target`, and waits for the copy.
    ///
    /// The driver refuses a copy whose source is only partly page-locked. So the bytes before and after the
    /// lockable part are copied separately. That is done even if this value holds no lock, because another
    /// load of the same key may have locked the pages.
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
