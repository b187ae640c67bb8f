//! Getting the pages of shared memory quickly.
//!
//! The kernel gives them out at about 4 GB/s, however many threads ask. Huge pages come ten times as
//! fast, but most kernels give shared memory none unless they are asked to collapse a range.

use std::fs::File;
use std::io;

use memmap2::{MmapOptions, MmapRaw};
use rayon::prelude::*;
use rustix::mm::{MapFlags, ProtFlags};

const HUGE_PAGE: usize = 2 << 20;

/// Maps `file` for writing, where a huge page could begin. Returns the address space that it has
/// taken, and the offset of the file's first byte in that.
pub(crate) fn map_aligned(file: &File, len: usize) -> io::Result<(MmapRaw, usize)> {
    let space =
        MmapRaw::from(MmapOptions::new().len(len + HUGE_PAGE).no_reserve_swap().map_anon()?);
    let skip = space.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    // SAFETY: this replaces a part of `space`, to which nothing refers yet, and which unmaps it later.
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

/// Backs `bytes`, which are from [`map_aligned`], with huge pages as far as the kernel has any.
pub(crate) fn make_huge(bytes: &mut [u8]) {
    bytes.par_chunks_exact_mut(8 * HUGE_PAGE).for_each(|run| {
        // The kernel leaves a range alone that has no page at all.
        run.chunks_mut(HUGE_PAGE).for_each(|page| populate(&mut page[..1]));
        // SAFETY: this advice changes no contents. Before Linux 6.1 it fails, and the pages stay small.
        unsafe { libc::madvise(run.as_mut_ptr().cast(), run.len(), libc::MADV_COLLAPSE) };
    });
}

/// Pre-faults the pages of `part` in one system call, which is faster than a page fault for each.
pub fn populate<T>(part: &mut [T]) {
    let page = rustix::param::page_size();
    let start = part.as_mut_ptr().cast::<u8>();
    let skip = start.addr() % page;
    // SAFETY: this advice changes no contents, and the pages are mapped because `part` touches
    // them. Where the kernel lacks it, the pages fault in as they are written.
    let _ = unsafe {
        rustix::mm::madvise(
            start.wrapping_sub(skip).cast(),
            skip + size_of_val(part),
            rustix::mm::Advice::LinuxPopulateWrite,
        )
    };
}
