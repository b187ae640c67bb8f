//! Field arithmetic on eight elements at once, for Fr, Fp and Fp2.
//!
//! An algorithm is written once, generic over [`Lanes`], and called through [`in_lanes!`]. It runs
//! with AVX-512 IFMA if the processor supports that, and otherwise on a portable implementation
//! that uses blst.
//!
//! The host and the backends both import this crate, so it also holds [`convert`], the conversions
//! between the ABI's types and blstrs's, and [`prefer_huge_pages`]. The crate is not part of the stable
//! interface.

#![doc(hidden)]

mod choice;
pub mod convert;
mod field;
#[cfg(target_arch = "x86_64")]
mod ifma;
mod modulus;
mod pages;
mod portable;
mod quadratic;
mod scalars;

pub use self::choice::{Arithmetic, with_ifma};
pub use self::field::{Field, Vectorised};
pub use self::modulus::modulus;
pub use self::pages::prefer_huge_pages;
pub use self::scalars::{Fr8, Scalars};

/// The maximum number of elements in a [`Lanes`] value.
pub const LANES: usize = 8;

/// A vector of field elements, one in each lane, whose operations apply to all lanes at once.
/// Elements are loaded and stored in blst's Montgomery form, fully reduced.
///
/// Mark every function that is generic over this trait `#[inline(always)]`. It is then inlined into
/// [`with_ifma`], and compiled with AVX-512 enabled.
pub trait Lanes: Copy {
    /// The type of one element.
    type Element: Field;
    /// The number of lanes: [`LANES`], or 1.
    const WIDTH: usize;

    /// Lane i gets `element(i)`.
    fn load<'a>(element: impl Fn(usize) -> &'a Self::Element) -> Self;
    /// Writes lane i to `place(owner, i)`.
    fn store<T: ?Sized>(&self, owner: &mut T, place: impl Fn(&mut T, usize) -> &mut Self::Element);
    /// Adds lane by lane.
    fn plus(&self, other: &Self) -> Self;
    /// Subtracts lane by lane.
    fn minus(&self, other: &Self) -> Self;
    /// Multiplies lane by lane.
    fn times(&self, other: &Self) -> Self;
    /// Negates lane i if bit i of `mask` is set.
    fn negated_where(&self, mask: u8) -> Self;

    /// Multiplies lane by lane, in place.
    #[inline(always)]
    fn multiply_by(&mut self, other: &Self) {
        *self = self.times(other);
    }

    /// a₀·b₀ + a₁·b₁.
    #[inline(always)]
    fn two_products(a: [&Self; 2], b: [&Self; 2]) -> Self {
        a[0].times(b[0]).plus(&a[1].times(b[1]))
    }

    /// Squares each lane.
    #[inline(always)]
    fn squared(&self) -> Self {
        self.times(self)
    }

    /// Replaces x and y with x + w·y and x − w·y.
    #[inline(always)]
    fn cooley_tukey(x: &mut Self, y: &mut Self, twiddle: &Self) {
        let product = y.times(twiddle);
        (*x, *y) = (x.plus(&product), x.minus(&product));
    }

    /// Replaces x and y with x + y and w·(x − y).
    #[inline(always)]
    fn gentleman_sande(x: &mut Self, y: &mut Self, twiddle: &Self) {
        (*x, *y) = (x.plus(y), x.minus(y).times(twiddle));
    }

    /// `element` in every lane.
    #[inline(always)]
    fn splat(element: &Self::Element) -> Self {
        Self::load(|_| element)
    }

    /// The elements of the lanes, padded with zeros to [`LANES`] entries.
    #[inline(always)]
    fn to_array(&self) -> [Self::Element; LANES] {
        let mut elements = [bytemuck::Zeroable::zeroed(); LANES];
        self.store(&mut elements, |elements, lane| &mut elements[lane]);
        elements
    }

    /// Σ termᵢ·weightᵢ, for at most 15 terms.
    #[inline(always)]
    fn dot<'a>(terms: impl Iterator<Item = (&'a Self, Self::Element)>) -> Self
    where
        Self: 'a,
    {
        let mut sum = Self::splat(&bytemuck::Zeroable::zeroed());
        for (term, weight) in terms {
            sum = sum.plus(&term.times(&Self::splat(&weight)));
        }
        sum
    }
}

/// Calls a function whose first type parameter implements [`Lanes`], using this thread's
/// [`Arithmetic`]. Write the [`Vectorised`] field in place of that parameter, and the macro
/// substitutes the field's lanes type.
#[macro_export]
macro_rules! in_lanes {
    ($function:ident::<$field:ty $(, $other:tt)*>($($argument:expr),*)) => {
        match $crate::with_ifma(
            #[inline(always)]
            || $function::<<$field as $crate::Vectorised>::Ifma $(, $other)*>($($argument),*),
        ) {
            Some(output) => output,
            None => $function::<$field $(, $other)*>($($argument),*),
        }
    };
}
