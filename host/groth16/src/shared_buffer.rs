//! A few arrays in one piece of memory that another process can map.
//!
//! A buffer starts with the byte length of each section, as a native `u64`. The sections follow in
//! order, each on a boundary of [`ALIGN`] bytes.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use bytemuck::Pod;
use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, SealFlags};

use crate::pages::{HUGE_BUFFER, make_huge, map_aligned};

const ALIGN: usize = 128;
const MAX_SECTIONS: usize = ALIGN / size_of::<u64>();

/// The byte length of each section.
pub type Lengths = [u64; MAX_SECTIONS];

/// The shared memory behind a circuit, a key or a witness.
pub struct SharedBuffer {
    file: File,
    /// The offset at which the buffer begins in `file`.
    offset: u64,
    map: MmapRaw,
    /// The offset at which the buffer begins in `map`.
    skip: usize,
    writable: bool,
    sections: [Range<usize>; MAX_SECTIONS],
}

impl SharedBuffer {
    /// A zeroed buffer with sections of these byte lengths. `name` shows in `/proc`.
    pub fn new(name: &str, lengths: &[usize]) -> io::Result<Self> {
        let mut header = [0; MAX_SECTIONS];
        header.iter_mut().zip(lengths).for_each(|(slot, &length)| *slot = length as u64);
        let sections = lay_out(header)?;
        let file = File::from(rustix::fs::memfd_create(
            name,
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?);
        file.set_len(sections[MAX_SECTIONS - 1].end as u64)?;
        // Access to a mapping raises SIGBUS if its file has shrunk, so the size is sealed.
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
        let (map, skip) = map_aligned(&file, sections[MAX_SECTIONS - 1].end)?;
        // After this seal, only the existing mapping can write, so a process that gets the
        // descriptor cannot. A failure is ignored: every kernel since Linux 5.1 has the seal, but
        // some sandboxes lack it.
        let _ = rustix::fs::fcntl_add_seals(&file, SealFlags::FUTURE_WRITE);
        // Only a hint: most kernels keep shared memory in small pages.
        let _ = map.advise(Advice::HugePage);
        let mut buffer = Self { file, offset: 0, map, skip, writable: true, sections };
        buffer.bytes_mut()[..ALIGN].copy_from_slice(bytemuck::bytes_of(&header));
        Ok(buffer)
    }

    /// Maps a buffer that another process has made, read-only. `offset` is that buffer's
    /// [`offset`](Self::offset).
    ///
    /// # Safety
    ///
    /// `fd` must come from [`SharedBuffer::fd`], and its owner must not write to it while this
    /// buffer is in use, unless the buffer becomes a [`PartialWitness`](crate::PartialWitness). If the file
    /// is truncated meanwhile, reading the buffer raises SIGBUS.
    pub unsafe fn from_fd(fd: OwnedFd, offset: u64) -> io::Result<Self> {
        let file = File::from(fd);
        let sections = lay_out(read_lengths(&file, offset)?)?;
        let size = sections[MAX_SECTIONS - 1].end;
        if file.metadata()?.len() < offset + size as u64 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let map = MmapOptions::new().offset(offset).len(size).map_raw_read_only(&file)?;
        Ok(Self { file, offset, map, skip: 0, writable: false, sections })
    }

    /// A zeroed buffer with the same section lengths as the buffer that is stored in a range of `file`.
    /// Lengths that do not fill exactly that range are `InvalidData`, and nothing is allocated for them.
    pub fn shaped_like(name: &str, file: &File, stored: Range<u64>) -> io::Result<Self> {
        let lengths = read_lengths(file, stored.start)?;
        if stored.start + lay_out(lengths)?[MAX_SECTIONS - 1].end as u64 != stored.end {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Self::new(name, &lengths.map(|length| length as usize))
    }

    /// A new buffer from a copy of another's [`bytes`](Self::bytes).
    pub(crate) fn from_bytes(name: &str, bytes: &[u8]) -> io::Result<Self> {
        let mut buffer = Self::new(name, &Self::sections_of(bytes)?.map(|section| section.len()))?;
        buffer.bytes_mut().copy_from_slice(bytes);
        Ok(buffer)
    }

    /// The descriptor to send to another process.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// The offset at which the buffer begins in the file behind [`Self::fd`]. It is 0 except for a
    /// mapped prepared key, whose file starts with a header.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The metadata of the file behind [`Self::fd`].
    pub fn metadata(&self) -> io::Result<Metadata> {
        self.file.metadata()
    }

    /// The buffer's size in bytes, including its header.
    pub fn size(&self) -> u64 {
        self.sections[MAX_SECTIONS - 1].end as u64
    }

    /// The whole buffer, including its header.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the mapping lives as long as `self`. Only `bytes_mut` of the buffer that created
        // the memory writes to it. In this process `&self` excludes that, and for another process's
        // buffer the contract of `from_fd` does. A `PartialWitness` lends its buffer only once it is whole.
        unsafe {
            std::slice::from_raw_parts(self.map.as_ptr().add(self.skip), self.size() as usize)
        }
    }

    /// The whole buffer, including its header. Panics unless this process made the buffer.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        assert!(self.writable, "only the process that made a buffer writes to it");
        // SAFETY: the mapping is writable, and `&mut self` makes this the only view of it here.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.map.as_mut_ptr().add(self.skip),
                self.size() as usize,
            )
        }
    }

    /// One section. Panics unless it holds a whole number of `T`.
    pub fn section<T: Pod>(&self, index: usize) -> &[T] {
        bytemuck::cast_slice(&self.bytes()[self.sections[index].clone()])
    }

    /// A pointer to one section, for a buffer that is read while it is written.
    pub(crate) fn raw_section(&self, index: usize) -> *mut [u8] {
        let start = self.map.as_mut_ptr().wrapping_add(self.skip + self.start_of(index));
        std::ptr::slice_from_raw_parts_mut(start, self.sections[index].len())
    }

    /// The offset of a section's first byte.
    pub(crate) fn start_of(&self, index: usize) -> usize {
        self.sections[index].start
    }

    /// If the buffer is large, gets the huge pages that start within these `offsets`.
    pub(crate) fn make_huge(&self, offsets: Range<usize>) {
        let (size, skip) = (self.size() as usize, self.skip);
        if size >= HUGE_BUFFER {
            make_huge(&self.map, skip + offsets.start..skip + offsets.end, skip + size);
        }
    }

    /// The first `N` sections.
    pub fn sections_mut<const N: usize>(&mut self) -> [&mut [u8]; N] {
        let ranges = std::array::from_fn(|index| self.sections[index].clone());
        self.bytes_mut().get_disjoint_mut(ranges).expect("sections do not overlap")
    }

    /// Whether this buffer can be reused: it is writable, and its sections have exactly these
    /// lengths.
    pub(crate) fn can_hold(&self, lengths: &[usize]) -> bool {
        self.writable
            && self.sections.iter().zip(lengths).all(|(section, &length)| section.len() == length)
    }

    fn sections_of(bytes: &[u8]) -> io::Result<[Range<usize>; MAX_SECTIONS]> {
        let header = bytes.get(..ALIGN).ok_or(io::ErrorKind::UnexpectedEof)?;
        let sections = lay_out(bytemuck::pod_read_unaligned(header))?;
        match sections[MAX_SECTIONS - 1].end == bytes.len() {
            true => Ok(sections),
            false => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

/// The header of the buffer at `offset` in `file`.
pub fn read_lengths(file: &File, offset: u64) -> io::Result<Lengths> {
    let mut lengths = Lengths::default();
    file.read_exact_at(bytemuck::bytes_of_mut(&mut lengths), offset).map(|()| lengths)
}

/// The byte range of each section. The buffer ends where the last section does.
pub fn lay_out(lengths: Lengths) -> io::Result<[Range<usize>; MAX_SECTIONS]> {
    if lengths.iter().any(|&length| length > 1 << 48) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut end = ALIGN;
    Ok(lengths.map(|length| {
        let start = end.next_multiple_of(ALIGN);
        end = start + length as usize;
        start..end
    }))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn huge_pages_keep_a_buffer_as_it_is() {
        let mut buffer = SharedBuffer::new("test", &[HUGE_BUFFER + 999]).unwrap();
        let [section] = buffer.sections_mut();
        section.iter_mut().step_by(3 << 20).for_each(|byte| *byte = 7);
        let before = buffer.bytes().to_vec();
        buffer.make_huge(5..usize::MAX / 2);
        // SAFETY: `buffer` is not written again.
        let other =
            unsafe { SharedBuffer::from_fd(buffer.fd().try_clone_to_owned().unwrap(), 0) }.unwrap();
        assert!(buffer.bytes() == before && other.bytes() == before);
    }

    #[test]
    fn a_second_mapping_sees_the_same_sections() {
        let mut buffer = SharedBuffer::new("test", &[12, 0, 8]).unwrap();
        let [first, _, third] = buffer.sections_mut();
        first.copy_from_slice(bytemuck::cast_slice(&[1u32, 2, 3]));
        third.copy_from_slice(&7u64.to_ne_bytes());
        // SAFETY: `buffer` is not written again.
        let other =
            unsafe { SharedBuffer::from_fd(buffer.fd().try_clone_to_owned().unwrap(), 0) }.unwrap();
        assert_eq!(other.section::<u32>(0), [1, 2, 3]);
        assert!(other.section::<u64>(1).is_empty());
        assert_eq!(other.section::<u64>(2), [7]);
        assert!(File::from(buffer.fd().try_clone_to_owned().unwrap()).write_all(b"x").is_err());
        assert!(buffer.can_hold(&[12, 0, 8]) && !other.can_hold(&[12, 0, 8]));
    }
}
