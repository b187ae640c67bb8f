//! Keys whose discrete logarithms are known, so that field arithmetic alone gives the expected proof.
//!
//! Computing that proof needs no MSM, no NTT and no file, so it works at any size.

mod lagrange;
mod powers;
mod query;

use std::io::{BufWriter, Write};
use std::sync::Arc;

use anyhow::{Result, ensure};
use bellperson::groth16::{Parameters, VerifyingKey};
use blstrs::{Bls12, G1Affine, G2Affine};
use ff::Field;
use group::prime::PrimeCurveAffine;
use proofbay_backend_common::{Curve, fr};
use proofbay_groth16::{CompiledCircuit, Fr, PackedWitness};
use proofbay_keys::{KeyMaterial, ProvingKey};
use proofbay_plugin_api::{Basis, Matrix, Points, Proof, Value, VariableSet, Witness};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use tempfile::TempPath;

pub(crate) use self::lagrange::Lagrange;
pub(crate) use self::query::{BUILT_IN, Generated, Query, multiple};
use crate::KeyPoints;
use crate::difference::difference;

/// How a key is handed to a backend.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Plain,
    /// Plain, and in a `.params` file too.
    File,
    Derived,
    Coset,
}

/// A key together with the discrete logarithms of its points.
///
/// In plain form, point j of H is (τʲ + σʲ)·G. In derived form, H is G times the weights of [`Lagrange`]
/// at τ. In coset form, H is G times the weights for the coset.
pub(crate) struct KnownKey {
    pub(crate) material: Arc<KeyMaterial>,
    /// τ and σ.
    roots: [Lagrange; 2],
    alpha: Fr,
    beta: Fr,
    /// L, A and B.
    queries: [Query; 3],
    _file: Option<TempPath>,
}

impl KnownKey {
    pub(crate) fn new(
        circuit: CompiledCircuit,
        sort: KeyPoints,
        form: Form,
        seed: u64,
    ) -> Result<Self> {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let shape = circuit.view();
        let variables = shape.variables as usize;
        let [alpha, beta] = [(); 2].map(|()| Fr::random(&mut *rng));
        let roots = powers::draw(shape.domain_size(), rng);
        let queries = [(); 3].map(|()| Query::new(variables, sort, rng));
        // A derived key's L query gets a random three quarters of the variables, inputs included.
        let word = |first: usize| {
            (rng.r#gen::<u64>() | rng.r#gen::<u64>())
                & u64::MAX >> (first + 64).saturating_sub(variables)
        };
        let words = (0..variables).step_by(64).filter(|_| form == Form::Derived);
        let words = Vec::from_iter(words.map(word));
        let mut ranks = vec![0; words.len()];
        proofbay_groth16::layout::rank(&words, &mut ranks);
        let basis = match form {
            Form::Derived => {
                Basis::Derived(VariableSet { words: words[..].into(), ranks: ranks[..].into() })
            }
            Form::Coset => Basis::Coset,
            Form::Plain | Form::File => Basis::Plain,
        };

        let points =
            ProvingKey::generate(&shape, basis, |[alpha_point, h, l, a], [beta_point, b]| {
                (alpha_point[0], beta_point[0]) = (multiple(alpha), multiple(beta));
                match form {
                    Form::Derived => Generated::fill(h, |rows| roots[0].weights(rows)),
                    Form::Coset => {
                        let coset = roots[0].on_coset();
                        Generated::fill(h, |positions| coset.weights(positions));
                    }
                    _ => powers::fill(h, &roots),
                }
                queries[0].fill(l);
                queries[1].fill(a);
                queries[2].fill(b);
            })?;
        let file =
            (form == Form::File).then(|| write_file(points.view(), shape.inputs)).transpose()?;
        let path = file.as_deref().map(Into::into).unwrap_or_default();
        let material = Arc::new(KeyMaterial { circuit, points, path });
        Ok(Self { material, roots, alpha, beta, queries, _file: file })
    }

    /// The expected proof. `witness` must satisfy the circuit, unless this is a coset key, which defines
    /// a proof for any witness.
    pub(crate) fn proof(&self, witness: &PackedWitness) -> Proof {
        let (circuit, z) = (self.material.circuit.view(), witness.view());
        let l_density = self.material.points.l_density();
        let sum = |query: &Query, position: &(dyn Fn(usize) -> Option<usize> + Sync)| -> Fr {
            let term = |i| times(&z, i, || Some(query.logarithm(position(i)?)));
            (0..circuit.variables as usize).into_par_iter().filter_map(term).sum()
        };
        let [l, a, b] = &self.queries;
        let l = sum(l, &|i| {
            l_density.map_or(i.checked_sub(circuit.inputs as usize), |set| set.position(i))
        });
        let a = sum(a, &|i| circuit.in_a.position(i));
        let b = sum(b, &|i| circuit.in_b.position(i));

        let row = |row, matrix| {
            // A derived key leaves A's constant column out.
            let is_counted = |&(variable, _): &(usize, usize)| {
                variable > 0 || matrix != Matrix::A || l_density.is_none()
            };
            let entries = circuit.entries(row, matrix).filter(is_counted);
            entries
                .filter_map(|(variable, k)| {
                    times(&z, variable, || Some(fr(circuit.coefficients[k])))
                })
                .sum()
        };
        let product = |at: &Lagrange| {
            at.product(circuit.rows as usize, |i| [row(i, Matrix::A), row(i, Matrix::B)])
        };
        let h = match self.material.points.basis(&circuit) {
            Basis::Plain => self.roots.iter().map(|at| product(at).quotient).sum(),
            Basis::Derived(_) => product(&self.roots[0]).weighted_derivative,
            Basis::Coset => self.roots[0].weighted_on_coset(product(&self.roots[0]).quotient),
        };
        Proof { a: multiple(self.alpha + a), b: multiple(self.beta + b), c: multiple(l + h) }
    }
}

/// A variable's value times `factor`. The result is `None` if the value is zero or `factor` gives `None`.
fn times(
    witness: &Witness<'_>,
    variable: usize,
    factor: impl FnOnce() -> Option<Fr>,
) -> Option<Fr> {
    match witness.get(variable) {
        Value::Zero => None,
        Value::One => factor(),
        Value::Wide(value) => Some(fr(value) * factor()?),
    }
}

/// Fails unless `proof` equals `expected`, and shows the points that differ. `judge` says in the message
/// where `expected` came from, as in "bellperson's".
pub(crate) fn compare(proof: &Proof, expected: &Proof, judge: &str) -> Result<()> {
    let points = [
        ("A", difference("A", &expected.a, &proof.a)),
        ("B", difference("B", &expected.b, &proof.b)),
        ("C", difference("C", &expected.c, &proof.c)),
    ];
    let wrong = points.into_iter().filter_map(|(name, values)| Some((name, values?)));
    let (names, values): (Vec<_>, String) = wrong.unzip();
    ensure!(names.is_empty(), "the proof differs from {judge} in {}{values}", names.join(" and "));
    Ok(())
}

/// Writes the key to a temporary `.params` file. The points that a proof with r = s = 0 never uses are
/// filled in with the generators.
fn write_file(points: Points<'_>, inputs: u32) -> Result<TempPath> {
    let (g1, g2) = (G1Affine::generator(), G2Affine::generator());
    let [h, l, a] = [points.h, points.l, points.a]
        .map(|query| Arc::new(query.iter().map(Curve::to_affine).collect()));
    let vk = VerifyingKey::<Bls12> {
        alpha_g1: points.alpha.to_affine(),
        beta_g1: g1,
        beta_g2: points.beta.to_affine(),
        gamma_g2: g2,
        delta_g1: g1,
        delta_g2: g2,
        ic: vec![g1; inputs as usize],
    };
    let b_g2 = Arc::new(points.b.iter().map(Curve::to_affine).collect());
    let (file, path) = tempfile::NamedTempFile::new()?.into_parts();
    let mut file = BufWriter::new(file);
    Parameters { vk, h, l, a, b_g1: vec![g1; points.b.len()].into(), b_g2 }.write(&mut file)?;
    Ok(file.flush().map(|()| path)?)
}
