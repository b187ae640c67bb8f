//! blst's field arithmetic on the ABI's words.
//!
//! Copying a result that blst has just written stalls the processor for about a third of the time
//! of a multiplication, because it cannot forward blst's 8-byte stores to a 16-byte load. So a
//! result is either written in place, or returned by a function that is never inlined, in which
//! blst writes straight to the caller's return slot.

use bytemuck::Pod;

use crate::Lanes;
#[cfg(target_arch = "x86_64")]
use crate::ifma::Ifma;
use crate::quadratic::Quadratic;

/// A placeholder for other architectures. They never run the IFMA code, but must compile its
/// callers.
#[cfg(not(target_arch = "x86_64"))]
type Ifma<const W: usize, const L: usize> = [u64; W];

/// An element of Fr, Fp or Fp2, in Montgomery form.
pub trait Field: Pod + PartialEq + Send + Sync {
    /// `self` = a − b
    fn set_difference(&mut self, a: &Self, b: &Self);
    /// `self` = a·b
    fn set_product(&mut self, a: &Self, b: &Self);
    /// `self` = a²
    fn set_square(&mut self, a: &Self);
    /// `self` = 1/a, or zero for zero
    fn set_inverse(&mut self, a: &Self);
    /// `self` = `self` + a
    fn add(&mut self, a: &Self);
    /// `self` = `self` − a
    fn subtract(&mut self, a: &Self);
    /// `self` = a − `self`
    fn subtract_from(&mut self, a: &Self);
    /// `self` = `self`·a
    fn multiply(&mut self, a: &Self);

    /// a − b
    fn difference(a: &Self, b: &Self) -> Self {
        let mut difference = *a;
        difference.subtract(b);
        difference
    }

    /// a·b
    fn product(a: &Self, b: &Self) -> Self {
        let mut product = *a;
        product.multiply(b);
        product
    }

    /// a²
    fn square_of(a: &Self) -> Self {
        Self::product(a, a)
    }
}

/// A field that has vector lanes.
pub trait Vectorised: Field {
    /// Eight elements, for a processor with IFMA.
    type Ifma: Lanes<Element = Self>;
}

macro_rules! field {
    ($words:ty, $ifma:ty; $add:ident, $sub:ident, $mul:ident, $sqr:ident, $inverse:ident) => {
        impl Vectorised for $words {
            type Ifma = $ifma;
        }

        impl Field for $words {
            field!(@new difference(a, b) = $sub);
            field!(@new product(a, b) = $mul);
            field!(@new square_of(a) = $sqr);
            field!(@op set_difference(this, a, b) = $sub(a, b));
            field!(@op set_product(this, a, b) = $mul(a, b));
            field!(@op set_square(this, a) = $sqr(a));
            field!(@op set_inverse(this, a) = $inverse(a));
            field!(@op add(this, a) = $add(this, a));
            field!(@op subtract(this, a) = $sub(this, a));
            field!(@op subtract_from(this, a) = $sub(a, this));
            field!(@op multiply(this, a) = $mul(this, a));
        }
    };
    (@new $name:ident($($parameter:ident),*) = $function:ident) => {
        #[inline(never)]
        fn $name($($parameter: &Self),*) -> Self {
            let mut result = std::mem::MaybeUninit::<Self>::uninit();
            // SAFETY: blst's element type is a `repr(C)` wrapper of these words, and blst's
            // function writes every word of `result`.
            unsafe {
                blst::$function(result.as_mut_ptr().cast(), $(($parameter as *const Self).cast()),*);
                result.assume_init()
            }
        }
    };
    (@op $name:ident($this:ident, $($parameter:ident),*) = $function:ident($($operand:ident),*)) => {
        #[inline]
        fn $name(&mut self, $($parameter: &Self),*) {
            let $this: *mut Self = self;
            // SAFETY: blst's element is a `repr(C)` wrapper of these words, and its functions let
            // the result be one of the operands.
            unsafe { blst::$function($this.cast(), $(($operand as *const Self).cast()),*) }
        }
    };
}

field!([u64; 4], Ifma<4, 5>;
    blst_fr_add, blst_fr_sub, blst_fr_mul, blst_fr_sqr, blst_fr_inverse);
field!([u64; 6], Ifma<6, 8>;
    blst_fp_add, blst_fp_sub, blst_fp_mul, blst_fp_sqr, blst_fp_inverse);
field!([[u64; 6]; 2], Quadratic<Ifma<6, 8>>;
    blst_fp2_add, blst_fp2_sub, blst_fp2_mul, blst_fp2_sqr, blst_fp2_inverse);
