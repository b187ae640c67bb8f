//! Faulting in the pages of large buffers quickly.
//!
//! The kernel allocates small pages at about 4 GB/s, however many threads ask. Huge pages are ten
//! times as fast, but most kernels use them for shared memory only when `MADV_COLLAPSE` asks for
//! them.

use std::fs::File;
use std::io;

use memmap2::{MmapOptions, MmapRaw};
use rayon::prelude::*;
use rustix::mm::{Advice, MapFlags, ProtFlags};

const HUGE_PAGE: usize = 2 << 20;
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

/// Backs `bytes` with huge pages, as far as the kernel has any. `bytes` must start where
/// [`map_aligned`] put the file.
pub(crate) fn make_huge(bytes: &mut [u8]) {
    bytes.par_chunks_exact_mut(8 * HUGE_PAGE).for_each(|run| {
        // `MADV_COLLAPSE` skips a huge page's range if no page in it is present, so fault in one
        // page of each.
        run.chunks_mut(HUGE_PAGE).for_each(|page| populate(&mut page[..1]));
        // SAFETY: this advice changes no contents. Before Linux 6.1 it fails, and the pages stay small.
        unsafe { libc::madvise(run.as_mut_ptr().cast(), run.len(), libc::MADV_COLLAPSE) };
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
