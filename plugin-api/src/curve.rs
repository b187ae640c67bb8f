//! Scalars and points of BLS12-381, in the same memory layout as blst's.

use abi_stable::StableAbi;
use bytemuck::{Pod, Zeroable};

/// An element x of the scalar field in **Montgomery form**: x·2²⁵⁶ mod r, fully reduced, least
/// significant word first. This is `blst_fr`.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable, StableAbi)]
pub struct Scalar(pub [u64; 4]);

/// An affine point of G1. This is `blst_p1_affine`.
///
/// Coordinates are in **Montgomery form**: x·2³⁸⁴ mod p, fully reduced, least significant word
/// first. All zeros is the point at infinity.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable, StableAbi)]
pub struct G1 {
    /// The x coordinate.
    pub x: [u64; 6],
    /// The y coordinate.
    pub y: [u64; 6],
}

/// An affine point of G2. This is `blst_p2_affine`.
///
/// A coordinate c₀ + c₁·u is `[c₀, c₁]`, each in the form that [`G1`] describes. All zeros is the
/// point at infinity.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable, StableAbi)]
pub struct G2 {
    /// The x coordinate.
    pub x: [[u64; 6]; 2],
    /// The y coordinate.
    pub y: [[u64; 6]; 2],
}

/// A Groth16 proof for r = s = 0, from the assignment z and the quotient h = (a·b − c) / (Xⁿ − 1).
///
/// The points A, B, L and H in the formulas are the queries in [`Points`](crate::Points).
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable, StableAbi)]
pub struct Proof {
    /// α + Σ zᵢ·Aᵢ
    pub a: G1,
    /// β + Σ zᵢ·Bᵢ
    pub b: G2,
    /// Σ zᵢ·Lᵢ + Σ hⱼ·Hⱼ
    pub c: G1,
}
