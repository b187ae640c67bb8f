//! Checks on the numbers and points that another library has computed.

use bytemuck::{Pod, bytes_of, cast_slice};
use proofbay_plugin_api::{Error, ErrorClass, Result};

use crate::{Curve, Field};

/// A value for an output to hold before the library's call. [`check_point`] refuses it, so an output
/// that the library has not written does not pass for the point at infinity.
pub fn unwritten<T: Pod>() -> T {
    let mut output = T::zeroed();
    bytemuck::bytes_of_mut(&mut output).fill(1);
    output
}

/// Whether an element of the prime field `F`, least significant word first, is below the modulus.
pub fn is_reduced<F: Field>(element: &F) -> bool {
    let mut one = F::zeroed();
    bytemuck::bytes_of_mut(&mut one)[0] = 1;
    let mut largest = F::zeroed();
    largest.subtract(&one);
    bytes_of(element).iter().rev().le(bytes_of(&largest).iter().rev())
}

/// Fails unless the point that the library's `function` gave is on the curve, with reduced coordinates.
pub fn check_point<P: Curve>(function: &str, point: &P) -> Result<()> {
    let problem = if !cast_slice::<u8, [u64; 6]>(bytes_of(point)).iter().all(is_reduced) {
        "whose coordinates are not fully reduced; each must be below p"
    } else if point.is_infinity()
        || curve_constant(point) == curve_constant(&P::from_group(group::Group::generator()))
    {
        return Ok(());
    } else {
        "that is not on the curve; a result must be affine, and in Montgomery form"
    };
    Err(Error::new(ErrorClass::INTERNAL, format_args!("{function} gave a point {problem}")))
}

/// y² − x³, which is the same for every finite point of a curve.
fn curve_constant<P: Curve>(point: &P) -> P::Field {
    let (x, y) = point.xy();
    let mut cube = *x;
    cube.multiply(x);
    cube.multiply(x);
    let mut square = *y;
    square.multiply(y);
    square.subtract(&cube);
    square
}
