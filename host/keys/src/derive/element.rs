//! Arithmetic on long vectors of points or of scalars.

use std::iter::Sum;
use std::ops::Add;

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective};
use bytemuck::Pod;
use ff::{BatchInvert, Field};
use proofbay_groth16::Fr;
use proofbay_lanes::convert::{Point, from_abi, to_abi};
use proofbay_lanes::{Fr8, Scalars, with_ifma};
use proofbay_plugin_api::{G1, G2, Result, Scalar};
use rayon::prelude::*;

/// A point, or a scalar that stands for a point as its discrete logarithm. The value whose bytes
/// are all zero is the identity.
pub trait Element: Pod + PartialEq + Send + Sync {
    /// The representation in which elements are added. For points it is projective.
    type Sum: Add<Output = Self::Sum> + Sum + PartialEq + Send;

    /// How many butterflies make one task: enough to fill a card with points, or a core's cache
    /// with scalars.
    const BATCH: usize;

    /// Converts the element to the representation for sums.
    fn lift(&self) -> Self::Sum;
    /// Adds an element to a sum.
    fn plus(sum: Self::Sum, term: &Self) -> Self::Sum;
    /// Converts sums to elements.
    fn normalise(sums: &[Self::Sum]) -> Vec<Self>;
    /// The negated element.
    fn negated(&self) -> Self;

    /// Whether it is the identity.
    fn is_zero(&self) -> bool {
        *self == Self::zeroed()
    }

    /// `first` plus all `terms`. Only a long list is worth sharing among threads.
    fn add_all(first: Self::Sum, terms: &[Self]) -> Self::Sum {
        const RUN: usize = if cfg!(test) { 2 } else { 4096 };
        if terms.len() <= RUN {
            return terms.iter().fold(first, Self::plus);
        }
        first + terms.par_chunks(RUN).map(|run| Self::add_all(run[0].lift(), &run[1..])).sum()
    }
}

impl Element for Scalar {
    type Sum = Fr;
    const BATCH: usize = if cfg!(test) { 16 } else { 1 << 12 };

    fn lift(&self) -> Fr {
        from_abi(*self)
    }

    fn plus(sum: Fr, term: &Self) -> Fr {
        sum + term.lift()
    }

    fn normalise(sums: &[Fr]) -> Vec<Self> {
        sums.iter().copied().map(to_abi).collect()
    }

    fn negated(&self) -> Self {
        to_abi(-self.lift())
    }
}

macro_rules! point_element {
    ($point:ty, $affine:ty, $projective:ty) => {
        impl Element for $point {
            type Sum = $projective;
            const BATCH: usize = 1 << 17;

            fn lift(&self) -> $projective {
                self.to_affine().into()
            }

            fn plus(sum: $projective, term: &Self) -> $projective {
                sum + term.to_affine()
            }

            /// Converts all the sums with one batch inversion. The inversion leaves a z of zero
            /// unchanged, so the point at infinity becomes all zeros, as the ABI requires.
            fn normalise(sums: &[$projective]) -> Vec<Self> {
                let mut inverses: Vec<_> = sums.iter().map(<$projective>::z).collect();
                inverses.iter_mut().batch_invert();
                let points = sums.iter().zip(inverses).map(|(sum, inverse)| {
                    let square = inverse.square();
                    <$affine>::from_raw_unchecked(
                        sum.x() * square,
                        sum.y() * square * inverse,
                        false,
                    )
                });
                points.map(|point| Self::from_affine(&point)).collect()
            }

            fn negated(&self) -> Self {
                Self::from_affine(&-self.to_affine())
            }
        }
    };
}

point_element!(G1, G1Affine, G1Projective);
point_element!(G2, G2Affine, G2Projective);

/// A function that replaces each x and y with x + w·y and x − w·y, where w is the pair's twiddle.
/// Every multiplication of elements in [`Arithmetic`] goes through it.
type Butterflies<'a, E> = &'a (dyn Fn(&mut [E], &mut [E], &[Scalar]) -> Result<()> + Sync);

#[derive(Clone, Copy)]
pub(crate) struct Arithmetic<'a, E>(pub(crate) Butterflies<'a, E>);

impl Arithmetic<'_, Scalar> {
    pub(crate) const SCALARS: Self = Self(&|x, y, twiddles| {
        let done = with_ifma(|| {
            let load = |scalars: &[Scalar; 8]| Fr8::from(scalars.map(from_abi));
            let runs = x.as_chunks_mut().0.iter_mut().zip(y.as_chunks_mut().0);
            for ((x, y), twiddles) in runs.zip(twiddles.as_chunks().0) {
                let (sum, difference) = butterfly(load(x), load(y), load(twiddles));
                *x = <[Fr; 8]>::from(sum).map(to_abi);
                *y = <[Fr; 8]>::from(difference).map(to_abi);
            }
            x.len() / 8 * 8
        });
        for ((x, y), twiddle) in x.iter_mut().zip(y).zip(twiddles).skip(done.unwrap_or(0)) {
            let (sum, difference) = butterfly(x.lift(), y.lift(), twiddle.lift());
            (*x, *y) = (to_abi(sum), to_abi(difference));
        }
        Ok(())
    });
}

#[inline(always)]
fn butterfly<L: Scalars>(x: L, y: L, twiddle: L) -> (L, L) {
    let product = y * twiddle;
    (x + product, x - product)
}

impl<E: Element> Arithmetic<'_, E> {
    /// Applies a butterfly to each pair `x[i]`, `y[i]`, with the twiddle `twiddle(i)`.
    pub(super) fn butterflies(
        &self,
        x: &mut [E],
        y: &mut [E],
        twiddle: impl Fn(usize) -> Fr + Sync,
    ) -> Result<()> {
        let batches = x.par_chunks_mut(E::BATCH).zip(y.par_chunks_mut(E::BATCH)).enumerate();
        batches.try_for_each(|(batch, (x, y))| {
            let indices = (batch * E::BATCH..).take(x.len());
            self.0(x, y, &Vec::from_iter(indices.map(|index| to_abi(twiddle(index)))))
        })
    }

    /// Multiplies element i by `factor(i)`. Most of a circuit's coefficients are 0 or ±1, and such
    /// a factor needs no butterfly.
    pub(crate) fn scale(
        &self,
        vector: &mut [E],
        factor: impl Fn(usize) -> Fr + Sync,
    ) -> Result<()> {
        vector.par_chunks_mut(E::BATCH).enumerate().try_for_each(|(batch, elements)| {
            let mut targets = Vec::new();
            let mut factors = Vec::new();
            for (index, element) in (batch * E::BATCH..).zip(elements) {
                match factor(index) {
                    factor if factor == Fr::ONE => {}
                    factor if factor == Fr::ZERO => *element = E::zeroed(),
                    factor if factor == -Fr::ONE => *element = element.negated(),
                    factor => {
                        targets.push(element);
                        factors.push(to_abi(factor));
                    }
                }
            }
            let mut products = vec![E::zeroed(); targets.len()];
            self.0(&mut products, &mut Vec::from_iter(targets.iter().map(|y| **y)), &factors)?;
            targets.into_iter().zip(products).for_each(|(target, product)| *target = product);
            Ok(())
        })
    }

    /// Σ `factor(i)`·`vector[i]`
    pub(crate) fn dot(
        &self,
        mut vector: Vec<E>,
        factor: impl Fn(usize) -> Fr + Sync,
    ) -> Result<E::Sum> {
        self.scale(&mut vector, factor)?;
        Ok(E::add_all(E::zeroed().lift(), &vector))
    }
}
