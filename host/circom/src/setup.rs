//! Development keys: a `.zkey` from secrets that one party draws, and could forge proofs with.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytemuck::{bytes_of, cast_slice};
use ff::Field;
use proofbay_groth16::{CompiledCircuit, Fr, OutputKind, Progress, WholeFile};
use proofbay_keys::{CosetTrapdoor, Multiple, coset_logarithms, make_and_write};
use proofbay_lanes::convert::from_abi;
use proofbay_plugin_api::{FixedBase, G1, G2, Matrix, Scalar};
use rand::rngs::OsRng;

use crate::container::{file_head, prime, section, section_head};
use crate::r1cs::R1cs;
use crate::rows::Domain;
use crate::zkey::{self, GROTH16, HeaderPoints, Record, r_squared};
use crate::{FileError, FileKind, VerifyingKey};

/// A key replaces no file, since nothing could make that again.
pub(crate) const ONLY_EMPTY: OutputKind = OutputKind { name: "empty", recognises: |_| false };

/// The constraints whose entries are written at once.
const PIECE: usize = 1 << 16;

/// Why no key was made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the variants mean")]
pub enum SetupError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("the backend could not make the points: {0}")]
    Backend(#[from] proofbay_plugin_api::Error),
    #[error("cannot write {path:?}: {error}")]
    Write { path: PathBuf, error: io::Error },
}

/// Writes a development key for the `.r1cs` to `target`, whole or not at all. `progress` counts bytes.
///
/// The key has no contribution. No ceremony can take it up, since it comes from no powers of tau.
pub fn setup(
    r1cs: &Path,
    target: &Path,
    backend: &dyn FixedBase,
    progress: Progress<'_>,
) -> Result<VerifyingKey, SetupError> {
    let failed = |error| SetupError::Write { path: target.into(), error };
    let r1cs = R1cs::open(r1cs)?;
    let output = WholeFile::create_output(target, ONLY_EMPTY).map_err(failed)?;
    let circuit = r1cs.compile()?;
    let R1cs { wires, inputs, .. } = r1cs;
    let domain = r1cs.domain();
    let trapdoor = CosetTrapdoor::draw(&circuit.view(), &mut OsRng);
    let [alpha, beta, tau] = trapdoor.secrets();

    let one = G2::single(backend, Fr::ONE)?;
    let points = HeaderPoints {
        alpha: G1::single(backend, alpha)?,
        beta_g1: G1::single(backend, beta)?,
        beta: G2::single(backend, beta)?,
        gamma: one,
        delta_g1: G1::single(backend, Fr::ONE)?,
        delta: one,
    };
    let mut ic = vec![G1::default(); inputs];
    backend.multiply_g1(&trapdoor.combined(0..inputs), &mut ic)?;
    let verifying_key =
        zkey::verifying_key(&points, &ic).map_err(|damage| damage.of(FileKind::Key))?;
    let sizes = [wires, inputs - 1, domain.n].map(|size| size as u32);
    let header = [&prime::<6>(), &prime::<4>(), bytes_of(&sizes), bytes_of(&points)].concat();
    // Section 10 has the circuit's hash and the number of contributions, which is 0. Only a ceremony checks
    // that hash, so the header's hash stands in for it.
    let ceremony = [blake2b_simd::blake2b(&header).as_bytes(), &[0; 4]].concat();

    let ends = circuit.view().offsets;
    let entries: usize = ends.windows(3).step_by(3).map(|ends| (ends[2] - ends[0]) as usize).sum();
    let g1_points = 3 * wires - inputs + domain.n;
    let total =
        entries * size_of::<Record>() + g1_points * size_of::<G1>() + wires * size_of::<G2>();
    let progress = &|bytes| progress(bytes, total as u64);
    let mut writer = Writer { file: output.file(), path: target, end: 0, backend, progress };
    let start = [
        file_head(b"zkey", 1, 10),
        section(1, bytes_of(&GROTH16)),
        section(2, &header),
        section(3, cast_slice(&ic)),
    ];
    writer.append(&start.concat())?;
    writer.matrices(&circuit, domain, entries)?;
    writer.query::<G1>(5, wires, |wires| trapdoor.columns(Matrix::A, wires))?;
    writer.query::<G1>(6, wires, |wires| trapdoor.columns(Matrix::B, wires))?;
    writer.query::<G2>(7, wires, |wires| trapdoor.columns(Matrix::B, wires))?;
    writer.query::<G1>(8, wires - inputs, |range| {
        trapdoor.combined(inputs + range.start..inputs + range.end)
    })?;
    writer.query::<G1>(9, domain.n, |range| {
        coset_logarithms(domain.n, domain.coset_root(), tau, range)
    })?;
    writer.append(&section(10, &ceremony))?;
    output.commit().map_err(failed)?;
    Ok(verifying_key)
}

struct Writer<'a> {
    file: &'a File,
    path: &'a Path,
    /// The bytes so far.
    end: u64,
    backend: &'a dyn FixedBase,
    progress: &'a (dyn Fn(u64) + Sync),
}

impl Writer<'_> {
    fn append(&mut self, bytes: &[u8]) -> Result<(), SetupError> {
        write_at(self.file, self.path, bytes, self.end)?;
        self.end += bytes.len() as u64;
        Ok(())
    }

    /// Section 4, which has `count` entries.
    fn matrices(
        &mut self,
        circuit: &CompiledCircuit,
        domain: Domain,
        count: usize,
    ) -> Result<(), SetupError> {
        self.append(&section_head(4, (4 + count * size_of::<Record>()) as u64))?;
        self.append(&(count as u32).to_le_bytes())?;
        let circuit = circuit.view();
        let factor = r_squared();
        let values = Vec::from_iter(
            circuit.coefficients.iter().map(|&it| (from_abi(it) * factor).to_bytes_le()),
        );
        for first in (0..domain.n).step_by(PIECE) {
            let mut records = Vec::new();
            for constraint in first..domain.n.min(first + PIECE) {
                for matrix in [Matrix::A, Matrix::B] {
                    records.extend(circuit.entries(domain.row(constraint), matrix).map(
                        |(wire, k)| Record {
                            matrix: matrix as u32,
                            constraint: constraint as u32,
                            wire: wire as u32,
                            value: values[k],
                        },
                    ));
                }
            }
            self.append(cast_slice(&records))?;
            (self.progress)(size_of_val(&records[..]) as u64);
        }
        Ok(())
    }

    /// A section of `count` points, which have these `logarithms`.
    fn query<P: Multiple>(
        &mut self,
        id: u32,
        count: usize,
        logarithms: impl Fn(Range<usize>) -> Vec<Scalar>,
    ) -> Result<(), SetupError> {
        let bytes = |points: usize| (points * size_of::<P>()) as u64;
        self.append(&section_head(id, bytes(count)))?;
        let Self { file, path, end: start, backend, progress } = *self;
        let make = |range, points: &mut [P]| Ok(P::multiply(backend, &logarithms(range), points)?);
        make_and_write(count, make, |first, points: &[P]| {
            write_at(file, path, cast_slice(points), start + bytes(first))
                .map(|()| progress(bytes(points.len())))
        })?;
        self.end += bytes(count);
        Ok(())
    }
}

fn write_at(file: &File, path: &Path, bytes: &[u8], offset: u64) -> Result<(), SetupError> {
    file.write_all_at(bytes, offset).map_err(|error| SetupError::Write { path: path.into(), error })
}
