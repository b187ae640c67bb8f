//! Fixed-base multiplication of a group's generator. Each scalar is split into signed digits, and
//! its product is the sum of one precomputed table entry for each digit.

use std::sync::{Mutex, PoisonError};

use ff::PrimeField;
use group::Group;
use proofbay_backend_common::{Accumulators, Curve, fr, signed_digit};
use proofbay_plugin_api::Scalar;
use rayon::ThreadPool;
use rayon::prelude::*;

/// The number of scalars that one parallel task handles.
const CHUNK: usize = 1024;

/// The precomputed multiples of a group's generator G: a window width, and a table with
/// `table[w][d − 1]` = d·2^(w·width)·G. The table is rebuilt whenever a call wants wider windows.
#[derive(Default)]
pub(crate) struct Generator<P> {
    table: Mutex<(usize, Vec<Vec<P>>)>,
}

impl<P: Curve> Generator<P> {
    pub(crate) fn multiply(&self, pool: &ThreadPool, scalars: &[Scalar], products: &mut [P]) {
        // A larger call gets wider windows. A call with a million scalars is probably one of many,
        // so it justifies 20-bit windows, whose table takes 650 MB in G1.
        let wanted: usize = match scalars.len() {
            0..4096 => 8,
            4096..0x1_0000 => 13,
            0x1_0000..0x10_0000 => 16,
            _ => 20,
        };
        let (width, table) = &mut *self.table.lock().unwrap_or_else(PoisonError::into_inner);
        if *width < wanted {
            let windows = (0..256usize.div_ceil(wanted)).into_par_iter().with_max_len(1);
            (*width, *table) = (
                wanted,
                pool.install(|| windows.map(|window| window_table(window, wanted)).collect()),
            );
        }
        let chunks = scalars.par_chunks(CHUNK).zip(products.par_chunks_mut(CHUNK));
        pool.install(|| {
            chunks.for_each(|(scalars, products)| {
                products.copy_from_slice(&multiples(table, *width, scalars))
            })
        });
    }
}

fn multiples<P: Curve>(table: &[Vec<P>], width: usize, scalars: &[Scalar]) -> Vec<P> {
    let scalars: Vec<_> = scalars.iter().map(|&scalar| fr(scalar).to_repr()).collect();
    let mut sums = Accumulators::new(scalars.len());
    let mut digits = Vec::new();
    let mut entries = Vec::new();
    for (window, multiples) in table.iter().enumerate() {
        // The table look-ups miss the cache, so they get a loop of their own, in which the
        // processor can overlap the misses.
        digits.extend(scalars.iter().map(|scalar| signed_digit(scalar, window, width)));
        entries.extend(
            digits.iter().map(|digit| multiples[digit.unsigned_abs().saturating_sub(1) as usize]),
        );
        for (index, (digit, entry)) in
            digits.drain(..).zip(&entries).enumerate().filter(|(_, (digit, _))| *digit != 0)
        {
            sums.add(index, entry, digit < 0);
        }
        entries.clear();
    }
    sums.finish()
}

/// Builds the table of one window. Each round appends the sums of the table's last entry with each
/// of its first few thousand entries, which are computed by batched affine additions.
fn window_table<P: Curve>(window: usize, width: usize) -> Vec<P> {
    let base = (0..window * width).fold(P::Group::generator(), |point, _| point.double());
    let count = 1 << (width.min(256 - window * width) - 1);
    let mut multiples = Vec::with_capacity(count);
    multiples.push(P::from_group(base));
    while multiples.len() < count {
        let first = &multiples[..multiples.len().min(4 * CHUNK)];
        let mut sums = Accumulators::new(first.len());
        for (index, multiple) in first.iter().enumerate() {
            sums.add(index, multiple, false);
            sums.add(index, &multiples[multiples.len() - 1], false);
        }
        multiples.extend(sums.finish());
    }
    multiples
}
