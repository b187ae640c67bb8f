//! The two operations on points from which a ceremony's key is made: an inverse NTT, and a sparse product.

use group::Curve;
use group::prime::PrimeCurveAffine;
use proofbay_groth16::powers::one_over;
use proofbay_groth16::{Fr, Progress};
use proofbay_lanes::convert::{Point, from_abi, to_abi};
use proofbay_plugin_api::{Butterflies, Circuit, Error, ErrorClass, Matrix, Result, Scalar};
use rand::Rng;
use rayon::prelude::*;

use crate::derive::{Arithmetic, Element};

/// A linear combination is computed in parts of this many points, because each part must be copied.
const DOT_PART: usize = 1 << 21;

/// A backend's butterflies in one group, G1 or G2. As a spot check, the host recomputes one random
/// butterfly of each call.
#[derive(Clone, Copy)]
pub struct GroupOps<'a, P>(pub &'a dyn Butterflies<P>);

impl<P> GroupOps<'_, P>
where
    P: Element + Point<Affine: PrimeCurveAffine<Scalar = Fr>>,
{
    /// Converts `powers`, the multiples of a point by τ⁰, τ¹, …, into the point's multiples by the
    /// Lagrange polynomials at τ, in the order of the ABI's rows. The length of `powers` must be a
    /// power of two. `progress` counts butterflies.
    ///
    /// A random linear combination checks the whole result.
    pub fn lagrange(&self, mut powers: Vec<P>, progress: Progress<'_>) -> Result<Vec<P>> {
        let apply = |x: &mut [P], y: &mut [P], twiddles: &[Scalar]| self.apply(x, y, twiddles);
        let n = powers.len();
        let weight = one_over(n);
        let points = Arithmetic(&apply);
        let dot = |vector: &[P], factor: &(dyn Fn(usize) -> Fr + Sync)| -> Result<P::Sum> {
            let parts = (0..).step_by(DOT_PART).zip(vector.chunks(DOT_PART));
            parts.map(|(first, part)| points.dot(part.into(), |i| factor(first + i))).sum()
        };

        // The transform's matrix is symmetric, so for a random r, Σ rₖ·rowsₖ = Σ INTT(r)ⱼ·powersⱼ.
        let r: Vec<u64> =
            (0..n).into_par_iter().map_init(rand::thread_rng, |rng, _| rng.r#gen()).collect();
        let scaled_r = r.par_iter().map(|&r| to_abi(Fr::from(r) * weight)).collect();
        let factors = Arithmetic::SCALARS.backward(scaled_r, n, &|_, _| ())?;
        let expected = dot(&powers, &|j| from_abi(factors[j]))?;
        drop(factors);

        points.scale(&mut powers, |_| weight)?;
        let rows = points.backward(powers, n, progress)?;
        if dot(&rows, &|k| r[k].into())? == expected { Ok(rows) } else { Err(wrong_butterfly()) }
    }

    /// Adds Mᵀ·`rows` to `sums`, where M is the circuit's `matrix`. That is, each variable's point
    /// in `sums` gains the point of each row, times the variable's coefficient in that row.
    pub fn add_columns(
        &self,
        sums: &mut [P],
        circuit: &Circuit<'_>,
        matrix: Matrix,
        rows: &[P],
    ) -> Result<()> {
        let apply = |x: &mut [P], y: &mut [P], twiddles: &[Scalar]| self.apply(x, y, twiddles);
        Arithmetic(&apply).fold(circuit, sums, matrix, rows)
    }

    fn apply(&self, x: &mut [P], y: &mut [P], twiddles: &[Scalar]) -> Result<()> {
        if x.is_empty() {
            return Ok(());
        }
        let i = rand::thread_rng().gen_range(0..x.len());
        let first = x[i].to_affine().to_curve();
        let product = y[i].to_affine() * from_abi(twiddles[i]);
        let expected = [first + product, first - product].map(|it| P::from_affine(&it.to_affine()));
        self.0.apply(x, y, twiddles)?;
        if [x[i], y[i]] == expected { Ok(()) } else { Err(wrong_butterfly()) }
    }
}

fn wrong_butterfly() -> Error {
    Error::new(
        ErrorClass::INTERNAL,
        "a butterfly is wrong, so the backend is faulty or a point is outside its group; test the backend with proofbay-conformance, and the powers with `snarkjs powersoftau verify`",
    )
}
