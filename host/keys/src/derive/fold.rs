//! Multiplies the transpose of a circuit's matrix by a vector. This "folds" a weight for each row
//! into a weight for each variable.

use std::ops::Range;

use proofbay_lanes::convert::from_abi;
use proofbay_plugin_api::{Circuit, Matrix, Result};
use rayon::prelude::*;

use super::{Arithmetic, Deriver, Element};

/// The maximum number of matrix terms that are processed at once, unless a single block has more.
const TERMS: usize = if cfg!(test) { 16 } else { 1 << 23 };
/// The number of rows in a block. The terms of one block are always processed together.
const BLOCK: usize = if cfg!(test) { 4 } else { 1 << 10 };
/// The number of sums that are converted to affine form with one shared inversion.
const RUN: usize = 4096;

struct Entry {
    variable: u32,
    row: u32,
    coefficient: u32,
}

impl<E: Element> Deriver<'_, E> {
    pub(crate) fn fold(&self, l: &mut [E], matrix: Matrix, weights: &[E]) -> Result<()> {
        self.elements.fold(&self.circuit, l, matrix, weights)
    }
}

impl<E: Element> Arithmetic<'_, E> {
    /// Adds Mᵀ·`weights` to `l`, which has an element for each variable.
    pub(crate) fn fold(
        &self,
        circuit: &Circuit<'_>,
        l: &mut [E],
        matrix: Matrix,
        weights: &[E],
    ) -> Result<()> {
        for rows in parts(circuit, matrix, weights.len()) {
            let row_entries = |row: usize| {
                circuit.entries(row, matrix).map(move |(variable, coefficient)| Entry {
                    variable: variable as u32,
                    row: row as u32,
                    coefficient: coefficient as u32,
                })
            };
            let mut entries: Vec<_> = rows.into_par_iter().flat_map_iter(row_entries).collect();
            entries.par_sort_unstable_by_key(|entry| entry.variable);
            let mut terms: Vec<_> =
                entries.par_iter().map(|entry| weights[entry.row as usize]).collect();
            let coefficient = |i: usize| circuit.coefficients[entries[i].coefficient as usize];
            self.scale(&mut terms, |i| from_abi(coefficient(i)))?;

            let mut rest = &terms[..];
            let columns = entries.chunk_by(|x, y| x.variable == y.variable).map(|column| {
                let terms = rest.split_off(..column.len()).expect("each entry has a term");
                (column[0].variable as usize, terms)
            });
            let columns: Vec<_> = columns.collect();
            let add = |&(variable, terms): &(usize, &[E])| E::add_all(l[variable].lift(), terms);
            let sums: Vec<_> = columns
                .par_chunks(RUN)
                .map(|columns| E::normalise(&Vec::from_iter(columns.iter().map(add))))
                .collect();
            for ((variable, _), sum) in columns.into_iter().zip(sums.into_iter().flatten()) {
                l[variable] = sum;
            }
        }
        Ok(())
    }
}

/// Splits the rows into ranges of at most [`TERMS`] terms.
fn parts(circuit: &Circuit<'_>, matrix: Matrix, rows: usize) -> Vec<Range<usize>> {
    let blocks = (0..rows).into_par_iter().step_by(BLOCK).map(|first| {
        let block = first..rows.min(first + BLOCK);
        (block.clone(), block.map(|row| circuit.entries(row, matrix).count()).sum::<usize>())
    });
    let mut parts: Vec<(Range<usize>, usize)> = Vec::new();
    for (block, terms) in blocks.collect::<Vec<_>>() {
        match parts.last_mut() {
            Some((part, total)) if *total + terms <= TERMS => {
                (part.end, *total) = (block.end, *total + terms);
            }
            _ => parts.push((block, terms)),
        }
    }
    parts.into_iter().map(|(part, _)| part).collect()
}
