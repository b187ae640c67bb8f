//! Development keys: a setup by one party, who could forge proofs under its result.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::mpsc;

use bytemuck::cast_slice;
use ff::Field;
use group::UncompressedEncoding;
use proofbay_plugin_api::{FixedBase, G1, G2, Scalar, VariableSet};
use rand::{CryptoRng, RngCore};
use rayon::prelude::*;

use super::layout::{Layout, List};
use super::qap;
use crate::convert::{Point, to_abi};
use crate::powers::powers;
use crate::whole_file::reserve;
use crate::{CompiledCircuit, Fr, Progress};

/// The number of points that one call to the backend computes.
pub(super) const CHUNK: usize = 1 << 20;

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

/// The discrete logarithms of a development key's H and L points.
pub struct Trapdoor {
    tau: Fr,
    first_h: Fr,
    /// For each variable, and zero for the inputs.
    pub(super) l: Vec<Scalar>,
}

impl Trapdoor {
    pub(super) fn h(&self, range: Range<usize>) -> Vec<Scalar> {
        scaled_powers(self.first_h, self.tau, range)
    }
}

/// Writes a `.params` file for `circuit`, and returns the contents of its `.vk` file.
pub fn setup(
    circuit: &CompiledCircuit,
    backend: &dyn FixedBase,
    rng: &mut (impl RngCore + CryptoRng),
    file: &File,
    progress: Progress<'_>,
) -> Result<Vec<u8>, SetupError> {
    setup_with_trapdoor(circuit, backend, rng, file, progress).map(|(vk, _)| vk)
}

/// As [`setup`], and also returns what lets [`prepare`](crate::prepare) take a short cut.
///
/// The names are those of Groth's "On the Size of Pairing-based Non-interactive Arguments".
pub fn setup_with_trapdoor(
    circuit: &CompiledCircuit,
    backend: &dyn FixedBase,
    rng: &mut (impl RngCore + CryptoRng),
    file: &File,
    progress: Progress<'_>,
) -> Result<(Vec<u8>, Trapdoor), SetupError> {
    let circuit = circuit.view();
    let layout = Layout::of(&circuit);
    let writer = KeyWriter { file, backend, progress, bytes: layout.file_bytes() };
    writer.reserve()?;

    // A zero, or a τ in the domain, is not checked for: its probability is below 2⁻²²⁴.
    let [alpha, beta, gamma, delta, tau] = std::array::from_fn(|_| Fr::random(&mut *rng));
    let [gamma_inverse, delta_inverse] = [gamma, delta].map(|x| x.invert().unwrap_or(Fr::ZERO));
    let uvw = qap::evaluate(&circuit, tau);
    let inputs = circuit.inputs as usize;
    if let Some(private) = uvw[inputs..].par_iter().position_first(|sums| *sums == [Fr::ZERO; 3]) {
        return Err(SetupError::Unconstrained(private));
    }

    let mut head = Vec::new();
    head.extend(writer.single::<G1>(alpha)?);
    head.extend(writer.single::<G1>(beta)?);
    head.extend(writer.single::<G2>(beta)?);
    head.extend(writer.single::<G2>(gamma)?);
    head.extend(writer.single::<G1>(delta)?);
    head.extend(writer.single::<G2>(delta)?);
    writer.write(&head, 0)?;

    let combined = |&[u, v, w]: &[Fr; 3], divisor: Fr| to_abi((beta * u + alpha * v + w) * divisor);
    let first_h = (tau.pow_vartime([circuit.domain_size() as u64]) - Fr::ONE) * delta_inverse;
    let mut l: Vec<_> = uvw.par_iter().map(|uvw| combined(uvw, delta_inverse)).collect();
    l[..inputs].fill(Scalar::default());
    let trapdoor = Trapdoor { tau, first_h, l };
    writer.list::<G1>(layout.ic, |range| {
        uvw[range].iter().map(|uvw| combined(uvw, gamma_inverse)).collect()
    })?;
    writer.list::<G1>(layout.h, |range| trapdoor.h(range))?;
    writer.list::<G1>(layout.l, |range| trapdoor.l[inputs..][range].to_vec())?;
    writer.list::<G1>(layout.a, |range| {
        members(&circuit.in_a, range).map(|i| to_abi(uvw[i][0])).collect()
    })?;
    let v = |range| members(&circuit.in_b, range).map(|i| to_abi(uvw[i][1])).collect();
    writer.list::<G1>(layout.b_g1, v)?;
    writer.list::<G2>(layout.b_g2, v)?;

    let mut vk = vec![0; layout.ic.end as usize];
    file.read_exact_at(&mut vk, 0).map_err(|error| writer.failed(error))?;
    Ok((vk, trapdoor))
}

/// `scale`·τⁱ for each i in `range`.
fn scaled_powers(scale: Fr, tau: Fr, range: Range<usize>) -> Vec<Scalar> {
    const RUN: usize = 4096;
    let mut scalars = vec![Scalar::default(); range.len()];
    scalars.par_chunks_mut(RUN).enumerate().for_each(|(run, scalars)| {
        let first = scale * tau.pow_vartime([(range.start + run * RUN) as u64]);
        scalars
            .iter_mut()
            .zip(powers(first, tau))
            .for_each(|(scalar, power)| *scalar = to_abi(power));
    });
    scalars
}

/// The members of `set` whose positions are in `range`.
fn members(set: &VariableSet<'_>, range: Range<usize>) -> impl ParallelIterator<Item = usize> {
    let [first, end] = [range.start + 1, range.end]
        .map(|position| set.ranks.partition_point(|&rank| (rank as usize) < position));
    let variables = (64 * (first - 1)..64 * end).into_par_iter();
    variables.filter(move |&variable| {
        set.position(variable).is_some_and(|position| range.contains(&position))
    })
}

/// A group whose generator a backend can multiply.
trait FixedBaseGroup: Point {
    fn multiply(
        backend: &dyn FixedBase,
        scalars: &[Scalar],
        products: &mut [Self],
    ) -> proofbay_plugin_api::Result<()>;

    /// Replaces the point's bytes with its encoding.
    fn encode(&mut self) {
        let encoding = self.to_affine().to_uncompressed();
        bytemuck::bytes_of_mut(self).copy_from_slice(encoding.as_ref());
    }
}

impl FixedBaseGroup for G1 {
    fn multiply(
        backend: &dyn FixedBase,
        scalars: &[Scalar],
        products: &mut [G1],
    ) -> proofbay_plugin_api::Result<()> {
        backend.multiply_g1(scalars, products)
    }
}

impl FixedBaseGroup for G2 {
    fn multiply(
        backend: &dyn FixedBase,
        scalars: &[Scalar],
        products: &mut [G2],
    ) -> proofbay_plugin_api::Result<()> {
        backend.multiply_g2(scalars, products)
    }
}

struct KeyWriter<'a> {
    file: &'a File,
    backend: &'a dyn FixedBase,
    progress: Progress<'a>,
    bytes: u64,
}

impl KeyWriter<'_> {
    fn reserve(&self) -> Result<(), SetupError> {
        reserve(self.file, self.bytes).map_err(|error| self.failed(error))
    }

    fn single<P: FixedBaseGroup>(&self, scalar: Fr) -> Result<Vec<u8>, SetupError> {
        let mut point = [P::zeroed()];
        P::multiply(self.backend, &[to_abi(scalar)], &mut point)?;
        point[0].encode();
        Ok(cast_slice(&point).to_vec())
    }

    /// Writes the multiples of the generator by `scalars`. One chunk goes to the disk while the
    /// backend makes the next.
    fn list<P: FixedBaseGroup>(
        &self,
        list: List,
        scalars: impl Fn(Range<usize>) -> Vec<Scalar>,
    ) -> Result<(), SetupError> {
        self.write(&(list.count as u32).to_be_bytes(), list.count_offset())?;
        let file = self.file;
        let progress = self.progress;
        let total = self.bytes;
        let (send_full, full) = mpsc::channel::<(u64, Vec<P>)>();
        let (send_empty, empty) = mpsc::channel();
        (0..3).for_each(|_| drop(send_empty.send(Vec::new())));
        std::thread::scope(|scope| {
            let disk = scope.spawn(move || {
                full.into_iter().try_for_each(|(offset, points)| {
                    let bytes = size_of_val(&points[..]) as u64;
                    file.write_all_at(cast_slice(&points), offset)?;
                    // This starts the write-back of the dirty pages, so they do not pile up.
                    let _ = rustix::fs::fadvise(
                        file,
                        offset,
                        bytes.try_into().ok(),
                        rustix::fs::Advice::DontNeed,
                    );
                    progress(bytes, total);
                    drop(send_empty.send(points));
                    Ok(())
                })
            });
            // If a write fails, the disk thread ends and closes `empty`. That ends this loop, and
            // `join` returns the error.
            for (first, mut points) in (0..list.count).step_by(CHUNK).zip(&empty) {
                let scalars = scalars(first..list.count.min(first + CHUNK));
                points.resize(scalars.len(), P::zeroed());
                if let Err(error) = P::multiply(self.backend, &scalars, &mut points) {
                    drop(send_full);
                    return Err(error.into());
                }
                points.par_iter_mut().for_each(P::encode);
                drop(send_full.send((list.start + (first * size_of::<P>()) as u64, points)));
            }
            drop(send_full);
            disk.join().expect("writing does not panic").map_err(|error| self.failed(error))
        })
    }

    fn write(&self, bytes: &[u8], offset: u64) -> Result<(), SetupError> {
        self.file.write_all_at(bytes, offset).map_err(|error| self.failed(error))
    }

    fn failed(&self, error: io::Error) -> SetupError {
        SetupError::Write { bytes: self.bytes, error }
    }
}
