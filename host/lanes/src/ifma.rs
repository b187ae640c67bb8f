//! The scalar field in five limbs of 52 bits, which is the width that IFMA multiplies.
//!
//! With r the field's modulus, a value is in blst's Montgomery form, x·2²⁵⁶ mod r, and always
//! fully reduced. So loading and storing only move bits.

use std::arch::x86_64::*;
use std::array::from_fn;

use blst::blst_fr;
use blstrs::Scalar as Fr;
use bytemuck::cast;

/// Vector i holds limb i of each of the eight lanes.
pub(crate) type Limbs = [__m512i; 5];
/// The columns of a sum of products. Each has 12 spare bits, so carries can wait.
type Columns = [__m512i; 10];

/// A sum of n products reduces to less than (n·r/2²⁵⁶ + 1)·r, where r/2²⁵⁶ < 0.46. That must stay
/// below 8r, since [`dot`] subtracts at most 7r.
pub(crate) const MAX_TERMS: usize = 15;

const MASK: u64 = (1 << 52) - 1;
const MODULUS: [u64; 5] =
    split([0xffffffff00000001, 0x53bda402fffe5bfe, 0x3339d80809a1d805, 0x73eda753299d7d48]);
/// −1/r mod 2⁵².
const INVERSE: u64 = 0xfffffffeffffffff & MASK;

const fn split([a, b, c, d]: [u64; 4]) -> [u64; 5] {
    [
        a & MASK,
        (a >> 52 | b << 12) & MASK,
        (b >> 40 | c << 24) & MASK,
        (c >> 28 | d << 36) & MASK,
        d >> 16,
    ]
}

#[inline]
#[target_feature(enable = "avx512ifma")]
pub(crate) fn broadcast(scalar: &Fr) -> Limbs {
    split(blst_fr::from(*scalar).l).map(splat)
}

#[inline]
#[target_feature(enable = "avx512ifma")]
pub(crate) fn load(scalars: &[Fr; 8]) -> Limbs {
    let words = cast(scalars.map(|scalar| blst_fr::from(scalar).l));
    let [a, b, c, d] = deinterleave(deinterleave(words));
    let join = |low, high| _mm512_and_si512(_mm512_or_si512(low, high), splat(MASK));
    [
        _mm512_and_si512(a, splat(MASK)),
        join(_mm512_srli_epi64::<52>(a), _mm512_slli_epi64::<12>(b)),
        join(_mm512_srli_epi64::<40>(b), _mm512_slli_epi64::<24>(c)),
        join(_mm512_srli_epi64::<28>(c), _mm512_slli_epi64::<36>(d)),
        _mm512_srli_epi64::<16>(d),
    ]
}

#[inline]
#[target_feature(enable = "avx512ifma")]
pub(crate) fn store(&[a, b, c, d, e]: &Limbs) -> [Fr; 8] {
    let words = [
        _mm512_or_si512(a, _mm512_slli_epi64::<52>(b)),
        _mm512_or_si512(_mm512_srli_epi64::<12>(b), _mm512_slli_epi64::<40>(c)),
        _mm512_or_si512(_mm512_srli_epi64::<24>(c), _mm512_slli_epi64::<28>(d)),
        _mm512_or_si512(_mm512_srli_epi64::<36>(d), _mm512_slli_epi64::<16>(e)),
    ];
    cast::<_, [[u64; 4]; 8]>(interleave(interleave(words))).map(|l| blst_fr { l }.into())
}

#[inline]
#[target_feature(enable = "avx512ifma")]
pub(crate) fn add(a: &Limbs, b: &Limbs) -> Limbs {
    subtract_if_possible(carry(from_fn(|i| _mm512_add_epi64(a[i], b[i]))), 1)
}

#[inline]
#[target_feature(enable = "avx512ifma")]
pub(crate) fn sub(a: &Limbs, b: &Limbs) -> Limbs {
    let limb = |i: usize| _mm512_add_epi64(_mm512_sub_epi64(a[i], b[i]), splat(MODULUS[i]));
    subtract_if_possible(carry(from_fn(limb)), 1)
}

#[inline]
#[target_feature(enable = "avx512ifma")]
pub(crate) fn mul(a: &Limbs, b: &Limbs) -> Limbs {
    let mut columns = [splat(0); 10];
    add_product(&mut columns, a, b);
    subtract_if_possible(reduce(columns), 1)
}

/// A sum of at most [`MAX_TERMS`] products, with one reduction for all.
#[inline]
#[target_feature(enable = "avx512ifma")]
pub(crate) fn dot<'a, 'b>(terms: impl Iterator<Item = (&'a Limbs, &'b Fr)>) -> Limbs {
    let mut columns = [splat(0); 10];
    for (term, weight) in terms {
        add_product(&mut columns, term, &broadcast(weight));
    }
    subtract_if_possible(subtract_if_possible(subtract_if_possible(reduce(columns), 4), 2), 1)
}

#[inline]
#[target_feature(enable = "avx512ifma")]
fn add_product(columns: &mut Columns, a: &Limbs, b: &Limbs) {
    for (row, &factor) in b.iter().enumerate() {
        add_row(&mut columns[row..], a, factor);
    }
}

#[inline]
#[target_feature(enable = "avx512ifma")]
fn add_row(columns: &mut [__m512i], limbs: &Limbs, factor: __m512i) {
    for (i, &limb) in limbs.iter().enumerate() {
        columns[i] = _mm512_madd52lo_epu64(columns[i], limb, factor);
        columns[i + 1] = _mm512_madd52hi_epu64(columns[i + 1], limb, factor);
    }
}

/// Montgomery's reduction, which divides by 2²⁵⁶: it clears four limbs, and 48 bits of the fifth.
#[inline]
#[target_feature(enable = "avx512ifma")]
fn reduce(mut columns: Columns) -> Limbs {
    let modulus = MODULUS.map(splat);
    let factor = |column| _mm512_madd52lo_epu64(splat(0), column, splat(INVERSE));
    for row in 0..4 {
        let factor = factor(columns[row]);
        add_row(&mut columns[row..], &modulus, factor);
        columns[row + 1] =
            _mm512_add_epi64(columns[row + 1], _mm512_srli_epi64::<52>(columns[row]));
    }
    let factor = _mm512_and_si512(factor(columns[4]), splat(MASK >> 4));
    add_row(&mut columns[4..], &modulus, factor);
    let high: [_; 6] = carry(from_fn(|i| columns[4 + i]));
    from_fn(|i| {
        let upper = _mm512_and_si512(_mm512_slli_epi64::<4>(high[i + 1]), splat(MASK));
        _mm512_or_si512(_mm512_srli_epi64::<48>(high[i]), upper)
    })
}

/// Subtracts `multiple`·r in the lanes that are at least that.
#[inline]
#[target_feature(enable = "avx512ifma")]
fn subtract_if_possible(x: Limbs, multiple: u64) -> Limbs {
    let less: Limbs = carry(from_fn(|i| _mm512_sub_epi64(x[i], splat(multiple * MODULUS[i]))));
    let is_negative = _mm512_cmplt_epi64_mask(less[4], splat(0));
    from_fn(|i| _mm512_mask_blend_epi64(is_negative, less[i], x[i]))
}

/// Propagates carries and borrows, so that all limbs but the top one have 52 bits. Limbs are
/// signed, and the top one ends up with the number's sign.
#[inline]
#[target_feature(enable = "avx512ifma")]
fn carry<const N: usize>(mut limbs: [__m512i; N]) -> [__m512i; N] {
    for i in 1..N {
        limbs[i] = _mm512_add_epi64(limbs[i], _mm512_srai_epi64::<52>(limbs[i - 1]));
        limbs[i - 1] = _mm512_and_si512(limbs[i - 1], splat(MASK));
    }
    limbs
}

/// Of 32 words, the even ones and then the odd ones. Done twice, it groups the words of eight
/// scalars by their significance.
#[inline]
#[target_feature(enable = "avx512ifma")]
fn deinterleave([a, b, c, d]: [__m512i; 4]) -> [__m512i; 4] {
    let even = |x, y| _mm512_permutex2var_epi64(x, _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14), y);
    let odd = |x, y| _mm512_permutex2var_epi64(x, _mm512_setr_epi64(1, 3, 5, 7, 9, 11, 13, 15), y);
    [even(a, b), even(c, d), odd(a, b), odd(c, d)]
}

/// The inverse of [`deinterleave`].
#[inline]
#[target_feature(enable = "avx512ifma")]
fn interleave([a, b, c, d]: [__m512i; 4]) -> [__m512i; 4] {
    let low = |x, y| _mm512_permutex2var_epi64(x, _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11), y);
    let high =
        |x, y| _mm512_permutex2var_epi64(x, _mm512_setr_epi64(4, 12, 5, 13, 6, 14, 7, 15), y);
    [low(a, c), high(a, c), low(b, d), high(b, d)]
}

#[inline(always)]
fn splat(word: u64) -> __m512i {
    cast([word; 8])
}
