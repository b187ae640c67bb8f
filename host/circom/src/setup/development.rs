//! Development keys and powers of tau. One party draws all their secrets, and so could forge proofs.

use std::ops::Range;
use std::path::Path;

use bytemuck::{bytes_of, cast_slice};
use ff::Field;
use proofbay_groth16::powers::PowerTable;
use proofbay_groth16::{Fr, Progress};
use proofbay_keys::{CosetTrapdoor, Multiple, coset_logarithms};
use proofbay_lanes::convert::to_abi;
use proofbay_plugin_api::{FixedBase, G1, G2, Matrix, Scalar};
use rand::rngs::OsRng;
use rayon::prelude::*;

use super::SetupError;
use super::writer::Writer;
use crate::container::{file_head, section};
use crate::ptau::{self, ALPHA_TAU, BETA_G2, BETA_TAU, CONTRIBUTIONS, TAU_G1, TAU_G2};
use crate::r1cs::R1cs;
use crate::zkey::{self, HeaderPoints};
use crate::{FileKind, VerifyingKey};

/// Writes a development key for the `.r1cs` to `target`, whole or not at all. `progress` counts bytes.
///
/// The key has no contribution. A ceremony cannot start from it, since it is not made from powers of tau.
pub fn setup(
    r1cs: &Path,
    target: &Path,
    backend: &dyn FixedBase,
    progress: Progress<'_>,
) -> Result<VerifyingKey, SetupError> {
    let r1cs = R1cs::open(r1cs)?;
    let mut writer = Writer::create(target)?;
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

    let g1_points = 3 * wires - inputs + domain.n;
    let total = g1_points * size_of::<G1>() + wires * size_of::<G2>();
    let progress = &|bytes| progress(bytes, total as u64);
    let (trapdoor, root) = (&trapdoor, domain.coset_root());
    let columns = |matrix| move |wires| trapdoor.columns(matrix, wires);
    let l = |range: Range<usize>| trapdoor.combined(inputs + range.start..inputs + range.end);
    let h = |range| coset_logarithms(domain.n, root, tau, range);
    writer.begin_key(&r1cs, &points)?;
    writer.append(&section(3, cast_slice(&ic)))?;
    writer.multiples::<G1>(backend, (5, wires), columns(Matrix::A), progress)?;
    writer.multiples::<G1>(backend, (6, wires), columns(Matrix::B), progress)?;
    writer.multiples::<G2>(backend, (7, wires), columns(Matrix::B), progress)?;
    writer.multiples::<G1>(backend, (8, wires - inputs), l, progress)?;
    writer.multiples::<G1>(backend, (9, domain.n), h, progress)?;
    // Only a ceremony checks the circuit's hash, so the header's hash stands in for it.
    writer.finish_key(blake2b_simd::blake2b(bytes_of(&points)).as_array())?;
    Ok(verifying_key)
}

/// Writes 2^`power` unprepared powers of tau to `target`, for tests and benchmarks.
pub fn development_powers(
    power: u32,
    target: &Path,
    backend: &dyn FixedBase,
) -> Result<(), SetupError> {
    if power > ptau::MAX_POWER {
        return Err(SetupError::TooManyPowers(power));
    }
    let mut writer = Writer::create(target)?;
    let [alpha, beta, tau] = [(); 3].map(|()| Fr::random(OsRng));
    let powers = &PowerTable::new(tau, 2 << power);
    let times = |factor: Fr| {
        move |range: Range<usize>| -> Vec<Scalar> {
            range.into_par_iter().map(|i| to_abi(powers.get(i) * factor)).collect()
        }
    };
    let (n, quiet) = (1 << power, &|_| ());
    writer.append(&[file_head(b"ptau", 1, 7), ptau::header(power)].concat())?;
    writer.multiples::<G1>(backend, (TAU_G1.id, 2 * n - 1), times(Fr::ONE), quiet)?;
    writer.multiples::<G2>(backend, (TAU_G2.id, n), times(Fr::ONE), quiet)?;
    writer.multiples::<G1>(backend, (ALPHA_TAU.id, n), times(alpha), quiet)?;
    writer.multiples::<G1>(backend, (BETA_TAU.id, n), times(beta), quiet)?;
    writer.multiples::<G2>(backend, (BETA_G2.id, 1), times(beta), quiet)?;
    writer.append(&section(CONTRIBUTIONS, &[0; 4]))?;
    writer.commit()
}
