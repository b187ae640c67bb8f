//! The two forms of NTT that [`Domain`] describes, on the CPU.
//!
//! A pass splits a block into eight rows, and does three stages on them in registers. The lanes
//! hold neighbouring elements of a row, and so share their twiddles. The last pass is the
//! exception: there each lane holds a separate block of eight elements, with its own twiddles.

use proofbay_lanes::{Lanes, in_lanes};
use rayon::prelude::*;

use crate::{Domain, Field, bit_products, pages, scalar};

/// A scalar, in the form that [`Field`] works on.
type Words = [u64; 4];

const RADIX: usize = 8;
/// The size of a block that the last two passes transform completely.
const LEAF: usize = RADIX * RADIX;
/// Blocks up to this size fit a core's cache, and are not split among threads.
const SERIAL: usize = 1 << 13;

/// The twiddles of one domain.
pub struct Ntt(Vec<Words>);

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Dif,
    Dit,
}

impl Ntt {
    /// Computes the twiddles for transforms of the domain's size, or of any smaller size.
    pub fn new(domain: &Domain) -> Self {
        let factors = &domain.twiddle_factors;
        let (low, high) = factors.split_at(factors.len().min(SERIAL.ilog2() as usize));
        let low = bit_products(1.into(), low);
        let mut twiddles = pages::zeros(1 << factors.len());
        let rows = twiddles.par_chunks_mut(low.len()).zip(bit_products(1.into(), high));
        rows.for_each(|(row, high)| {
            row.iter_mut().zip(&low).for_each(|(w, low)| *w = scalar(high * low).0)
        });
        Self(twiddles)
    }

    /// From natural to bit-reversed order.
    pub fn dif(&self, x: &mut [Words]) {
        self.transform(Form::Dif, x, 0);
    }

    /// From bit-reversed to natural order: the transpose of [`Self::dif`].
    pub fn dit(&self, x: &mut [Words]) {
        self.transform(Form::Dit, x, 0);
    }

    /// Runs all remaining stages on `x`, which is block number `block` of its stage.
    fn transform(&self, form: Form, x: &mut [Words], block: usize) {
        match x.len() {
            ..LEAF => self.one_by_one(form, x, block),
            LEAF => in_lanes!(leaf::<Words>(self, form, x, block)),
            // Single-stage passes come first, until the number of remaining stages is a multiple of
            // three.
            len if len.ilog2().is_multiple_of(RADIX.ilog2()) => self.split::<RADIX>(form, x, block),
            _ => self.split::<2>(form, x, block),
        }
    }

    /// Splits `x` into `R` rows, runs one pass across the rows, and transforms each row
    /// recursively. DIF runs the pass first, and DIT runs it last.
    fn split<const R: usize>(&self, form: Form, x: &mut [Words], block: usize) {
        let len = x.len() / R;
        let is_parallel = x.len() > SERIAL;
        let each_row = |x: &mut [Words]| {
            let transform = |(row, x)| self.transform(form, x, R * block + row);
            match is_parallel {
                true => x.par_chunks_mut(len).enumerate().for_each(transform),
                false => x.chunks_mut(len).enumerate().for_each(transform),
            }
        };
        if form == Form::Dit {
            each_row(x);
        }
        let mut rows = Vec::from_iter(x.chunks_mut(len).map(|row| row.chunks_mut(SERIAL / R)));
        let next_columns =
            || std::array::from_fn(|row| rows[row].next().expect("the rows are as long"));
        let tasks = std::iter::repeat_with(next_columns).take(len.div_ceil(SERIAL / R));
        let run =
            |mut columns: [_; R]| in_lanes!(pass::<Words, R>(self, form, &mut columns, block));
        match is_parallel {
            true => Vec::from_iter(tasks).into_par_iter().for_each(run),
            false => tasks.for_each(run),
        }
        if form == Form::Dif {
            each_row(x);
        }
    }

    /// The plain recursive transform, one butterfly at a time, for a block that is too small for
    /// the lanes.
    fn one_by_one(&self, form: Form, x: &mut [Words], block: usize) {
        if x.len() == 1 {
            return;
        }
        let (low, high) = x.split_at_mut(x.len() / 2);
        let halves = |low: &mut [Words], high: &mut [Words]| {
            self.one_by_one(form, low, 2 * block);
            self.one_by_one(form, high, 2 * block + 1);
        };
        let butterflies = |low: &mut [Words], high: &mut [Words]| {
            for (x, y) in low.iter_mut().zip(high) {
                (form == Form::Dif).then(|| y.multiply(&self.0[block]));
                let before = *x;
                x.add(y);
                y.subtract_from(&before);
                (form == Form::Dit).then(|| y.multiply(&self.0[block]));
            }
        };
        match form {
            Form::Dif => (butterflies(low, high), halves(low, high)),
            Form::Dit => (halves(low, high), butterflies(low, high)),
        };
    }

    /// The twiddle of one sub-block in a pass. The sub-blocks form a binary tree: node 1 is `block`
    /// itself, and nodes 2t and 2t + 1 are the halves of node t.
    #[inline(always)]
    fn twiddle(&self, block: usize, node: usize) -> &Words {
        let depth = node.ilog2();
        &self.0[(block << depth) + node - (1 << depth)]
    }
}

#[inline(always)]
fn pass<L: Lanes<Element = Words>, const R: usize>(
    ntt: &Ntt,
    form: Form,
    rows: &mut [&mut [Words]; R],
    block: usize,
) {
    let mut twiddles = [L::splat(ntt.twiddle(block, 1)); R];
    for (node, twiddle) in twiddles.iter_mut().enumerate().skip(2) {
        *twiddle = L::splat(ntt.twiddle(block, node));
    }
    let mut values = twiddles;
    for first in (0..rows[0].len()).step_by(L::WIDTH) {
        for (value, row) in values.iter_mut().zip(&*rows) {
            let elements = &row[first..][..L::WIDTH];
            *value = L::load(|lane| &elements[lane]);
        }
        stages(form, &mut values, &twiddles);
        for (value, row) in values.iter().zip(&mut *rows) {
            value.store(&mut row[first..][..L::WIDTH], |elements, lane| &mut elements[lane]);
        }
    }
}

#[inline(always)]
fn leaf<L: Lanes<Element = Words>>(ntt: &Ntt, form: Form, x: &mut [Words], block: usize) {
    let x: &mut [[Words; RADIX]; RADIX] = bytemuck::from_bytes_mut(bytemuck::cast_slice_mut(x));
    for is_last_pass in [form == Form::Dit, form == Form::Dif] {
        if !is_last_pass {
            pass::<L, RADIX>(ntt, form, &mut x.each_mut().map(|row| &mut row[..]), block);
            continue;
        }
        for (first, rows) in (RADIX * block..).step_by(L::WIDTH).zip(x.chunks_exact_mut(L::WIDTH)) {
            let [mut values, mut twiddles] = [[L::splat(&[0; 4]); RADIX]; 2];
            for i in 0..RADIX {
                values[i] = L::load(|lane| &rows[lane][i]);
                twiddles[i] = L::load(|lane| ntt.twiddle(first + lane, i.max(1)));
            }
            stages(form, &mut values, &twiddles);
            for (i, value) in values.iter().enumerate() {
                value.store(rows, |rows, lane| &mut rows[lane][i]);
            }
        }
    }
}

#[inline(always)]
fn stages<L: Lanes, const R: usize>(form: Form, values: &mut [L; R], twiddles: &[L; R]) {
    for stage in 0..R.ilog2() {
        let depth = if form == Form::Dif { stage } else { R.ilog2() - 1 - stage };
        let half = R >> (depth + 1);
        for (block, twiddle) in values.chunks_mut(2 * half).zip(&twiddles[1 << depth..]) {
            let (low, high) = block.split_at_mut(half);
            for (x, y) in low.iter_mut().zip(high) {
                match form {
                    Form::Dif => L::cooley_tukey(x, y, twiddle),
                    Form::Dit => L::gentleman_sande(x, y, twiddle),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use ff::Field;
    use proofbay_lanes::Arithmetic;
    use rand::SeedableRng;
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::Fr;

    #[test]
    fn passes_in_lanes_equal_single_butterflies() {
        for arithmetic in [Arithmetic::Portable, Arithmetic::usual()] {
            let pool = rayon::ThreadPoolBuilder::new();
            let pool =
                pool.start_handler(move |_| arithmetic.use_on_this_thread()).build().unwrap();
            for (bits, form) in (0..=16).flat_map(|bits| [(bits, Form::Dif), (bits, Form::Dit)]) {
                let rng = &mut ChaCha8Rng::seed_from_u64(bits);
                let mut x = Vec::from_iter((0..1 << bits).map(|_| scalar(Fr::random(&mut *rng)).0));
                let mut expected = x.clone();
                let ntt = Ntt::new(&Domain::new(x.len()));
                ntt.one_by_one(form, &mut expected, 0);
                pool.install(|| ntt.transform(form, &mut x, 0));
                assert!(x == expected, "{arithmetic:?}, 2^{bits}");
            }
        }
    }
}
