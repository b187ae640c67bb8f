//! Conversions between the ABI's limbs and blstrs's types. Both are in Montgomery form, so a
//! conversion is a copy.

use blst::{blst_fp, blst_fp2, blst_fr, blst_p1_affine, blst_p2_affine};
use blstrs::{G1Affine, G2Affine};
use group::UncompressedEncoding;
use proofbay_plugin_api::{G1, G2, Scalar};

use crate::Fr;

#[inline]
pub(crate) fn to_abi(value: Fr) -> Scalar {
    Scalar(blst_fr::from(value).l)
}

#[inline]
pub(crate) fn from_abi(value: Scalar) -> Fr {
    blst_fr { l: value.0 }.into()
}

/// A point as the ABI holds it. It takes as many bytes as its uncompressed encoding.
pub(crate) trait Point: bytemuck::Pod + Send + Sync {
    type Affine: UncompressedEncoding;
    type Field: proofbay_lanes::Vectorised;

    fn from_affine(point: &Self::Affine) -> Self;

    /// Does not check that the point is on the curve.
    fn to_affine(&self) -> Self::Affine;
}

impl Point for G1 {
    type Affine = G1Affine;
    type Field = [u64; 6];

    fn from_affine(point: &G1Affine) -> Self {
        let blst_p1_affine { x, y } = point.as_ref();
        G1 { x: x.l, y: y.l }
    }

    fn to_affine(&self) -> G1Affine {
        let mut point = G1Affine::default();
        *point.as_mut() = blst_p1_affine { x: blst_fp { l: self.x }, y: blst_fp { l: self.y } };
        point
    }
}

impl Point for G2 {
    type Affine = G2Affine;
    type Field = [[u64; 6]; 2];

    fn from_affine(point: &G2Affine) -> Self {
        let blst_p2_affine { x, y } = point.as_ref();
        G2 { x: x.fp.map(|c| c.l), y: y.fp.map(|c| c.l) }
    }

    fn to_affine(&self) -> G2Affine {
        let [x, y] = [self.x, self.y].map(|pair| blst_fp2 { fp: pair.map(|l| blst_fp { l }) });
        let mut point = G2Affine::default();
        *point.as_mut() = blst_p2_affine { x, y };
        point
    }
}
