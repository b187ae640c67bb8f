//! The circuit's tables, which are always on the card.

use proofbay_plugin_api::{Circuit, Result, VariableSet};

use super::matrices::Matrices;
use super::msm::QueryDensity;
use crate::driver::kernels;
use crate::memory::arena::Arena;
use crate::memory::loader::Loader;

pub(crate) struct CircuitTables {
    pub(crate) matrices: Matrices,
    /// For the L, A and B queries, in that order.
    pub(crate) densities: [QueryDensity; 3],
    memory: Arena,
}

impl CircuitTables {
    pub(crate) fn bytes(circuit: &Circuit<'_>) -> usize {
        Self::load(Loader::estimating(), circuit, None)
            .map_or(0, |tables| tables.memory.estimated())
    }

    /// Uploads the tables. `l_density` is the set of variables that have a point in L. By default those are
    /// the private variables.
    pub(crate) fn load(
        mut loader: Loader<'_>,
        circuit: &Circuit<'_>,
        l_density: Option<VariableSet<'_>>,
    ) -> Result<Self> {
        let (words, ranks) = private_variables(circuit);
        let matrices = Matrices::load(&mut loader, circuit)?;
        let mut density = |set: &VariableSet<'_>| {
            let device = kernels::VariableSet {
                words: loader.upload(&set.words)?.ptr,
                ranks: loader.upload(&set.ranks)?.ptr,
            };
            Ok(QueryDensity::new(device, set))
        };
        let l_density =
            l_density.unwrap_or(VariableSet { words: words[..].into(), ranks: ranks[..].into() });
        let densities = [density(&l_density)?, density(&circuit.in_a)?, density(&circuit.in_b)?];
        Ok(Self { matrices, densities, memory: loader.arena })
    }
}

/// The set of the private variables, as the words and ranks of a [`VariableSet`].
fn private_variables(circuit: &Circuit<'_>) -> (Vec<u64>, Vec<u32>) {
    let below = |end: u32, first: u32| ((1u128 << end.saturating_sub(first).min(64)) - 1) as u64;
    let word = |first| {
        (
            below(circuit.variables, first) & !below(circuit.inputs, first),
            first.saturating_sub(circuit.inputs),
        )
    };
    (0..circuit.variables).step_by(64).map(word).unzip()
}
