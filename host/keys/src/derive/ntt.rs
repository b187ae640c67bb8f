//! An NTT whose butterflies are done in large batches, so that a card can do them.

use proofbay_groth16::Progress;
use proofbay_groth16::powers::{PowerTable, root_of_unity};
use proofbay_lanes::convert::to_abi;
use proofbay_plugin_api::Result;
use rayon::prelude::*;

use super::{Arithmetic, Element};

impl<E: Element> Arithmetic<'_, E> {
    /// Σ xₖ·ωʲᵏ for each j.
    pub(super) fn forward(&self, x: Vec<E>, progress: Progress<'_>) -> Result<Vec<E>> {
        let n = x.len();
        self.transform(x, n, |j| j, progress)
    }

    /// Σ xₖ·ω⁻ʲᵏ for each j below `count`. That is n times the inverse of [`Self::forward`].
    pub(crate) fn backward(
        &self,
        x: Vec<E>,
        count: usize,
        progress: Progress<'_>,
    ) -> Result<Vec<E>> {
        let n = x.len();
        self.transform(x, count, |j| (n - j) % n, progress)
    }

    /// Computes the NTT of `x`, and returns `count` of its outputs: result j is Σ xₖ·ωᵉᵏ for
    /// e = `exponent(j)`. `progress` counts butterflies.
    fn transform(
        &self,
        mut x: Vec<E>,
        count: usize,
        exponent: impl Fn(usize) -> usize + Sync,
        progress: Progress<'_>,
    ) -> Result<Vec<E>> {
        let n = x.len();
        let bits = n.ilog2();
        let total = (n / 2) as u64 * u64::from(bits);
        // The stages go from natural to bit-reversed order. Block k uses the same twiddle in every
        // stage.
        let omega_powers = PowerTable::new(root_of_unity(n), n / 2);
        let twiddle = |block: usize| omega_powers.get(reverse(2 * block, bits));

        let piece = n.min(2 * E::BATCH);
        for size in (piece.ilog2() + 1..=bits).rev().map(|bits| 1 << bits) {
            x.par_chunks_mut(size).enumerate().try_for_each(|(block, x)| {
                let (low, high) = x.split_at_mut(size / 2);
                let twiddle = twiddle(block);
                self.butterflies(low, high, |_| twiddle)
            })?;
            progress(n as u64 / 2, total);
        }
        // In the remaining stages, one batch for each block would be too small. So each piece of
        // the vector runs them in Pease's constant geometry, with one batch a stage: pair the
        // piece's first half with its second half, and then interleave the halves.
        x.par_chunks_mut(piece).enumerate().try_for_each(|(block, x)| {
            let mut halves = x.to_vec();
            for stage in 0..piece.ilog2() {
                let (low, high) = halves.split_at_mut(piece / 2);
                let distinct = (0..1 << stage).map(|k| to_abi(twiddle(block << stage | k)));
                self.0(low, high, &distinct.collect::<Vec<_>>().repeat(low.len() >> stage))?;
                for (pair, (low, high)) in x.chunks_mut(2).zip(low.iter().zip(high)) {
                    pair.copy_from_slice(&[*low, *high]);
                }
                halves.copy_from_slice(x);
                progress(piece as u64 / 2, total);
            }
            Ok(())
        })?;
        Ok((0..count).into_par_iter().map(|j| x[reverse(exponent(j), bits)]).collect())
    }
}

fn reverse(index: usize, bits: u32) -> usize {
    index.reverse_bits().checked_shr(usize::BITS - bits).unwrap_or(0)
}
