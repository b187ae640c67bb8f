//! Faulting in the pages of large buffers quickly.
//!
//! The kernel allocates small pages at about 4 GB/s, however many threads ask. Huge pages are ten
//! times as fast, but most kernels use them for shared memory only when `MADV_COLLAPSE` asks for
//! them.

use std::fs::File;
use std::io;
use std::ops::Range;

use memmap2::{MmapOptions, MmapRaw};
use rayon::prelude::*;
use rustix::mm::{Advice, MapFlags, ProtFlags};

const HUGE_PAGE: usize = 2 << 20;
/// How many huge pages one system call asks for.
const RUN: usize = 8;
/// A buffer of at least this many bytes gets huge pages, because faulting in small pages would take longer
/// than filling it. A smaller buffer gets none: it may be urgent, and should not wait while the kernel
/// compacts memory.
pub(crate) const HUGE_BUFFER: usize = 1 << 26;

/// Maps `file` for writing, at an address that is aligned to a huge page. Returns the reserved
/// address range, which is larger than the file, and the offset of the file's first byte in that
/// range.
pub(crate) fn map_aligned(file: &File, len: usize) -> io::Result<(MmapRaw, usize)> {
    let space =
        MmapRaw::from(MmapOptions::new().len(len + HUGE_PAGE).no_reserve_swap().map_anon()?);
    let skip = space.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    // SAFETY: `MAP_FIXED` replaces only pages inside `space`, since `skip` is less than the extra
    // huge page that was reserved. Nothing refers to those pages yet, and `space` unmaps them when
    // it is dropped.
    unsafe {
        rustix::mm::mmap(
            space.as_mut_ptr().add(skip).cast(),
            len,
            ProtFlags::READ | ProtFlags::WRITE,
            MapFlags::SHARED | MapFlags::FIXED,
            file,
            0,
        )
    }?;
    Ok((space, skip))
}

/// Asks the kernel for the huge pages of `map` that start within `offsets`, and end by the offset `file_end`.
/// `map` must come from [`map_aligned`].
pub(crate) fn make_huge(map: &MmapRaw, offsets: Range<usize>, file_end: usize) {
    let address = |offset: usize| map.as_ptr().addr() + offset;
    let first = address(offsets.start).div_ceil(HUGE_PAGE);
    let end = address(offsets.end).div_ceil(HUGE_PAGE).min(address(file_end) / HUGE_PAGE);
    (first..end).into_par_iter().step_by(RUN).for_each(|first| {
        let pages = first..end.min(first + RUN);
        let start = |page: usize| map.as_mut_ptr().with_addr(page * HUGE_PAGE).cast();
        // SAFETY: neither advice changes any contents, and the pages are mapped. Before Linux 6.1 the second
        // fails, and the pages stay small.
        unsafe {
            // `MADV_COLLAPSE` skips a huge page's range if no page in it is present, so fault in one page of
            // each.
            for page in pages.clone() {
                libc::madvise(start(page), 1, libc::MADV_POPULATE_WRITE);
            }
            libc::madvise(start(first), pages.len() * HUGE_PAGE, libc::MADV_COLLAPSE);
        }
    });
}

/// Pre-faults the pages of `part` in one system call, which is faster than a page fault for each.
pub fn populate<T>(part: &mut [T]) {
    let start = part.as_mut_ptr().cast::<u8>();
    let skip = start.addr() % rustix::param::page_size();
    let len = skip + size_of_val(part);
    // SAFETY: this advice changes no contents, and every page of the range is mapped, because it overlaps
    // `part`. If the kernel lacks the advice, the pages fault in as they are written.
    let _ = unsafe {
        rustix::mm::madvise(start.wrapping_sub(skip).cast(), len, Advice::LinuxPopulateWrite)
    };
}
