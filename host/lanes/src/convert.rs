//! Conversions between the ABI's limbs and blstrs's types. Both are in Montgomery form, so a
//! conversion is a copy.

use blst::{blst_fp, blst_fp2, blst_fr, blst_p1, blst_p1_affine, blst_p2, blst_p2_affine};
use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar as Fr};
use group::{Group, UncompressedEncoding};
use proofbay_plugin_api::{G1, G2, Scalar};

use crate::Vectorised;

/// Converts a blstrs scalar to the ABI's.
#[inline]
pub fn to_abi(value: Fr) -> Scalar {
    Scalar(blst_fr::from(value).l)
}

/// Converts one of the ABI's scalars to blstrs's.
#[inline]
pub fn from_abi(value: Scalar) -> Fr {
    blst_fr { l: value.0 }.into()
}

/// A point as the ABI holds it. It takes as many bytes as its uncompressed encoding.
pub trait Point: bytemuck::Pod + Send + Sync {
    /// blstrs's affine point.
    type Affine: UncompressedEncoding;
    /// blstrs's projective point.
    type Projective;
    /// The field of its coordinates.
    type Field: Vectorised;

    /// Converts from blstrs's affine point.
    fn from_affine(point: &Self::Affine) -> Self;

    /// Converts to blstrs's affine point, without checking that the point is on the curve.
    fn to_affine(&self) -> Self::Affine;

    /// The point with the Jacobian coordinates `xyz`. It is at infinity if z is zero.
    fn from_jacobian(xyz: [Self::Field; 3]) -> Self::Projective;
}

impl Point for G1 {
    type Affine = G1Affine;
    type Projective = G1Projective;
    type Field = [u64; 6];

    #[inline]
    fn from_affine(point: &G1Affine) -> Self {
        let blst_p1_affine { x, y } = point.as_ref();
        G1 { x: x.l, y: y.l }
    }

    #[inline]
    fn to_affine(&self) -> G1Affine {
        let mut point = G1Affine::default();
        *point.as_mut() = blst_p1_affine { x: blst_fp { l: self.x }, y: blst_fp { l: self.y } };
        point
    }

    #[inline]
    fn from_jacobian(xyz: [Self::Field; 3]) -> G1Projective {
        let [x, y, z] = xyz.map(|l| blst_fp { l });
        let mut point = G1Projective::identity();
        *point.as_mut() = blst_p1 { x, y, z };
        point
    }
}

impl Point for G2 {
    type Affine = G2Affine;
    type Projective = G2Projective;
    type Field = [[u64; 6]; 2];

    #[inline]
    fn from_affine(point: &G2Affine) -> Self {
        let blst_p2_affine { x, y } = point.as_ref();
        G2 { x: x.fp.map(|c| c.l), y: y.fp.map(|c| c.l) }
    }

    #[inline]
    fn to_affine(&self) -> G2Affine {
        let [x, y] = [self.x, self.y].map(fp2);
        let mut point = G2Affine::default();
        *point.as_mut() = blst_p2_affine { x, y };
        point
    }

    #[inline]
    fn from_jacobian(xyz: [Self::Field; 3]) -> G2Projective {
        let [x, y, z] = xyz.map(fp2);
        let mut point = G2Projective::identity();
        *point.as_mut() = blst_p2 { x, y, z };
        point
    }
}

#[inline]
fn fp2(pair: [[u64; 6]; 2]) -> blst_fp2 {
    blst_fp2 { fp: pair.map(|l| blst_fp { l }) }
}
