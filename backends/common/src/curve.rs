//! G1 and G2 behind one trait, with blst's arithmetic on the ABI's words.

use blst::{blst_fp, blst_fp2, blst_fr, blst_p1, blst_p1_affine, blst_p2, blst_p2_affine};
use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective};
use bytemuck::Pod;
use group::{Curve as _, Group};
use proofbay_plugin_api::{G1, G2, Points, Proof, Scalar};

use proofbay_lanes::in_lanes;

use crate::chords::{Addition, add_batch};
use crate::{Field, Fr};

/// The ABI's scalar as blstrs's.
#[inline]
pub fn fr(scalar: Scalar) -> Fr {
    blst_fr { l: scalar.0 }.into()
}

/// blstrs's scalar as the ABI's.
#[inline]
pub fn scalar(fr: Fr) -> Scalar {
    Scalar(blst_fr::from(fr).l)
}

/// Builds a proof by adding α and β. `a` and `b` are the MSMs over the A and B queries, and `c` is
/// the sum of those over L and H.
pub fn assemble(points: &Points<'_>, a: G1Projective, b: G2Projective, c: G1Projective) -> Proof {
    Proof {
        a: G1::from_group(a + points.alpha.to_affine()),
        b: G2::from_group(b + points.beta.to_affine()),
        c: G1::from_group(c),
    }
}

/// An affine point as the ABI holds it.
pub trait Curve: Pod + PartialEq + Send + Sync {
    /// The field of its coordinates.
    type Field: Field;
    /// blstrs's projective point.
    type Group: group::Curve<Scalar = Fr>;

    /// Its coordinates.
    fn xy(&self) -> (&Self::Field, &Self::Field);
    /// Its coordinates, mutably.
    fn xy_mut(&mut self) -> (&mut Self::Field, &mut Self::Field);
    /// blstrs's affine point.
    fn to_affine(&self) -> <Self::Group as group::Curve>::AffineRepr;
    /// Converts from blstrs's projective point.
    fn from_group(point: Self::Group) -> Self;
    /// The point with these Jacobian coordinates, which is at infinity if the last is zero.
    fn jacobian(xyz: [Self::Field; 3]) -> Self::Group;

    /// Whether it is the point at infinity.
    #[inline]
    fn is_infinity(&self) -> bool {
        bytemuck::cast_slice::<_, u64>(bytemuck::bytes_of(self)).iter().all(|&word| word == 0)
    }

    /// Replaces it with its opposite.
    #[inline]
    fn negate(&mut self) {
        self.xy_mut().1.subtract_from(&bytemuck::Zeroable::zeroed());
    }

    /// A batch of additions into distinct sums. G1 and G2 do them in vector lanes.
    #[doc(hidden)]
    fn add_batch(sums: &mut [Self], points: &[Self], additions: &[Addition]) {
        add_batch::<Self::Field, Self>(sums, points, additions);
    }
}

impl Curve for G1 {
    type Field = [u64; 6];
    type Group = G1Projective;

    fn xy_mut(&mut self) -> (&mut Self::Field, &mut Self::Field) {
        (&mut self.x, &mut self.y)
    }

    fn xy(&self) -> (&Self::Field, &Self::Field) {
        (&self.x, &self.y)
    }

    fn to_affine(&self) -> G1Affine {
        let mut point = G1Affine::default();
        *point.as_mut() = blst_p1_affine { x: blst_fp { l: self.x }, y: blst_fp { l: self.y } };
        point
    }

    fn add_batch(sums: &mut [Self], points: &[Self], additions: &[Addition]) {
        in_lanes!(add_batch::<Self::Field, Self>(sums, points, additions));
    }

    fn jacobian(xyz: [Self::Field; 3]) -> G1Projective {
        let [x, y, z] = xyz.map(|l| blst_fp { l });
        let mut point = G1Projective::identity();
        *point.as_mut() = blst_p1 { x, y, z };
        point
    }

    fn from_group(point: G1Projective) -> Self {
        let blst_p1_affine { x, y } = *point.to_affine().as_ref();
        Self { x: x.l, y: y.l }
    }
}

impl Curve for G2 {
    type Field = [[u64; 6]; 2];
    type Group = G2Projective;

    fn xy_mut(&mut self) -> (&mut Self::Field, &mut Self::Field) {
        (&mut self.x, &mut self.y)
    }

    fn xy(&self) -> (&Self::Field, &Self::Field) {
        (&self.x, &self.y)
    }

    fn to_affine(&self) -> G2Affine {
        let [x, y] = [self.x, self.y].map(fp2);
        let mut point = G2Affine::default();
        *point.as_mut() = blst_p2_affine { x, y };
        point
    }

    fn add_batch(sums: &mut [Self], points: &[Self], additions: &[Addition]) {
        in_lanes!(add_batch::<Self::Field, Self>(sums, points, additions));
    }

    fn jacobian(xyz: [Self::Field; 3]) -> G2Projective {
        let [x, y, z] = xyz.map(fp2);
        let mut point = G2Projective::identity();
        *point.as_mut() = blst_p2 { x, y, z };
        point
    }

    fn from_group(point: G2Projective) -> Self {
        let blst_p2_affine { x, y } = *point.to_affine().as_ref();
        Self { x: x.fp.map(|c| c.l), y: y.fp.map(|c| c.l) }
    }
}

fn fp2(pair: [[u64; 6]; 2]) -> blst_fp2 {
    blst_fp2 { fp: pair.map(|l| blst_fp { l }) }
}
