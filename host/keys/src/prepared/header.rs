//! The start of a prepared file, and its checksums.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut, cast_slice};
use proofbay_groth16::layout::populate;
use proofbay_groth16::{OutputKind, Progress, SharedBuffer};
use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64, xxh3_128};

use super::PreparedDamage;
use crate::KeyForm;

const MAGIC: [u8; 16] = *b"proofbay key\0\r\n\x1a";
/// The number of format 2, which is format 1 with the compiled circuit appended after the points.
/// It is used only for keys that need to store their circuit.
const WITH_CIRCUIT: u32 = 2;
pub(super) const PREPARED_KEY: OutputKind =
    OutputKind { name: "a prepared key", recognises: |head| head.starts_with(&MAGIC) };
/// The file offset of the body, which is the buffer that holds the points.
pub(super) const BODY: u64 = 4096;
/// The body is hashed in blocks of this size, so that threads can share the work. The body's
/// checksum is the checksum of the blocks' checksums.
const BLOCK_BYTES: usize = 1 << 22;
/// A block is read and hashed in pieces that stay in a core's cache.
const PIECE_BYTES: usize = 1 << 18;

const FORMS: [KeyForm; 3] = [KeyForm::Prepared, KeyForm::Derived, KeyForm::PreparedCoset];

/// Identifies a prepared file's format and form, and the key and circuit that it is for. All
/// numbers are little-endian.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
pub(super) struct Identity {
    magic: [u8; 16],
    format: u32,
    /// The index of the file's form in [`FORMS`].
    form: u32,
    /// The BLAKE2b-512 of the verifying key.
    pub(super) verifying_key: [u8; 64],
    /// The circuit's fingerprint or, in format 2, its [`circuit_checksum`].
    pub(super) circuit: [u8; 32],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Header {
    pub(super) identity: Identity,
    /// The BLAKE2b-512 of the `.params` file, or zeros for a development key that never had one.
    pub(super) source: [u8; 64],
    /// The file offset at which the points end, or 0 while the file is unfinished.
    pub(super) bytes: u64,
    /// The number of derivation steps that an unfinished file has saved. It is 0 in a finished
    /// file.
    pub(super) steps: u64,
    pub(super) body_checksum: u64,
    /// The checksum of the fields above.
    checksum: u64,
}

impl Header {
    /// The header of a new file in format 1.
    pub(super) fn new(verifying_key: &[u8], circuit: [u8; 32], form: KeyForm) -> Self {
        let verifying_key = *blake2b_simd::blake2b(verifying_key).as_array();
        let form =
            FORMS.iter().position(|&it| it == form).expect("the form is a prepared one") as u32;
        let identity = Identity { magic: MAGIC, format: 1, form, verifying_key, circuit };
        Self { identity, ..Self::zeroed() }
    }

    /// The header of a new file in format 2, which also holds `circuit`.
    pub(super) fn with_circuit(
        verifying_key: &[u8],
        circuit: &SharedBuffer,
        form: KeyForm,
    ) -> Self {
        let mut header = Self::new(verifying_key, circuit_checksum(circuit), form);
        header.identity.format = WITH_CIRCUIT;
        header
    }

    pub(super) fn has_circuit(&self) -> bool {
        self.identity.format == WITH_CIRCUIT
    }

    pub(super) fn form(&self) -> KeyForm {
        FORMS[self.identity.form as usize]
    }

    pub(super) fn read(file: &File) -> Result<Self, PreparedDamage> {
        let mut header = Self::zeroed();
        match file.read_exact_at(bytes_of_mut(&mut header), 0) {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error.into()),
            _ if header.identity.magic != MAGIC => Err(PreparedDamage::Header),
            _ if header.identity.format > WITH_CIRCUIT => {
                Err(PreparedDamage::Format(header.identity.format))
            }
            _ if header.checksum != header.own_checksum() => Err(PreparedDamage::Header),
            _ if header.identity.form > header.identity.format => Err(PreparedDamage::Header),
            _ => Ok(header),
        }
    }

    pub(super) fn write(&self, file: &File) -> io::Result<()> {
        file.write_all_at(bytes_of(&Self { checksum: self.own_checksum(), ..*self }), 0)
    }

    fn own_checksum(&self) -> u64 {
        xxh3_64(&bytes_of(self)[..std::mem::offset_of!(Self, checksum)])
    }
}

/// The XXH3-128 of a compiled circuit's buffer, padded with zeros to 32 bytes.
pub(super) fn circuit_checksum(circuit: &SharedBuffer) -> [u8; 32] {
    bytemuck::cast([xxh3_128(circuit.bytes()).to_le_bytes(), [0; 16]])
}

/// Computes the checksum of a file's body, which ends at the offset `bytes`. If `copy` is not
/// empty, the body is also read into it.
///
/// The file is read and not mapped, so that truncating it meanwhile causes an error and not SIGBUS.
pub(super) fn body_checksum(
    file: &File,
    bytes: u64,
    copy: &mut [u8],
    progress: Progress<'_>,
) -> io::Result<u64> {
    let body = bytes.saturating_sub(BODY) as usize;
    let mut checksums = vec![0u64; body.div_ceil(BLOCK_BYTES)];
    let targets = copy.chunks_mut(BLOCK_BYTES).map(Some).chain(std::iter::repeat_with(|| None));
    let blocks = (0..body).step_by(BLOCK_BYTES).zip(&mut checksums).zip(targets);
    // `par_bridge` hands blocks out in order, so the disk sees one sequential read.
    let scratch = || vec![0; PIECE_BYTES];
    blocks.par_bridge().try_for_each_init(
        scratch,
        |scratch, ((start, checksum), mut target)| {
            if let Some(block) = &mut target {
                populate(block);
            }
            let len = BLOCK_BYTES.min(body - start);
            let mut hash = Xxh3Default::new();
            for first in (0..len).step_by(PIECE_BYTES) {
                let piece =
                    target.as_deref_mut().map_or(&mut scratch[..], |block| &mut block[first..]);
                let piece = &mut piece[..PIECE_BYTES.min(len - first)];
                file.read_exact_at(piece, BODY + (start + first) as u64)?;
                hash.update(piece);
            }
            *checksum = hash.digest();
            progress(len as u64, body as u64);
            io::Result::Ok(())
        },
    )?;
    Ok(xxh3_64(cast_slice(&checksums)))
}
