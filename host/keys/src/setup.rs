//! Development keys: a setup by one party, who could forge proofs under its result.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use bytemuck::{Zeroable, cast_slice};
use group::UncompressedEncoding;
use proofbay_groth16::{CompiledCircuit, Progress};
use proofbay_lanes::convert::Point;
use proofbay_plugin_api::{Circuit, FixedBase, G1, G2, Scalar};
use rand::{CryptoRng, RngCore};
use rayon::prelude::*;
use rustix::fs::Advice;

use crate::Trapdoor;
use crate::disk::reserve;
use crate::layout::{Layout, List};
use crate::multiples::{Multiple, make_and_write};

/// Why a key could not be made.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    /// The key would hold a point at infinity, which bellperson refuses.
    #[error("private variable {0} is in no constraint")]
    Unconstrained(usize),
    /// The backend failed.
    #[error("the backend could not make the points: {0}")]
    Backend(#[from] proofbay_plugin_api::Error),
    /// The file could not be written.
    #[error("cannot write a key of {bytes} bytes: {error}")]
    Write {
        /// The length of the whole key.
        bytes: u64,
        /// The operating system's error.
        error: io::Error,
    },
}

/// Writes a `.params` file for `circuit`, and returns the contents of its `.vk` file and its
/// trapdoor. With the trapdoor, [`prepare`](crate::prepare) can derive the key without the slow
/// NTTs over points.
pub fn setup(
    circuit: &CompiledCircuit,
    backend: &dyn FixedBase,
    rng: &mut (impl RngCore + CryptoRng),
    file: &File,
    progress: Progress<'_>,
) -> Result<(Vec<u8>, Trapdoor), SetupError> {
    let circuit = &circuit.view();
    let layout = Layout::of(circuit);
    let writer = KeyWriter { file, progress, bytes: layout.file_bytes() };
    reserve(file, writer.bytes).map_err(|error| writer.failed(error))?;

    let trapdoor = Trapdoor::draw(circuit, rng)?;
    let vk = verifying_key(&trapdoor, circuit, backend)?;
    writer.write(&vk, 0)?;
    writer.list::<G1>(backend, layout.h, |range| trapdoor.h(circuit, range))?;
    writer.list::<G1>(backend, layout.l, |range| trapdoor.l(circuit, range))?;
    writer.list::<G1>(backend, layout.a, |range| trapdoor.a(circuit, range))?;
    writer.list::<G1>(backend, layout.b_g1, |range| trapdoor.b(circuit, range))?;
    writer.list::<G2>(backend, layout.b_g2, |range| trapdoor.b(circuit, range))?;
    Ok((vk, trapdoor))
}

/// The contents of a `.vk` file, with which the `.params` begins too.
pub(crate) fn verifying_key(
    trapdoor: &Trapdoor,
    circuit: &Circuit<'_>,
    backend: &dyn FixedBase,
) -> proofbay_plugin_api::Result<Vec<u8>> {
    let g1 = |secret| G1::single(backend, secret).map(|point| encoded(&mut [point]).to_vec());
    let g2 = |secret| G2::single(backend, secret).map(|point| encoded(&mut [point]).to_vec());
    let &Trapdoor { alpha, beta, gamma, delta, .. } = trapdoor;
    let mut key = [g1(alpha)?, g1(beta)?, g2(beta)?, g2(gamma)?, g1(delta)?, g2(delta)?].concat();
    let mut ic = vec![G1::zeroed(); circuit.inputs as usize];
    backend.multiply_g1(&trapdoor.ic(ic.len()), &mut ic)?;
    key.extend(circuit.inputs.to_be_bytes());
    key.extend(encoded(&mut ic));
    Ok(key)
}

/// Replaces each point's bytes with its encoding.
fn encoded<P: Point>(points: &mut [P]) -> &[u8] {
    points.par_iter_mut().for_each(|point| {
        let encoding = point.to_affine().to_uncompressed();
        bytemuck::bytes_of_mut(point).copy_from_slice(encoding.as_ref());
    });
    cast_slice(points)
}

struct KeyWriter<'a> {
    file: &'a File,
    progress: Progress<'a>,
    /// The length of the whole key.
    bytes: u64,
}

impl KeyWriter<'_> {
    /// Writes the multiples of the generator by `scalars`.
    fn list<P: Multiple>(
        &self,
        backend: &dyn FixedBase,
        list: List,
        scalars: impl Fn(Range<usize>) -> Vec<Scalar>,
    ) -> Result<(), SetupError> {
        self.write(&(list.count as u32).to_be_bytes(), list.count_offset())?;
        let make = |range, points: &mut [P]| {
            P::multiply(backend, &scalars(range), points)?;
            encoded(points);
            Ok(())
        };
        make_and_write(list.count, make, |first, points| {
            self.write(cast_slice(points), list.start + (first * size_of::<P>()) as u64)
        })
    }

    fn write(&self, part: &[u8], offset: u64) -> Result<(), SetupError> {
        self.file.write_all_at(part, offset).map_err(|error| self.failed(error))?;
        let bytes = part.len() as u64;
        // This starts the write-back of the dirty pages, so they do not pile up.
        let _ = rustix::fs::fadvise(self.file, offset, bytes.try_into().ok(), Advice::DontNeed);
        (self.progress)(bytes, self.bytes);
        Ok(())
    }

    fn failed(&self, error: io::Error) -> SetupError {
        SetupError::Write { bytes: self.bytes, error }
    }
}
