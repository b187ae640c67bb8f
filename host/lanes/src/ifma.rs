//! A prime field in limbs of 52 bits, which is the width that IFMA multiplies.
//!
//! A value keeps blst's Montgomery form, so loading and storing only move bits. A value in Fp may
//! be up to twice the modulus until it is stored, which saves the final subtraction of each
//! multiplication.

use std::arch::x86_64::*;
use std::array::from_fn;

use bytemuck::cast;

use crate::modulus::modulus;
use crate::{Arithmetic, Field, LANES, Lanes};

/// The maximum number of terms in [`Lanes::dot`]. A sum of n products reduces to less than
/// (n·BOUND·m/R + 1)·m, for the modulus m and Montgomery's R. The final subtractions handle only
/// values below 8m. With 15 terms the bound is 7.9m in Fr, and 4.1m in Fp.
pub(crate) const MAX_TERMS: usize = 15;

const BITS: usize = 52;
const MASK: u64 = (1 << BITS) - 1;

/// Eight elements of `W` words, in `L` limbs. Vector i holds limb i of each lane.
///
/// Every constructor panics on a processor without IFMA. So a value of this type proves that the
/// processor has IFMA, and the unsafe calls in its methods rely on that.
#[derive(Clone, Copy)]
pub struct Ifma<const W: usize, const L: usize>([__m512i; L]);

impl<const W: usize, const L: usize> Lanes for Ifma<W, L>
where
    [u64; W]: Field,
{
    type Element = [u64; W];
    const WIDTH: usize = LANES;

    #[inline(always)]
    fn load<'a>(element: impl Fn(usize) -> &'a [u64; W]) -> Self {
        assert!(Arithmetic::Ifma.is_available());
        // SAFETY: the assertion above has checked that the processor has IFMA.
        unsafe { Self::gather(from_fn(element)) }
    }

    #[inline(always)]
    fn splat(element: &[u64; W]) -> Self {
        assert!(Arithmetic::Ifma.is_available());
        Self(split::<W, L>(element, 0).map(splat))
    }

    #[inline(always)]
    fn store<T: ?Sized>(&self, owner: &mut T, place: impl Fn(&mut T, usize) -> &mut [u64; W]) {
        // SAFETY: a value of this type exists only if the processor has IFMA. The mask limits each
        // store to the element's `W` words.
        unsafe {
            for (lane, words) in self.lowered(Self::BOUND, 1).rows().into_iter().enumerate() {
                _mm512_mask_storeu_epi64(
                    place(owner, lane).as_mut_ptr().cast(),
                    Self::WORDS,
                    words,
                );
            }
        }
    }

    /// This avoids the masked stores of [`Self::store`], because a load that follows such a store stalls.
    #[inline(always)]
    fn to_array(&self) -> [[u64; W]; LANES] {
        // SAFETY: a value of this type exists only if the processor has IFMA.
        let rows: [[u64; LANES]; LANES] = cast(unsafe { self.lowered(Self::BOUND, 1).rows() });
        from_fn(|lane| from_fn(|word| rows[lane][word]))
    }

    #[inline(always)]
    fn plus(&self, other: &Self) -> Self {
        // SAFETY: a value of this type exists only if the processor has IFMA.
        unsafe { self.sum(other) }
    }

    #[inline(always)]
    fn minus(&self, other: &Self) -> Self {
        // SAFETY: a value of this type exists only if the processor has IFMA.
        unsafe { self.difference(other) }
    }

    #[inline(always)]
    fn times(&self, other: &Self) -> Self {
        // SAFETY: a value of this type exists only if the processor has IFMA.
        unsafe { Self::products([self], [other]) }
    }

    #[inline(always)]
    fn two_products(a: [&Self; 2], b: [&Self; 2]) -> Self {
        // SAFETY: the factors are values of this type, which exist only if the processor has IFMA.
        unsafe { Self::products(a, b) }
    }

    #[inline(always)]
    fn negated_where(&self, mask: u8) -> Self {
        // SAFETY: a value of this type exists only if the processor has IFMA.
        unsafe { self.blend(mask, &self.opposite()) }
    }

    #[inline(always)]
    fn dot<'a>(terms: impl Iterator<Item = (&'a Self, [u64; W])>) -> Self {
        assert!(Arithmetic::Ifma.is_available());
        // SAFETY: the assertion above has checked that the processor has IFMA.
        unsafe { Self::sum_of_products(terms) }
    }
}

impl<const W: usize, const L: usize> Ifma<W, L> {
    const MODULUS: [u64; L] = split(&modulus::<W>(), 0);
    /// −1/m mod 2⁵², by Newton's iteration.
    const INVERSE: u64 = {
        let (mut inverse, mut step) = (1u64, 0);
        while step < 6 {
            inverse =
                inverse.wrapping_mul(2u64.wrapping_sub(inverse.wrapping_mul(Self::MODULUS[0])));
            step += 1;
        }
        inverse.wrapping_neg() & MASK
    };
    /// Montgomery reduction by `L` limbs divides by 2^(52·L), but blst's form needs a division by
    /// 2^(64·W). This is the difference in bits. To make up for it, one factor of each product is
    /// first shifted left by this many bits.
    const SPARE_BITS: usize = BITS * L - 64 * W;
    /// Every value is below this multiple of the modulus m. A sum of two products of such values
    /// reduces to less than (2·BOUND²·m/R + 1)·m, which is below 2m in both fields: m/R is under
    /// 0.46 in Fr, and under 0.11 in Fp.
    const BOUND: u64 = if modulus::<W>()[W - 1] < 1 << 61 { 2 } else { 1 };
    /// The mask of a vector's first `W` words.
    const WORDS: u8 = (1 << W) - 1;

    #[inline]
    #[target_feature(enable = "avx512ifma")]
    fn gather(elements: [&[u64; W]; LANES]) -> Self {
        // SAFETY: the mask lets only the element's words be read.
        let row = |i: usize| unsafe {
            _mm512_maskz_loadu_epi64(Self::WORDS, elements[i].as_ptr().cast())
        };
        let words = transpose(from_fn(row));
        Self(from_fn(|i| and(bits_from(&words[..W], 64, (BITS * i) as isize), MASK)))
    }

    /// Vector i holds the words of lane i.
    #[inline]
    #[target_feature(enable = "avx512ifma")]
    fn rows(&self) -> [__m512i; LANES] {
        transpose(from_fn(|i| bits_from(&self.0, BITS, 64 * i as isize)))
    }

    #[inline]
    #[target_feature(enable = "avx512ifma")]
    fn sum(&self, other: &Self) -> Self {
        let sum = Self::carry(from_fn(|i| _mm512_add_epi64(self.0[i], other.0[i])));
        sum.less_if_possible(Self::BOUND)
    }

    #[inline]
    #[target_feature(enable = "avx512ifma")]
    fn difference(&self, other: &Self) -> Self {
        let signed: [_; L] = from_fn(|i| _mm512_sub_epi64(self.0[i], other.0[i]));
        let lift = |i: usize| _mm512_add_epi64(signed[i], splat(Self::BOUND * Self::MODULUS[i]));
        let lifted = Self::carry(from_fn(lift));
        let signed = Self::carry(signed);
        signed.blend(signed.is_negative(), &lifted)
    }

    #[inline]
    #[target_feature(enable = "avx512ifma")]
    fn opposite(&self) -> Self {
        let any = self.0.iter().fold(splat(0), |any, &limb| _mm512_or_si512(any, limb));
        let is_nonzero = _mm512_test_epi64_mask(any, any);
        let limb = |i: usize| splat(Self::BOUND * Self::MODULUS[i]);
        Self::carry(from_fn(|i| _mm512_maskz_sub_epi64(is_nonzero, limb(i), self.0[i])))
    }

    /// Σ aᵢ·bᵢ, for one or two products. Each row of partial products is followed at once by its
    /// step of Montgomery's reduction, so that the next row's multiplications hide the latency of
    /// computing that step's quotient.
    #[inline]
    #[target_feature(enable = "avx512ifma")]
    fn products<const N: usize>(a: [&Self; N], b: [&Self; N]) -> Self {
        let start = |i| (BITS * i) as isize - Self::SPARE_BITS as isize;
        let shifted: [[_; L]; N] = from_fn(|n| from_fn(|i| bits_from(&b[n].0, BITS, start(i))));
        let mut columns = [[splat(0); L]; 2];
        for row in 0..L {
            let rest = columns.as_flattened_mut();
            for (a, b) in a.iter().zip(&shifted) {
                add_row(rest, &a.0, b[row]);
            }
            Self::clear_first(rest);
            columns = [from_fn(|i| rest[i + 1]), [splat(0); L]];
        }
        Self::carry(columns[0]).lowered(2, Self::BOUND)
    }

    /// Σ termᵢ·weightᵢ, with a single Montgomery reduction for all the products.
    #[inline]
    #[target_feature(enable = "avx512ifma")]
    fn sum_of_products<'a>(terms: impl Iterator<Item = (&'a Self, [u64; W])>) -> Self {
        let mut columns = [[splat(0); L]; 2];
        for (count, (term, weight)) in terms.enumerate() {
            assert!(count < MAX_TERMS);
            for (row, limb) in split::<W, L>(&weight, Self::SPARE_BITS).into_iter().enumerate() {
                add_row(&mut columns.as_flattened_mut()[row..], &term.0, splat(limb));
            }
        }
        for row in 0..L {
            Self::clear_first(&mut columns.as_flattened_mut()[row..]);
        }
        Self::carry(columns[1]).lowered(8, Self::BOUND)
    }

    /// A step of Montgomery's reduction: adds the multiple of the modulus that clears the low 52
    /// bits of the first column, and carries the rest of that column into the second.
    #[inline]
    #[target_feature(enable = "avx512ifma")]
    fn clear_first(columns: &mut [__m512i]) {
        let quotient = _mm512_madd52lo_epu64(splat(0), columns[0], splat(Self::INVERSE));
        add_row(columns, &Self::MODULUS.map(splat), quotient);
        columns[1] = _mm512_add_epi64(columns[1], _mm512_srli_epi64::<52>(columns[0]));
    }

    /// Brings values below `from` times the modulus to below `to` times it. Both are powers of two.
    #[inline]
    #[target_feature(enable = "avx512ifma")]
    fn lowered(mut self, from: u64, to: u64) -> Self {
        for power in (to.ilog2()..from.ilog2()).rev() {
            self = self.less_if_possible(1 << power);
        }
        self
    }

    /// Subtracts `multiple` times the modulus from each lane in which the result is not negative.
    #[inline]
    #[target_feature(enable = "avx512ifma")]
    fn less_if_possible(&self, multiple: u64) -> Self {
        let limb = |i: usize| _mm512_sub_epi64(self.0[i], splat(multiple * Self::MODULUS[i]));
        let less = Self::carry(from_fn(limb));
        less.blend(less.is_negative(), self)
    }

    /// Propagates carries and borrows, so that all limbs but the top one have 52 bits. Limbs are
    /// signed, and the top one ends up with the number's sign.
    #[inline]
    #[target_feature(enable = "avx512ifma")]
    fn carry(mut limbs: [__m512i; L]) -> Self {
        for i in 1..L {
            limbs[i] = _mm512_add_epi64(limbs[i], _mm512_srai_epi64::<52>(limbs[i - 1]));
            limbs[i - 1] = and(limbs[i - 1], MASK);
        }
        Self(limbs)
    }

    #[inline]
    #[target_feature(enable = "avx512ifma")]
    fn is_negative(&self) -> u8 {
        _mm512_cmplt_epi64_mask(self.0[L - 1], splat(0))
    }

    /// Takes lane i from `other` if bit i of `mask` is set, and from `self` otherwise.
    #[inline]
    #[target_feature(enable = "avx512ifma")]
    fn blend(&self, mask: u8, other: &Self) -> Self {
        Self(from_fn(|i| _mm512_mask_blend_epi64(mask, self.0[i], other.0[i])))
    }
}

/// The limbs of `words`·2^`shift`.
#[inline(always)]
const fn split<const W: usize, const L: usize>(words: &[u64; W], shift: usize) -> [u64; L] {
    let (mut limbs, mut i) = ([words[0] << shift & MASK; L], 1);
    while i < L {
        let (word, bit) = ((BITS * i - shift) / 64, (BITS * i - shift) % 64);
        let above = if word + 1 < W { words[word + 1] << 1 << (63 - bit) } else { 0 };
        limbs[i] = (words[word] >> bit | above) & MASK;
        i += 1;
    }
    limbs
}

/// The 64 bits from bit `start` on, of a number whose `digits` have `width` bits each.
#[inline]
#[target_feature(enable = "avx512ifma")]
fn bits_from(digits: &[__m512i], width: usize, start: isize) -> __m512i {
    let first = start.max(0) as usize / width;
    // A shift by 64 or more gives zero.
    let part = |i: usize| {
        let (digit, up) = (*digits.get(i).unwrap_or(&splat(0)), (width * i) as isize - start);
        match up {
            0.. => _mm512_sllv_epi64(digit, splat(up as u64)),
            _ => _mm512_srlv_epi64(digit, splat(-up as u64)),
        }
    };
    _mm512_or_si512(_mm512_or_si512(part(first), part(first + 1)), part(first + 2))
}

/// Adds `limbs`·`factor` to `columns`. A column has 12 spare bits, so carries are propagated later.
/// IFMA ignores all but the low 52 bits of `factor`.
#[inline]
#[target_feature(enable = "avx512ifma")]
fn add_row<const L: usize>(columns: &mut [__m512i], limbs: &[__m512i; L], factor: __m512i) {
    for (i, &limb) in limbs.iter().enumerate() {
        columns[i] = _mm512_madd52lo_epu64(columns[i], limb, factor);
        columns[i + 1] = _mm512_madd52hi_epu64(columns[i + 1], limb, factor);
    }
}

/// Transposes an 8×8 matrix of words. Reordering the 64 words into the even-numbered ones followed
/// by the odd-numbered ones, three times over, has that effect.
#[inline]
#[target_feature(enable = "avx512ifma")]
fn transpose(rows: [__m512i; LANES]) -> [__m512i; LANES] {
    let picks = [0, 1].map(|odd| cast(from_fn::<u64, LANES, _>(|i| 2 * i as u64 + odd)));
    let unshuffle = |v: [__m512i; LANES]| {
        from_fn(|i| _mm512_permutex2var_epi64(v[2 * (i % 4)], picks[i / 4], v[2 * (i % 4) + 1]))
    };
    unshuffle(unshuffle(unshuffle(rows)))
}

#[inline]
#[target_feature(enable = "avx512ifma")]
fn and(words: __m512i, mask: u64) -> __m512i {
    _mm512_and_si512(words, splat(mask))
}

#[inline(always)]
fn splat(word: u64) -> __m512i {
    cast([word; LANES])
}
