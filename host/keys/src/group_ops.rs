//! The two operations on points from which a ceremony's key is made: an inverse NTT, and a sparse product.

use group::Curve;
use group::prime::PrimeCurveAffine;
use proofbay_groth16::powers::one_over;
use proofbay_groth16::{Fr, Progress};
use proofbay_lanes::convert::{Point, from_abi};
use proofbay_plugin_api::{Butterflies, Circuit, Error, ErrorClass, Matrix, Result, Scalar};
use rand::Rng;

use crate::derive::{Arithmetic, Element};

/// A backend's butterflies in one group. The host computes one butterfly of each call again.
#[derive(Clone, Copy)]
pub struct GroupOps<'a, P>(pub &'a dyn Butterflies<P>);

impl<P> GroupOps<'_, P>
where
    P: Element + Point<Affine: PrimeCurveAffine<Scalar = Fr>>,
{
    /// Turns the multiples of a point by τ⁰, τ¹, … into its multiples by the Lagrange polynomials at τ, in
    /// the order of the ABI's rows. Their number is a power of two. `progress` counts butterflies.
    pub fn lagrange(&self, mut powers: Vec<P>, progress: Progress<'_>) -> Result<Vec<P>> {
        let apply = |x: &mut [P], y: &mut [P], twiddles: &[Scalar]| self.apply(x, y, twiddles);
        let n = powers.len();
        let weight = one_over(n);
        Arithmetic(&apply).scale(&mut powers, |_| weight)?;
        Arithmetic(&apply).backward(powers, n, progress)
    }

    /// Adds to each variable's point in `sums` the points of the `rows`, each times the variable's
    /// coefficient in that row of a matrix.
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
        match [x[i], y[i]] == expected {
            true => Ok(()),
            false => Err(Error::new(
                ErrorClass::INTERNAL,
                "a butterfly is wrong; test the backend with proofbay-conformance, or use another",
            )),
        }
    }
}
