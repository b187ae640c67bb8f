//! The format that `.zkey`, `.r1cs`, `.wtns` and `.ptau` files share.
//!
//! Integers are little-endian. A file has four magic bytes, a `u32` version and a `u32` count of sections.
//! A section has a `u32` id, a `u64` length and its data. Sections come in any order, and are not aligned.

use std::fs::File;
use std::io::{self, Read};
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;

use num_bigint::BigUint;
use proofbay_lanes::modulus;

use crate::error::{Damage, require};

/// A file that claims more sections is refused as damaged. Real files have at most fifteen.
const MAX_SECTIONS: u32 = 1024;

/// The first bytes and the name of each kind of file that a user might give in the wrong place.
const KINDS: [(&[u8], &str); 6] = [
    (b"zkey", "a .zkey"),
    (b"r1cs", "a .r1cs"),
    (b"wtns", "a .wtns"),
    (b"ptau", "a .ptau"),
    (b"\0asm", "a .wasm"),
    (b"{", "JSON"),
];

/// The lowest 64 bits of the two primes of BN254, which is circom's default curve.
const BN254: [u64; 2] = [0x43e1_f593_f000_0001, 0x3c20_8c16_d87c_fd47];

/// Reading at any offset, from an open file or from a file's contents in memory.
pub(crate) trait Bytes: Sync {
    fn length(&self) -> io::Result<u64>;
    fn read_into(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

impl Bytes for File {
    fn length(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_into(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }
}

impl Bytes for &[u8] {
    fn length(&self) -> io::Result<u64> {
        Ok(self.len() as u64)
    }

    fn read_into(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.get(offset as usize..).unwrap_or_default().read_exact(buffer)
    }
}

/// The position of a section's data in the file. [`Sections::read`] has checked that the whole range lies
/// within the file.
#[derive(Clone, Copy)]
pub(crate) struct Section {
    pub(crate) id: u32,
    pub(crate) start: u64,
    pub(crate) length: u64,
}

/// The sections of a file.
pub(crate) struct Sections(Vec<Section>);

impl Sections {
    /// Checks the file's magic bytes and version, and reads each section's id and length but none of its
    /// data.
    pub(crate) fn read(
        file: &impl Bytes,
        magic: &[u8; 4],
        versions: RangeInclusive<u32>,
    ) -> Result<Self, Damage> {
        let length = file.length()?;
        let mut start = vec![0; length.min(4) as usize];
        file.read_into(&mut start, 0)?;
        if start != magic {
            let unknown = if length == 0 { "empty" } else { "of an unknown format" };
            return Err(Damage::OtherKind(known_kind(&start).unwrap_or(unknown)));
        }
        let mut head = Cursor { file, position: 4, end: length };
        match head.u32()? {
            version if versions.contains(&version) => {}
            version => return Err(Damage::Version(version)),
        }
        let count = head.u32()?;
        require!(count <= MAX_SECTIONS, "it claims {count} sections");
        let mut sections = Vec::new();
        for _ in 0..count {
            let id = head.u32()?;
            let bytes = u64::from_le_bytes(head.array()?);
            if bytes > length - head.position {
                return Err(Damage::Short);
            }
            sections.push(Section { id, start: head.position, length: bytes });
            head.position += bytes;
        }
        Ok(Self(sections))
    }

    pub(crate) fn find(&self, id: u32) -> Result<Option<Section>, Damage> {
        let mut matching = self.0.iter().filter(|section| section.id == id);
        let first = matching.next();
        require!(matching.next().is_none(), "it has section {id} twice");
        Ok(first.copied())
    }

    pub(crate) fn get(&self, id: u32) -> Result<Section, Damage> {
        self.find(id)?.ok_or_else(|| Damage::Malformed(format!("it lacks section {id}")))
    }

    /// Returns the section `id`, or fails if its length is not `expected`. Callers compute `expected` from
    /// counts in the file's header, so a header cannot claim more items than the file holds.
    pub(crate) fn sized(&self, id: u32, expected: u64) -> Result<Section, Damage> {
        let section = self.get(id)?;
        let found = section.length;
        require!(
            found == expected,
            "section {id} has {found} bytes, and its header implies {expected}"
        );
        Ok(section)
    }
}

/// Names the kind of file that begins with `start`, if it is one of circom's or snarkjs's formats.
pub(crate) fn known_kind(start: &[u8]) -> Option<&'static str> {
    KINDS.iter().find(|(magic, _)| start.starts_with(magic)).map(|(_, name)| *name)
}

/// Reads a section from its start.
pub(crate) struct Cursor<'a, B> {
    file: &'a B,
    position: u64,
    end: u64,
}

impl Section {
    pub(crate) fn cursor<B: Bytes>(self, file: &B) -> Cursor<'_, B> {
        Cursor { file, position: self.start, end: self.start + self.length }
    }
}

impl<B: Bytes> Read for Cursor<'_, B> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (self.end - self.position).min(buffer.len() as u64) as usize;
        self.file.read_into(&mut buffer[..count], self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

/// Methods that read the next field of a section.
pub(crate) trait Fields: Read {
    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_exact(&mut bytes).map(|()| bytes)
    }

    fn u32(&mut self) -> io::Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    /// Reads a prime's length in bytes, and then the prime. Fails unless it is the BLS12-381 prime of `WORDS`
    /// 64-bit words: 4 for the scalar field, or 6 for the base field.
    fn prime<const WORDS: usize>(&mut self) -> Result<(), Damage> {
        let length = self.u32()? as usize;
        require!((8..=128).contains(&length), "its prime has {length} bytes");
        let mut prime = vec![0; length];
        self.read_exact(&mut prime)?;
        if prime == bytemuck::bytes_of(&modulus::<WORDS>()) {
            return Ok(());
        }
        Err(Damage::Curve(match BN254.iter().any(|low| prime.starts_with(&low.to_le_bytes())) {
            true => "the curve BN254, which circom calls bn128".into(),
            false => format!("the field of the prime {}", BigUint::from_bytes_le(&prime)),
        }))
    }
}

impl<R: Read> Fields for R {}

/// Encodes a file's header: its magic bytes, version and count of sections.
pub(crate) fn file_head(magic: &[u8; 4], version: u32, sections: u32) -> Vec<u8> {
    [*magic, version.to_le_bytes(), sections.to_le_bytes()].concat()
}

/// Encodes a section's header: its id, and the length of its data.
pub(crate) fn section_head(id: u32, length: u64) -> Vec<u8> {
    [&id.to_le_bytes()[..], &length.to_le_bytes()].concat()
}

/// Encodes a section's header, followed by its data.
pub(crate) fn section(id: u32, data: &[u8]) -> Vec<u8> {
    [&section_head(id, data.len() as u64), data].concat()
}

/// Encodes a prime in the form that [`Fields::prime`] reads.
pub(crate) fn prime<const WORDS: usize>() -> Vec<u8> {
    [&(8 * WORDS as u32).to_le_bytes(), bytemuck::bytes_of(&modulus::<WORDS>())].concat()
}
