//! The circuit's tables, which are always on the card, and the loader that uploads them.

use bytemuck::Pod;
use proofbay_plugin_api::{Circuit, Result, VariableSet};

use crate::arena::Arena;
use crate::driver::{Span, Stream};
use crate::matrices::Matrices;
use crate::msm::QueryDensity;
use crate::{Cuda, kernels};

pub(crate) struct CircuitTables {
    pub(crate) matrices: Matrices,
    /// For the L, A and B queries, in that order.
    pub(crate) densities: [QueryDensity; 3],
    memory: Arena,
}

/// Allocates and uploads on the setup stream. [`Self::measuring`] only counts the bytes.
pub(crate) struct Loader<'a> {
    cuda: Option<&'a Cuda>,
    pub(crate) arena: Arena,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(cuda: &'a Cuda) -> Self {
        Self { cuda: Some(cuda), arena: Arena::allocating(&cuda.gpu) }
    }

    pub(crate) fn measuring() -> Self {
        Self { cuda: None, arena: Arena::Measure(0) }
    }

    pub(crate) fn upload<T: Pod>(&mut self, data: &[T]) -> Result<Span<T>> {
        let span = self.arena.alloc(data.len())?;
        self.cuda
            .map_or(Ok(()), |cuda| cuda.streams.run_setup(|stream| stream.upload(span, data)))?;
        Ok(span)
    }

    pub(crate) fn run(&self, work: impl FnOnce(&Stream) -> Result<()>) -> Result<()> {
        self.cuda.map_or(Ok(()), |cuda| cuda.streams.run_setup(|stream| work(&stream.compute)))
    }
}

impl CircuitTables {
    pub(crate) fn bytes(circuit: &Circuit<'_>) -> usize {
        Self::load(Loader::measuring(), circuit, None).map_or(0, |tables| tables.memory.measured())
    }

    /// Without `in_l`, the private variables are those with a point in L.
    pub(crate) fn load(
        mut loader: Loader<'_>,
        circuit: &Circuit<'_>,
        in_l: Option<VariableSet<'_>>,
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
        let in_l = in_l.unwrap_or(VariableSet { words: words[..].into(), ranks: ranks[..].into() });
        let densities = [density(&in_l)?, density(&circuit.in_a)?, density(&circuit.in_b)?];
        Ok(Self { matrices, densities, memory: loader.arena })
    }
}

/// The words and ranks of the L query's set.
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
