//! The key with which a circuit's ceremony starts, as `snarkjs groth16 setup` makes it.
//!
//! γ and δ are 1. Each query is a sparse product of a matrix with a Lagrange basis of the powers.

use std::path::Path;

use blstrs::{G1Affine, G2Affine};
use bytemuck::{cast_slice, zeroed_vec};
use group::prime::PrimeCurveAffine;
use proofbay_groth16::Progress;
use proofbay_keys::{Element, GroupOps};
use proofbay_lanes::convert::Point;
use proofbay_plugin_api::{G1, G2, Matrix};

use super::circuit_hash::CircuitHash;
use super::writer::Writer;
use super::{Groups, SetupError, pieces};
use crate::VerifyingKey;
use crate::curve::OnCurve;
use crate::error::{Damage, FileError};
use crate::ptau::{ALPHA_TAU, BETA_G2, BETA_TAU, Ptau, Series, TAU_G1, TAU_G2};
use crate::r1cs::R1cs;
use crate::rows::Domain;
use crate::zkey::{self, HeaderPoints};

/// The steps that `progress` counts: one for reading the matrices, six for their products with a Lagrange
/// basis, and one for H.
const STEPS: u64 = 8;

/// Writes the key for a `.r1cs` from prepared powers of tau to `target`, whole or not at all.
///
/// Anyone can forge proofs under the key until it has a contribution. Only the powers that the circuit
/// needs are read.
pub fn setup_from_powers(
    r1cs: &Path,
    powers: &Path,
    target: &Path,
    groups: Groups<'_>,
    progress: Progress<'_>,
) -> Result<VerifyingKey, SetupError> {
    let (r1cs, ptau) = (R1cs::open(r1cs)?, Ptau::open(powers)?);
    let domain = r1cs.domain();
    ptau.check_serves(domain.n)?;
    let writer = Writer::create(target)?;
    let compiled = r1cs.compile()?;
    let circuit = &compiled.view();
    let step = || progress(1, STEPS);

    let one = G2::from_affine(&G2Affine::generator());
    let points = HeaderPoints {
        alpha: ptau.powers(ALPHA_TAU, 0..1)?[0],
        beta_g1: ptau.powers(BETA_TAU, 0..1)?[0],
        beta: ptau.powers(BETA_G2, 0..1)?[0],
        gamma: one,
        delta_g1: G1::from_affine(&G1Affine::generator()),
        delta: one,
    };
    let mut key = HashedKey { writer, hash: CircuitHash::new(&points) };
    key.writer.begin_key(&r1cs, &points)?;
    step();

    let tau = basis(&ptau, TAU_G1, domain)?;
    let add = |sums: &mut [G1], matrix, rows: &[G1]| {
        GroupOps(groups.g1).add_columns(sums, circuit, matrix, rows).map(|()| step())
    };
    let mut query = zeroed_vec(r1cs.wires);
    add(&mut query, Matrix::A, &basis(&ptau, BETA_TAU, domain)?)?;
    add(&mut query, Matrix::B, &basis(&ptau, ALPHA_TAU, domain)?)?;
    add(&mut query, Matrix::C, &tau)?;
    let (ic, l) = query.split_at(r1cs.inputs);
    let verifying_key = zkey::verifying_key(&points, ic).map_err(|damage| ptau.error(damage))?;
    key.query(3, ic)?;
    key.h(&ptau, domain.n)?;
    step();
    key.query(8, l)?;
    for (id, matrix) in [(5, Matrix::A), (6, Matrix::B)] {
        query.fill(G1::default());
        add(&mut query, matrix, &tau)?;
        key.query(id, &query)?;
    }
    drop((query, tau));

    let (mut query, tau) = (zeroed_vec(r1cs.wires), basis(&ptau, TAU_G2, domain)?);
    GroupOps(groups.g2).add_columns(&mut query, circuit, Matrix::B, &tau)?;
    step();
    key.query(7, &query)?;
    key.writer.finish_key(&key.hash.finish())?;
    Ok(verifying_key)
}

/// Reads a series in the Lagrange basis of a domain, and permutes it into the order of the compiled circuit's
/// rows.
fn basis<P: OnCurve + Element>(
    ptau: &Ptau,
    series: Series<P>,
    domain: Domain,
) -> Result<Vec<P>, FileError> {
    let mut rows = zeroed_vec::<P>(domain.n);
    for range in pieces(domain.n) {
        for (constraint, point) in range.clone().zip(ptau.lagrange(series, domain.n, range)?) {
            rows[domain.row(constraint)] = point;
        }
    }
    // The Lagrange polynomials add up to 1, so these points must add up to the series's first point.
    if P::add_all(P::zeroed().lift(), &rows) != ptau.powers(series, 0..1)?[0].lift() {
        let cause = format!("section {} does not fit section {}", series.lagrange_id(), series.id);
        return Err(ptau.error(Damage::Malformed(cause)));
    }
    Ok(rows)
}

/// A key's file, with the hash of what has been written.
struct HashedKey<'a> {
    writer: Writer<'a>,
    hash: CircuitHash,
}

impl HashedKey<'_> {
    fn query<P: OnCurve>(&mut self, id: u32, points: &[P]) -> Result<(), SetupError> {
        self.hash.query(points);
        self.writer.begin_points::<P>(id, points.len())?;
        self.writer.append_computed(points)
    }

    /// Writes and hashes H. Its points are those with odd indices in the Lagrange basis for a domain of 2n
    /// points.
    fn h(&mut self, ptau: &Ptau, n: usize) -> Result<(), SetupError> {
        self.writer.begin_points::<G1>(9, n)?;
        for range in pieces(n) {
            let pairs = ptau.lagrange(TAU_G1, 2 * n, 2 * range.start..2 * range.end)?;
            self.writer.append(cast_slice(&Vec::from_iter(pairs.chunks(2).map(|pair| pair[1]))))?;
        }
        Ok(self.hash.h(ptau, n)?)
    }
}
