//! Multiples of a generator, as sums of one table entry for each signed digit.

use std::sync::OnceLock;

use ff::PrimeField;
use group::Group;
use proofbay_backend_common::{Accumulators, Curve, fr, signed_digit};
use proofbay_plugin_api::Scalar;
use rayon::ThreadPool;
use rayon::prelude::*;

const WIDTH: usize = 16;
const WINDOWS: usize = 256 / WIDTH;
/// The scalars of one task.
const CHUNK: usize = 1024;

/// A group's generator G, with a table that is made on first use: `table[w][d − 1]` = d·2^(16w)·G.
#[derive(Default)]
pub(crate) struct Generator<P> {
    table: OnceLock<Vec<Vec<P>>>,
}

impl<P: Curve> Generator<P> {
    pub(crate) fn multiply(&self, pool: &ThreadPool, scalars: &[Scalar], products: &mut [P]) {
        let table = self.table.get_or_init(|| {
            pool.install(|| (0..WINDOWS).into_par_iter().map(window_table).collect())
        });
        let chunk = |(scalars, products): (&[Scalar], &mut [P])| {
            let scalars: Vec<_> = scalars.iter().map(|&scalar| fr(scalar).to_repr()).collect();
            let mut sums = Accumulators::new(scalars.len());
            let mut entries = Vec::new();
            for (window, multiples) in table.iter().enumerate() {
                // The look-ups miss the cache. Apart from the additions, they overlap.
                let entry = |digit: i32| {
                    (digit.unsigned_abs() as usize)
                        .checked_sub(1)
                        .map_or(P::zeroed(), |d| multiples[d])
                };
                entries.extend(
                    scalars
                        .iter()
                        .map(|scalar| signed_digit(scalar, window, WIDTH))
                        .map(|digit| (entry(digit), digit < 0)),
                );
                entries.drain(..).enumerate().for_each(|(index, (point, negative))| {
                    sums.add(index, point.negated_if(negative))
                });
            }
            products.copy_from_slice(&sums.finish());
        };
        pool.install(|| {
            scalars.par_chunks(CHUNK).zip(products.par_chunks_mut(CHUNK)).for_each(chunk)
        });
    }
}

/// One window's multiples. Each round doubles their number, by adding the last to all.
fn window_table<P: Curve>(window: usize) -> Vec<P> {
    let base = (0..window * WIDTH).fold(P::Group::generator(), |point, _| point.double());
    let mut multiples = vec![P::from_group(base)];
    while multiples.len() < 1 << (WIDTH - 1) {
        let mut sums = Accumulators::new(multiples.len());
        for (index, &multiple) in multiples.iter().enumerate() {
            sums.add(index, multiple);
            sums.add(index, multiples[multiples.len() - 1]);
        }
        multiples.extend(sums.finish());
    }
    multiples
}
