//! Writing an arkworks key as a `.params` file.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use ark_bls12_381::{Bls12_381, G1Affine};
use ark_ec::AffineRepr;
use ark_groth16::ProvingKey;
use proofbay_groth16::{OutputKind, WholeFile};

use crate::{CompiledCircuit, Error};

/// Why [`write_key`] wrote no file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the variants mean")]
pub enum WriteKeyError {
    #[error(
        "the key's {query} has {found} points where the circuit needs {expected}; give the key that ark-groth16's default setup made for this circuit"
    )]
    Count { query: &'static str, found: usize, expected: usize },
    #[error(
        "point {index} of the key's {query} does not fit the circuit's use of that variable; give the key that ark-groth16's default setup made for this circuit"
    )]
    Density { query: &'static str, index: usize },
    #[error("cannot write the key to {path:?}: {error}")]
    Write { path: PathBuf, error: io::Error },
}

/// Writes `circuit`'s key as a file for [`Prover::load_compiled`](crate::Prover::load_compiled). The file
/// is written whole or not at all. An existing file is replaced only if it holds the same key.
///
/// arkworks keeps a point at infinity for each variable that a matrix does not use, but a `.params` file
/// holds no such points. So they are left out of the A and B queries. The L query must keep its length:
/// there, a variable that is in no row gets the generator, and the prover uses 0 as that variable's
/// value.
pub fn write_key(
    circuit: &CompiledCircuit,
    key: &ProvingKey<Bls12_381>,
    path: impl AsRef<Path>,
) -> Result<(), Error> {
    check(circuit, key)?;
    let path = path.as_ref();
    Ok(write(key, path).map_err(|error| WriteKeyError::Write { path: path.into(), error })?)
}

fn check(circuit: &CompiledCircuit, key: &ProvingKey<Bls12_381>) -> Result<(), WriteKeyError> {
    let unused = circuit.unused_variables();
    let circuit = circuit.view();
    let inputs = circuit.inputs as usize;
    let variables = circuit.variables as usize;
    let has_a_point = |variable| circuit.in_a.position(variable).is_some();
    let has_b_point = |variable| circuit.in_b.position(variable).is_some();
    let has_l_point = |private| unused.binary_search(&(inputs + private)).is_err();
    check_query("gamma_abc_g1", &key.vk.gamma_abc_g1, inputs, |_| true)?;
    check_query("h_query", &key.h_query, circuit.domain_size() - 1, |_| true)?;
    check_query("l_query", &key.l_query, variables - inputs, has_l_point)?;
    check_query("a_query", &key.a_query, variables, has_a_point)?;
    check_query("b_g1_query", &key.b_g1_query, variables, has_b_point)?;
    check_query("b_g2_query", &key.b_g2_query, variables, has_b_point)
}

fn check_query(
    query: &'static str,
    points: &[impl AffineRepr],
    expected: usize,
    is_finite: impl Fn(usize) -> bool,
) -> Result<(), WriteKeyError> {
    if points.len() != expected {
        return Err(WriteKeyError::Count { query, found: points.len(), expected });
    }
    match (0..expected).find(|&index| points[index].is_zero() == is_finite(index)) {
        Some(index) => Err(WriteKeyError::Density { query, index }),
        None => Ok(()),
    }
}

fn write(key: &ProvingKey<Bls12_381>, path: &Path) -> io::Result<()> {
    let mut alpha = Vec::new();
    write_points(&mut alpha, [key.vk.alpha_g1])?;
    let mut start = vec![0; alpha.len()];
    let is_same =
        File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == alpha;
    let kind =
        OutputKind { name: "this key", recognises: if is_same { |_| true } else { |_| false } };
    let whole = WholeFile::create_output(path, kind)?;
    let mut file = BufWriter::new(whole.file());
    write_points(&mut file, [key.vk.alpha_g1, key.beta_g1])?;
    write_points(&mut file, [key.vk.beta_g2, key.vk.gamma_g2])?;
    write_points(&mut file, [key.delta_g1])?;
    write_points(&mut file, [key.vk.delta_g2])?;
    write_list(&mut file, finite(&key.vk.gamma_abc_g1))?;
    write_list(&mut file, finite(&key.h_query))?;
    let or_generator =
        |point: &G1Affine| if point.is_zero() { G1Affine::generator() } else { *point };
    write_list(&mut file, key.l_query.iter().map(or_generator))?;
    write_list(&mut file, finite(&key.a_query))?;
    write_list(&mut file, finite(&key.b_g1_query))?;
    write_list(&mut file, finite(&key.b_g2_query))?;
    file.flush()?;
    drop(file);
    whole.commit()
}

fn finite<P: AffineRepr>(points: &[P]) -> impl Iterator<Item = P> + Clone {
    points.iter().copied().filter(|point| !point.is_zero())
}

fn write_list(
    file: &mut impl Write,
    points: impl Iterator<Item = impl AffineRepr> + Clone,
) -> io::Result<()> {
    file.write_all(&(points.clone().count() as u32).to_be_bytes())?;
    write_points(file, points)
}

/// `ark_bls12_381` uses Zcash's encoding of points, as a `.params` file does.
fn write_points<P: AffineRepr>(
    file: &mut impl Write,
    points: impl IntoIterator<Item = P>,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    points.into_iter().try_for_each(|point| {
        bytes.clear();
        point.serialize_uncompressed(&mut bytes).expect("a vector takes any bytes");
        file.write_all(&bytes)
    })
}
