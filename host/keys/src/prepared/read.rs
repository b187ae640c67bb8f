//! Opening a prepared file. None of its points is used until the whole body has matched its
//! checksum.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytemuck::{Pod, cast_slice_mut, zeroed_vec};
use proofbay_groth16::layout::{Lengths, lay_out, read_lengths, set_in_range};
use proofbay_groth16::{CompiledCircuit, Progress, SharedBuffer};
use proofbay_plugin_api::{Basis, Circuit, VariableSet};

use super::header::{BODY, Header, body_checksum, circuit_checksum};
use super::{PreparedDamage, PreparedError};
use crate::points::{FileVersion, Section, section_lengths};
use crate::read::read_verifying_key_bytes;
use crate::{KeyFile, KeyForm, ProvingKey, ReadOptions};

/// An open prepared file, whose header and length have been checked.
pub struct PreparedKey {
    file: File,
    path: PathBuf,
    header: Header,
    version: FileVersion,
}

impl PreparedKey {
    /// Opens the file at `path`, which must have been made from the key whose verifying key is at
    /// `vk_path`. This reads only a few of its bytes.
    pub fn open(path: &Path, vk_path: &Path) -> Result<Self, PreparedError> {
        Self::open_with(path, vk_path, false, || {
            read_verifying_key_bytes(vk_path)
                .map_err(|damage| PreparedDamage::VerifyingKey(damage.in_file(vk_path)))
        })
    }

    /// Opens a file that [`prepare_coset`](crate::prepare_coset) has made from the key at `source`,
    /// which has this `identity`.
    pub fn open_with_circuit(
        path: &Path,
        source: &Path,
        identity: &[u8],
    ) -> Result<Self, PreparedError> {
        Self::open_with(path, source, true, || Ok(identity.into()))
    }

    fn open_with(
        path: &Path,
        vk_path: &Path,
        has_circuit: bool,
        verifying_key: impl FnOnce() -> Result<Vec<u8>, PreparedDamage>,
    ) -> Result<Self, PreparedError> {
        let open = || {
            let file = File::open(path)?;
            let metadata = file.metadata()?;
            let header = Header::read(&file)?;
            if metadata.len() < header.bytes
                || metadata.len() > header.bytes && !header.has_circuit()
            {
                return Err(PreparedDamage::Length {
                    found: metadata.len(),
                    expected: header.bytes,
                });
            }
            if blake2b_simd::blake2b(&verifying_key()?) != header.identity.verifying_key[..]
                || header.has_circuit() != has_circuit
            {
                return Err(PreparedDamage::OtherKey(vk_path.to_owned()));
            }
            Ok(Self { file, path: path.to_owned(), header, version: metadata.into() })
        };
        open().map_err(|damage| damage.in_file(path))
    }

    /// The form of the file's points.
    pub fn form(&self) -> KeyForm {
        self.header.form()
    }

    /// Reads the circuit that is stored in a file opened with [`Self::open_with_circuit`].
    pub fn circuit(&self) -> Result<CompiledCircuit, PreparedError> {
        let damaged = || PreparedDamage::Checksum.in_file(&self.path);
        let start = self.header.bytes;
        let length = self.file.metadata().map_err(|error| self.failed(error))?.len();
        let mut buffer = self.buffer_for("proofbay-circuit", start..length)?;
        self.file.read_exact_at(buffer.bytes_mut(), start).map_err(|error| self.failed(error))?;
        self.expect(
            circuit_checksum(&buffer) == self.header.identity.circuit,
            PreparedDamage::Checksum,
        )?;
        CompiledCircuit::from_buffer(buffer).map_err(|_| damaged())
    }

    /// Memory for the buffer that is stored in this range of the file. Only lengths that do not fit the
    /// range count as damage: a sound key must not be called damaged because memory or descriptors ran out.
    fn buffer_for(&self, name: &str, stored: Range<u64>) -> Result<SharedBuffer, PreparedError> {
        SharedBuffer::shaped_like(name, &self.file, stored).map_err(|error| match error.kind() {
            ErrorKind::InvalidData | ErrorKind::UnexpectedEof => {
                PreparedDamage::Checksum.in_file(&self.path)
            }
            _ => self.failed(error),
        })
    }

    /// [Maps](Self::map) the file or [copies](Self::read) its points, as `options` says.
    pub fn load(
        &self,
        circuit: &CompiledCircuit,
        options: ReadOptions<'_>,
    ) -> Result<ProvingKey, PreparedError> {
        match options.maps {
            // SAFETY: only the unsafe `ReadOptions::map_prepared` sets `maps`, and its contract is
            // that of `map`.
            true => unsafe { self.map(circuit, options.progress) },
            false => self.read(circuit, options.progress),
        }
    }

    /// Fails unless the file was made from a `.params` whose BLAKE2b-512 begins with the hex digits
    /// `digest`.
    pub fn expect_source(&self, digest: &str) -> Result<(), PreparedError> {
        self.expect(has_digest(&self.header.source, digest), PreparedDamage::OtherSource)
    }

    /// Whether the file was made from a `.params` with exactly the bytes of `source`. This reads
    /// all of `source`.
    pub fn is_made_from(&self, source: &KeyFile) -> bool {
        source.digest(&false.into()).is_ok_and(|digest| digest == self.header.source)
    }

    /// Fails unless the file was made for `circuit`, and has as many points as `circuit` needs.
    pub fn expect_circuit(&self, circuit: &CompiledCircuit) -> Result<(), PreparedError> {
        let is_same = match self.header.has_circuit() {
            // The stored circuit and `circuit` can differ only in the matrix C, and a coset key's
            // points do not depend on C.
            true if self.form().is_coset() => true,
            true => self.header.identity.circuit == circuit_checksum(circuit.buffer()),
            false => self.header.identity.circuit == circuit.fingerprint(),
        };
        self.expect(is_same, PreparedDamage::OtherCircuit)?;
        let fits = match self.sections_fit(&circuit.view()) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => false,
            fits => fits.map_err(|error| self.failed(error))?,
        };
        self.expect(fits, PreparedDamage::Sections)
    }

    /// Whether the sections have the sizes that `circuit` needs. The checksum cannot show that: it
    /// shows only that the file is as it was written. This reads the file and does not map it,
    /// because a mapping would raise SIGBUS if the file were truncated meanwhile.
    fn sections_fit(&self, circuit: &Circuit<'_>) -> io::Result<bool> {
        let lengths = read_lengths(&self.file, BODY)?;
        let Ok(sections) = lay_out(lengths) else { return Ok(false) };
        let needed = match self.form() {
            KeyForm::Derived => {
                let variables = circuit.variables as usize;
                let start = |section: Section| BODY + sections[section as usize].start as u64;
                let words = self.read_array(start(Section::InLWords), variables.div_ceil(64))?;
                let ranks = self.read_array(start(Section::InLRanks), words.len())?;
                let l_density = VariableSet { words: words[..].into(), ranks: ranks[..].into() };
                if !set_in_range(&l_density, variables) {
                    return Ok(false);
                }
                section_lengths(circuit, Basis::Derived(l_density))
            }
            KeyForm::PreparedCoset => section_lengths(circuit, Basis::Coset),
            _ => section_lengths(circuit, Basis::Plain),
        };
        let needed: Lengths = std::array::from_fn(|i| needed.get(i).map_or(0, |&n| n as u64));
        let end = BODY + sections[sections.len() - 1].end as u64;
        Ok(lengths == needed && end == self.header.bytes)
    }

    fn read_array<T: Pod>(&self, offset: u64, count: usize) -> io::Result<Vec<T>> {
        let mut array = zeroed_vec(count);
        self.file.read_exact_at(cast_slice_mut(&mut array), offset).map(|()| array)
    }

    /// Reads the whole body of the file, and verifies its checksum.
    pub fn verify(&self, progress: Progress<'_>) -> Result<(), PreparedError> {
        self.verify_into(&mut [], progress)
    }

    /// Checks the file, and copies its points to shared memory, so that later changes to the file
    /// do no harm.
    pub fn read(
        &self,
        circuit: &CompiledCircuit,
        progress: Progress<'_>,
    ) -> Result<ProvingKey, PreparedError> {
        self.expect_circuit(circuit)?;
        let mut buffer = self.buffer_for("proofbay-key", BODY..self.header.bytes)?;
        self.verify_into(buffer.bytes_mut(), progress)?;
        Ok(ProvingKey::prepared(buffer, self.form(), None))
    }

    /// Checks the file, and maps it. The points then live in the page cache, and are not copied.
    ///
    /// # Safety
    ///
    /// Another program can truncate or overwrite the file while it is mapped. So the key's points
    /// must be read only by a process whose crash or wrong result the caller can recover from, such
    /// as a worker.
    pub unsafe fn map(
        &self,
        circuit: &CompiledCircuit,
        progress: Progress<'_>,
    ) -> Result<ProvingKey, PreparedError> {
        let (circuit, body) =
            rayon::join(|| self.expect_circuit(circuit), || self.verify(progress));
        circuit.and(body)?;
        // SAFETY: the file holds a buffer at `BODY`, as checked above. By this function's contract,
        // the caller accepts the risk of later changes to the file.
        let map = |file: File| unsafe { SharedBuffer::from_fd(file.into(), BODY) };
        let buffer = self.file.try_clone().and_then(map).map_err(|error| self.failed(error))?;
        Ok(ProvingKey::prepared(buffer, self.form(), Some(self.version)))
    }

    fn verify_into(&self, copy: &mut [u8], progress: Progress<'_>) -> Result<(), PreparedError> {
        let checksum = body_checksum(&self.file, self.header.bytes, copy, progress);
        let checksum = checksum.map_err(|error| self.failed(error))?;
        self.expect(checksum == self.header.body_checksum, PreparedDamage::Checksum)
    }

    fn expect(&self, holds: bool, otherwise: PreparedDamage) -> Result<(), PreparedError> {
        holds.then_some(()).ok_or_else(|| otherwise.in_file(&self.path))
    }

    fn failed(&self, error: io::Error) -> PreparedError {
        PreparedDamage::Io(error).in_file(&self.path)
    }
}

/// Whether `hash` begins with these hex digits.
pub(super) fn has_digest(hash: &[u8; 64], digits: &str) -> bool {
    blake2b_simd::Hash::from(hash).to_hex().starts_with(&digits.to_lowercase())
}
