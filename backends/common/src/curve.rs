//! G1 and G2 behind one trait, with blst's arithmetic on the ABI's words.

use blstrs::{G1Projective, G2Projective};
use bytemuck::Pod;
use group::Curve as _;
use proofbay_lanes::{convert, in_lanes};
use proofbay_plugin_api::{G1, G2, Points, Proof};

use crate::chords::{Addition, add_batch};
use crate::{Field, Fr};

/// Builds a proof from the results of its MSMs, by adding α to `a` and β to `b`. `a` and `b` are
/// the MSMs over the A and B queries, and `c` is the sum of the MSMs over L and H.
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

    /// The coordinates x and y.
    fn xy(&self) -> (&Self::Field, &Self::Field);
    /// Mutable references to the coordinates x and y.
    fn xy_mut(&mut self) -> (&mut Self::Field, &mut Self::Field);
    /// Converts to blstrs's affine point.
    fn to_affine(&self) -> <Self::Group as group::Curve>::AffineRepr;
    /// Converts from blstrs's projective point.
    fn from_group(point: Self::Group) -> Self;
    /// The point with the Jacobian coordinates `xyz`. It is at infinity if z is zero.
    fn jacobian(xyz: [Self::Field; 3]) -> Self::Group;

    /// Whether it is the point at infinity.
    #[inline]
    fn is_infinity(&self) -> bool {
        bytemuck::cast_slice::<_, u64>(bytemuck::bytes_of(self)).iter().all(|&word| word == 0)
    }

    /// Negates the point in place.
    #[inline]
    fn negate(&mut self) {
        self.xy_mut().1.subtract_from(&bytemuck::Zeroable::zeroed());
    }

    /// Does a batch of additions, which must all go into different sums. G1 and G2 override this to
    /// use vector lanes.
    #[doc(hidden)]
    fn add_batch(sums: &mut [Self], points: &[Self], additions: &[Addition]) {
        add_batch::<Self::Field, Self>(sums, points, additions);
    }
}

macro_rules! curve {
    ($point:ty, $field:ty, $group:ty) => {
        impl Curve for $point {
            type Field = $field;
            type Group = $group;

            fn xy(&self) -> (&Self::Field, &Self::Field) {
                (&self.x, &self.y)
            }

            fn xy_mut(&mut self) -> (&mut Self::Field, &mut Self::Field) {
                (&mut self.x, &mut self.y)
            }

            fn to_affine(&self) -> <$group as group::Curve>::AffineRepr {
                convert::Point::to_affine(self)
            }

            fn from_group(point: $group) -> Self {
                convert::Point::from_affine(&point.to_affine())
            }

            fn jacobian(xyz: [Self::Field; 3]) -> $group {
                <Self as convert::Point>::from_jacobian(xyz)
            }

            fn add_batch(sums: &mut [Self], points: &[Self], additions: &[Addition]) {
                in_lanes!(add_batch::<Self::Field, Self>(sums, points, additions));
            }
        }
    };
}

curve!(G1, [u64; 6], G1Projective);
curve!(G2, [[u64; 6]; 2], G2Projective);
