//! Checking the points in snarkjs's files.

use blstrs::{G1Affine, G2Affine};
use bytemuck::Pod;
use proofbay_lanes::convert::Point;
use proofbay_lanes::modulus;
use proofbay_plugin_api::{G1, G2};

pub(crate) trait OnCurve: Point {
    fn is_on_curve(&self) -> bool;
}

impl OnCurve for G1 {
    fn is_on_curve(&self) -> bool {
        G1Affine::is_on_curve(&self.to_affine()).into()
    }
}

impl OnCurve for G2 {
    fn is_on_curve(&self) -> bool {
        G2Affine::is_on_curve(&self.to_affine()).into()
    }
}

/// Whether each coordinate is below the prime.
pub(crate) fn is_reduced<P: Pod>(point: &P) -> bool {
    let coordinates: &[[u64; 6]] = bytemuck::cast_slice(std::slice::from_ref(point));
    coordinates.iter().all(|words| words.iter().rev().lt(modulus::<6>().iter().rev()))
}

pub(crate) fn is_infinity<P: Pod>(point: &P) -> bool {
    bytemuck::cast_slice::<_, u64>(std::slice::from_ref(point)).iter().all(|&word| word == 0)
}

/// Whether a point is on its curve, or at infinity.
pub(crate) fn is_sound<P: OnCurve>(point: &P) -> bool {
    is_infinity(point) || is_reduced(point) && point.is_on_curve()
}
