//! Writing the sections of a new file, which appears whole or not at all.

use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytemuck::{bytes_of, cast_slice};
use proofbay_groth16::{Fr, WholeFile};
use proofbay_keys::{Multiple, make_and_write, reserve};
use proofbay_plugin_api::{Error, ErrorClass, FixedBase, Matrix, Scalar};
use rayon::prelude::*;

use super::{ONLY_EMPTY, SetupError};
use crate::container::{file_head, prime, section, section_head};
use crate::curve::{OnCurve, is_sound};
use crate::r1cs::R1cs;
use crate::zkey::{GROTH16, HeaderPoints, Record, r_squared};

pub(super) struct Writer<'a> {
    output: WholeFile,
    path: &'a Path,
    /// How many bytes have been written, which is the offset of the next write.
    end: u64,
}

impl<'a> Writer<'a> {
    /// Fails if a file that is not empty exists at `path`.
    pub(super) fn create(path: &'a Path) -> Result<Self, SetupError> {
        if path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
            return Err(SetupError::Exists(path.into()));
        }
        let output = WholeFile::create_output(path, ONLY_EMPTY).map_err(failed(path))?;
        Ok(Self { output, path, end: 0 })
    }

    /// Preallocates `bytes`, so that a full disk is reported before the slow work. This sets the file's
    /// length, so the caller must then write at least that many bytes.
    pub(super) fn reserve(&self, bytes: u64) -> Result<(), SetupError> {
        reserve(self.output.file(), bytes).map_err(failed(self.path))
    }

    pub(super) fn commit(self) -> Result<(), SetupError> {
        self.output.commit().map_err(failed(self.path))
    }

    pub(super) fn append(&mut self, bytes: &[u8]) -> Result<(), SetupError> {
        self.output.file().write_all_at(bytes, self.end).map_err(failed(self.path))?;
        self.end += bytes.len() as u64;
        Ok(())
    }

    /// Appends points that a backend has computed. Each must be on the curve.
    pub(super) fn append_computed<P: OnCurve>(&mut self, points: &[P]) -> Result<(), SetupError> {
        if !points.par_iter().all(is_sound) {
            let cause = "a point is not on the curve; check the card, or use another backend";
            return Err(Error::new(ErrorClass::INTERNAL, cause).into());
        }
        self.append(cast_slice(points))
    }

    pub(super) fn begin_points<P>(&mut self, id: u32, count: usize) -> Result<(), SetupError> {
        self.append(&section_head(id, (count * size_of::<P>()) as u64))
    }

    /// Appends a section of `count` multiples of the generator. `logarithms` gives the scalars for a range of
    /// those points, and `progress` counts bytes.
    pub(super) fn multiples<P: Multiple>(
        &mut self,
        backend: &dyn FixedBase,
        (id, count): (u32, usize),
        logarithms: impl Fn(Range<usize>) -> Vec<Scalar>,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<(), SetupError> {
        let bytes = |points: usize| (points * size_of::<P>()) as u64;
        self.begin_points::<P>(id, count)?;
        let (file, path, start) = (self.output.file(), self.path, self.end);
        let make = |range, points: &mut [P]| Ok(P::multiply(backend, &logarithms(range), points)?);
        make_and_write(count, make, |first, points: &[P]| {
            progress(bytes(points.len()));
            file.write_all_at(cast_slice(points), start + bytes(first)).map_err(failed(path))
        })?;
        self.end += bytes(count);
        Ok(())
    }

    /// Writes the start of a `.zkey`: sections 1, 2 and 4. Section 4 has the terms in the `.r1cs`'s order.
    pub(super) fn begin_key(
        &mut self,
        r1cs: &R1cs,
        points: &HeaderPoints,
    ) -> Result<(), SetupError> {
        let sizes = [r1cs.wires, r1cs.inputs - 1, r1cs.domain().n].map(|size| size as u32);
        let header = [&prime::<6>(), &prime::<4>(), bytes_of(&sizes), bytes_of(points)].concat();
        let start =
            [file_head(b"zkey", 1, 10), section(1, bytes_of(&GROTH16)), section(2, &header)];
        self.append(&start.concat())?;

        let head = |count: u32| {
            let length = 4 + u64::from(count) * size_of::<Record>() as u64;
            [&section_head(4, length), bytes_of(&count)].concat()
        };
        let mut records = BufWriter::with_capacity(1 << 20, self.output.file());
        let first = SeekFrom::Start(self.end + head(0).len() as u64);
        let mut written = records.seek(first).map(drop);
        let (mut count, factor) = (0, r_squared());
        r1cs.for_each_term(|constraint, matrix, wire, number| {
            if matrix != Matrix::C && written.is_ok() {
                // The fallback is never used: compiling the circuit has already refused any value that is not
                // below the prime.
                let value = Fr::from_bytes_le(&number).unwrap_or(0.into()) * factor;
                let (matrix, constraint) = (matrix as u32, constraint as u32);
                let record = Record { matrix, constraint, wire, value: value.to_bytes_le() };
                written = records.write_all(bytes_of(&record));
                count += 1;
            }
        })
        .map_err(|damage| r1cs.error(damage))?;
        written.and_then(|()| records.flush()).map_err(failed(self.path))?;
        drop(records);
        self.append(&head(count))?;
        self.end += u64::from(count) * size_of::<Record>() as u64;
        Ok(())
    }

    /// Writes the end of a `.zkey`, which is section 10 with no contribution, and commits the file.
    pub(super) fn finish_key(mut self, circuit_hash: &[u8; 64]) -> Result<(), SetupError> {
        self.append(&section(10, &[&circuit_hash[..], &[0; 4]].concat()))?;
        self.commit()
    }
}

fn failed(path: &Path) -> impl Fn(io::Error) -> SetupError {
    move |error| SetupError::Write { path: path.into(), error }
}
