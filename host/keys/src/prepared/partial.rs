//! An unfinished prepared file, `NAME.partial`. If the work is interrupted, a later run resumes
//! from it.
//!
//! The file has the final layout from the start, except that it ends in two slots. Each slot can
//! hold a vector of points from one step of a derivation to the next. The first slot is where L
//! will be in the finished file, and the second, the scratch slot, follows it.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use proofbay_groth16::layout::rank;
use proofbay_groth16::layout::{Lengths, lay_out, read_lengths};
use proofbay_groth16::{WholeFile, check_replaceable};
use proofbay_lanes::convert::Point;
use proofbay_plugin_api::{Circuit, G1, G2, VariableSet};
use rayon::prelude::*;

use super::PrepareError;
use super::header::{BODY, Header, PREPARED_KEY, body_checksum};
use crate::KeyForm;
use crate::derive::Element;
use crate::disk::reserve;
use crate::points::Section;

/// The number of bytes that one parallel task reads.
const PIECE_BYTES: usize = 1 << 24;

pub(super) struct Partial {
    file: File,
    path: PathBuf,
    target: PathBuf,
    header: Header,
    /// The byte lengths of the sections. The entry for L is the length of a slot, and not L's final
    /// length.
    lengths: Lengths,
}

impl Partial {
    /// Opens and locks the partial file for `target`, and reserves its disk space, including the
    /// second slot if `needs_scratch` is set. An existing partial file is resumed if its identity
    /// is that of `header`, and is otherwise emptied. But if it holds steps of a derivation and
    /// `header` is not for a derived key, this fails so that the steps are not lost.
    pub(super) fn open(
        target: &Path,
        header: Header,
        circuit: &Circuit<'_>,
        needs_scratch: bool,
    ) -> Result<Self, PrepareError> {
        let target = check_replaceable(target, PREPARED_KEY)
            .and_then(|()| WholeFile::target(target))
            .map_err(|error| PrepareError::Write { path: target.into(), error })?;
        // Do not overwrite another key's prepared file: that key's `.params` may be gone, and then
        // nothing could make the file again. A file that stores its circuit is the exception. It is
        // only ever used together with its source file, so it is useless once the source has
        // changed.
        if let Ok(file) = File::open(&target)
            && let Ok(found) = Header::read(&file)
            && found.identity.verifying_key != header.identity.verifying_key
            && !(found.has_circuit() && header.has_circuit())
        {
            return Err(PrepareError::OtherKey(target));
        }
        let path = target.with_added_extension("partial");
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let file = file.map_err(|error| PrepareError::Write { path: path.clone(), error })?;
        let lengths = lengths(circuit, header.form());
        let mut partial = Self { file, path, target, header, lengths };
        match partial.file.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(PrepareError::Busy(partial.path)),
            Err(TryLockError::Error(error)) => return Err(partial.failed(error)),
            Ok(()) => {}
        }
        match Header::read(&partial.file) {
            Ok(found) if found.identity == header.identity => partial.header = found,
            Ok(found) if found.steps > 0 && header.form() != KeyForm::Derived => {
                return Err(PrepareError::Begun(partial.path));
            }
            _ => partial.io(|file| file.set_len(0))?,
        }

        let slot = lengths[Section::L as usize];
        let bytes = partial.scratch() + if needs_scratch { slot } else { 0 };
        if let Err(error) = reserve(&partial.file, bytes) {
            let path = partial.path.clone();
            if partial.steps() == 0 {
                partial.discard();
            }
            return Err(PrepareError::Room { path, bytes, error });
        }
        Ok(partial)
    }

    /// The number of derivation steps that the file has saved. It is `u64::MAX` for a file that was
    /// finished but not yet renamed.
    pub(super) fn steps(&self) -> u64 {
        if self.header.bytes == 0 { self.header.steps } else { u64::MAX }
    }

    /// Records that one more step is finished. The step's data is synced to disk before the header
    /// is updated.
    pub(super) fn finish_step(&mut self) -> Result<(), PrepareError> {
        self.header.steps += 1;
        self.io(|file| {
            file.sync_data().and_then(|()| self.header.write(file)).and_then(|()| file.sync_data())
        })
    }

    /// Where a section begins in the file.
    pub(super) fn offset(&self, section: Section) -> u64 {
        BODY + lay_out(self.lengths).expect("a circuit's size is bounded")[section as usize].start
            as u64
    }

    /// Where the second slot begins.
    pub(super) fn scratch(&self) -> u64 {
        self.offset(Section::L) + self.lengths[Section::L as usize]
    }

    pub(super) fn write<T: Pod>(&self, offset: u64, values: &[T]) -> Result<(), PrepareError> {
        self.io(|file| file.write_all_at(cast_slice(values), offset))
    }

    pub(super) fn read<T: Pod>(&self, offset: u64, count: usize) -> Result<Vec<T>, PrepareError> {
        let mut values = bytemuck::zeroed_vec(count);
        let pieces = cast_slice_mut::<T, u8>(&mut values).par_chunks_mut(PIECE_BYTES).enumerate();
        self.io(|file| {
            pieces.try_for_each(|(i, piece)| {
                file.read_exact_at(piece, offset + (i * PIECE_BYTES) as u64)
            })
        })?;
        Ok(values)
    }

    /// Writes a section's points from number `first` on.
    pub(super) fn write_points<P: Point>(
        &self,
        section: Section,
        first: usize,
        points: &[P],
    ) -> Result<(), PrepareError> {
        self.write(self.offset(section) + (first * size_of::<P>()) as u64, points)
    }

    /// Removes the zero elements from `l`, a derived L with an element for each variable. Writes
    /// `l_density`, the set of the variables that remain, and the table of the sections' lengths.
    pub(super) fn write_l_density<E: Element>(&self, l: &mut Vec<E>) -> Result<(), PrepareError> {
        let word =
            |run: &[E]| run.iter().rev().fold(0, |word, e| word << 1 | u64::from(!e.is_zero()));
        let words: Vec<_> = l.par_chunks(64).map(word).collect();
        let mut ranks = vec![0; words.len()];
        rank(&words, &mut ranks);
        self.write(self.offset(Section::InLWords), &words)?;
        self.write(self.offset(Section::InLRanks), &ranks)?;
        l.retain(|element| !element.is_zero());
        self.write_section_lengths(l.len())
    }

    /// Reads the derived L back, expanded to a point for each variable. A variable outside `l_density`
    /// gets the point at infinity.
    pub(super) fn read_l(&self, variables: usize) -> Result<Vec<G1>, PrepareError> {
        let words = self.read(self.offset(Section::InLWords), variables.div_ceil(64))?;
        let ranks = self.read(self.offset(Section::InLRanks), words.len())?;
        let l_density = VariableSet { words: words[..].into(), ranks: ranks[..].into() };
        let points = self.read(self.offset(Section::L), l_density.count().min(variables))?;
        let point = |variable| l_density.position(variable).and_then(|i| points.get(i).copied());
        Ok((0..variables).into_par_iter().map(|k| point(k).unwrap_or_default()).collect())
    }

    /// Writes the table of the sections' lengths, with `count` points in L.
    pub(super) fn write_section_lengths(&self, count: usize) -> Result<(), PrepareError> {
        let mut lengths = self.lengths;
        lengths[Section::L as usize] = (count * size_of::<G1>()) as u64;
        self.write(BODY, &lengths)
    }

    /// Finishes the file: truncates it after L, appends `circuit` (which may be empty), writes the
    /// checksums, and renames the file to its target. `source` is the digest of the `.params`.
    pub(super) fn commit(self, source: [u8; 64], circuit: &[u8]) -> Result<(), PrepareError> {
        self.io(|file| {
            let sections = lay_out(read_lengths(file, BODY)?)?;
            let bytes = BODY + sections[sections.len() - 1].end as u64;
            // Truncate to the end of L and then extend, so that the padding after L is zeros.
            file.set_len(BODY + sections[Section::L as usize].end as u64)?;
            file.set_len(bytes)?;
            file.write_all_at(circuit, bytes)?;
            let body_checksum = body_checksum(file, bytes, &mut [], &|_, _| ())?;
            let mut header = self.header;
            (header.source, header.bytes, header.steps) = (source, bytes, 0);
            header.body_checksum = body_checksum;
            header.write(file)?;
            file.sync_all()?;
            std::fs::rename(&self.path, &self.target)?;
            File::open(std::path::absolute(&self.target)?.with_file_name(""))?.sync_all()
        })
    }

    pub(super) fn discard(self) {
        let _ = std::fs::remove_file(&self.path);
    }

    fn io<T>(&self, work: impl FnOnce(&File) -> io::Result<T>) -> Result<T, PrepareError> {
        work(&self.file).map_err(|error| self.failed(error))
    }

    fn failed(&self, error: io::Error) -> PrepareError {
        PrepareError::Write { path: self.path.clone(), error }
    }
}

/// The approximate disk space that a derived file takes while it is being made, without the second
/// slot.
pub(super) fn bytes_at_most(circuit: &Circuit<'_>) -> u64 {
    BODY + lengths(circuit, KeyForm::Derived).iter().sum::<u64>()
}

fn lengths(circuit: &Circuit<'_>, form: KeyForm) -> Lengths {
    let n = circuit.domain_size();
    let variables = circuit.variables as usize;
    let [h, words, l] = match form {
        KeyForm::Derived => [circuit.rows as usize, variables.div_ceil(64), variables.max(n)],
        KeyForm::PreparedCoset => [n, 0, variables - circuit.inputs as usize],
        _ => [n - 1, 0, variables - circuit.inputs as usize],
    };
    let [g1, g2] = [size_of::<G1>(), size_of::<G2>()];
    let mut lengths = Lengths::zeroed();
    for (section, bytes) in [
        (Section::Alpha, g1),
        (Section::Beta, g2),
        (Section::H, h * g1),
        (Section::A, circuit.in_a.count() * g1),
        (Section::B, circuit.in_b.count() * g2),
        (Section::InLWords, words * size_of::<u64>()),
        (Section::InLRanks, words * size_of::<u32>()),
        (Section::L, l * g1),
    ] {
        lengths[section as usize] = bytes as u64;
    }
    lengths
}
