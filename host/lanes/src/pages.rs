//! Huge pages, which spare a large buffer most of its page faults and TLB misses.

const HUGE_PAGE: usize = 2 << 20;
/// Smaller buffers get no huge pages. They may lie in the allocator's heap, where the advice would stay in
/// effect after the buffer is freed.
const LEAST_BYTES: usize = 32 << 20;

/// Asks for huge pages behind private memory that has not been written yet, if it is large.
pub fn prefer_huge_pages<T>(buffer: &mut [T]) {
    if size_of_val(buffer) >= LEAST_BYTES {
        let start = buffer.as_mut_ptr().cast::<u8>();
        let skip = start.addr().wrapping_neg() % HUGE_PAGE;
        let len = (size_of_val(buffer) - skip) / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the range is within the buffer, and this advice changes no contents.
        unsafe { libc::madvise(start.add(skip).cast(), len, libc::MADV_HUGEPAGE) };
    }
}
