//! Long vectors in huge pages, which spare a proof most of its page faults and TLB misses.

const HUGE_PAGE: usize = 2 << 20;
/// Shorter vectors get no huge pages. They may lie in the allocator's heap, where the `madvise`
/// setting would stay in effect after the vector is freed.
const LEAST_BYTES: usize = 32 << 20;

/// A vector of `count` zero scalars, backed by huge pages if it is long and the kernel has them.
pub(crate) fn zeros(count: usize) -> Vec<[u64; 4]> {
    let mut scalars = vec![[0; 4]; count];
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut scalars);
    if bytes.len() >= LEAST_BYTES {
        let start = bytes.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        let len = (bytes.len() - start) / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the range is within the vector, and this advice changes no contents.
        unsafe { libc::madvise(bytes[start..].as_mut_ptr().cast(), len, libc::MADV_HUGEPAGE) };
    }
    scalars
}
