//! Compiling a circuit from the entries of its matrices, which come in any order.

use ff::Field;
use proofbay_groth16::{CompileError, CompiledCircuit, Fr};
use proofbay_lanes::convert::to_abi;
use proofbay_plugin_api::{Matrix, Scalar, Term};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::error::Damage;
use crate::rows::Domain;

/// A field element as the files store it: 32 little-endian bytes, not yet checked to be below the prime.
pub(crate) type Number = [u8; 32];

#[derive(Clone, Copy)]
struct Entry {
    /// Which linear combination the entry is in: 3·row + matrix, as the ABI's `offsets` are indexed.
    combination: u32,
    wire: u32,
    /// The entry's value, as an index into the `numbers` of [`Entries`].
    number: u32,
}

/// The matrix entries that have been read so far. Circuits have few distinct coefficients, so each distinct
/// number is stored and decoded only once.
pub(crate) struct Entries {
    domain: Domain,
    entries: Vec<Entry>,
    numbers: Distinct<Number>,
}

impl Entries {
    pub(crate) fn new(domain: Domain) -> Self {
        Self { domain, entries: Vec::new(), numbers: Distinct::default() }
    }

    /// Adds one entry. `constraint` is numbered as in the file, and must be less than the domain's size.
    pub(crate) fn push(&mut self, constraint: usize, matrix: Matrix, wire: u32, number: Number) {
        let combination = (3 * self.domain.row(constraint) + matrix as usize) as u32;
        self.entries.push(Entry { combination, wire, number: self.numbers.index(number) });
    }

    pub(crate) fn append(&mut self, other: Self) {
        let indices =
            Vec::from_iter(other.numbers.values.into_iter().map(|it| self.numbers.index(it)));
        let renumber = |entry: Entry| Entry { number: indices[entry.number as usize], ..entry };
        self.entries.extend(other.entries.into_iter().map(renumber));
    }

    /// Builds the circuit. An entry's coefficient is its number times `factor`. Entries with the same
    /// constraint, matrix and wire are added together.
    pub(crate) fn compile(
        mut self,
        inputs: usize,
        wires: usize,
        factor: Fr,
    ) -> Result<CompiledCircuit, Damage> {
        if self.entries.len() > u32::MAX as usize {
            return Err(Damage::TooLarge);
        }
        let decode = |number| Some(Fr::from_bytes_le(number).into_option()? * factor);
        let values: Option<Vec<Fr>> = self.numbers.values.par_iter().map(decode).collect();
        let values =
            values.ok_or(Damage::Malformed("a coefficient is not below the prime".into()))?;

        let mut coefficients = Distinct::<Scalar>::default();
        let mut index = |value: Fr| (value != Fr::ZERO).then(|| coefficients.index(to_abi(value)));
        // The ABI requires the table of coefficients to begin with 1 and −1.
        index(Fr::ONE);
        index(-Fr::ONE);
        let indices = Vec::from_iter(values.iter().copied().map(&mut index));

        let position = |entry: &Entry| u64::from(entry.combination) << 32 | u64::from(entry.wire);
        self.entries.par_sort_unstable_by_key(position);
        let mut ends = vec![0; 3 * self.domain.n];
        let mut terms = Vec::with_capacity(self.entries.len());
        for equals in self.entries.chunk_by(|first, second| position(first) == position(second)) {
            let coefficient = match equals {
                [entry] => indices[entry.number as usize],
                _ => index(equals.iter().map(|entry| values[entry.number as usize]).sum()),
            };
            terms.extend(
                coefficient.map(|coefficient| Term { column: equals[0].wire, coefficient }),
            );
            ends[equals[0].combination as usize] = terms.len() as u32;
        }
        drop(self.entries);
        // The loop has set no end for an empty linear combination, which ends where the previous one ends.
        (1..ends.len()).for_each(|k| ends[k] = ends[k].max(ends[k - 1]));

        CompiledCircuit::from_rows(inputs, wires, ends, terms, coefficients.values).map_err(
            |error| match error {
                CompileError::Memory(error) => Damage::Memory(error),
                CompileError::TooLarge => Damage::TooLarge,
                other => Damage::Malformed(other.to_string()),
            },
        )
    }
}

/// A set that numbers its distinct values in the order of their first appearance.
struct Distinct<T> {
    values: Vec<T>,
    indices: FxHashMap<T, u32>,
}

impl<T> Default for Distinct<T> {
    fn default() -> Self {
        Self { values: Vec::new(), indices: FxHashMap::default() }
    }
}

impl<T: Copy + Eq + std::hash::Hash> Distinct<T> {
    fn index(&mut self, value: T) -> u32 {
        *self.indices.entry(value).or_insert_with(|| {
            self.values.push(value);
            self.values.len() as u32 - 1
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn entries_in_any_order_and_any_parts_add_up_as_in_a_map() {
        let domain = Domain { n: 8 };
        for seed in 0..50 {
            let rng = &mut ChaCha8Rng::seed_from_u64(seed);
            let mut expected = BTreeMap::<_, Fr>::new();
            let mut all = Entries::new(domain);
            for _ in 0..3 {
                let mut part = Entries::new(domain);
                for _ in 0..rng.gen_range(0..60) {
                    let position = (rng.gen_range(0..8), rng.gen_range(0..3), rng.gen_range(0..4));
                    let value = Fr::from(rng.gen_range(0..5)) - Fr::from(2);
                    part.push(position.0, Matrix::ALL[position.1], position.2, value.to_bytes_le());
                    *expected.entry(position).or_default() += value.double();
                }
                all.append(part);
            }
            let circuit = all.compile(2, 4, Fr::from(2)).unwrap();
            let mut found = BTreeMap::new();
            for (constraint, matrix) in
                (0..8).flat_map(|constraint| Matrix::ALL.map(|it| (constraint, it)))
            {
                let row = circuit.row(domain.row(constraint), matrix).into_iter();
                found.extend(
                    row.map(|(wire, value)| ((constraint, matrix as usize, wire as u32), value)),
                );
            }
            expected.retain(|_, value| *value != Fr::ZERO);
            assert_eq!(found, expected, "seed {seed}");
        }
    }
}
