//! A witness on the card: all of it, or where that does not fit, the part that all instances share.

use std::ops::Range;

use bytemuck::Pod;
use proofbay_plugin_api::{Circuit, Instance, Result, Scalar, Witness};

use crate::driver::{Span, kernels};
use crate::memory::arena::Arena;
use crate::memory::priority_stream::PriorityStream;

/// A witness on the host, with its copy on the card.
pub(crate) struct DeviceWitness<'a> {
    pub(crate) host: Witness<'a>,
    pub(crate) device: kernels::Witness,
    /// The copy has the bitmaps, and the values of the variables before this one.
    pub(crate) variables: u32,
}

impl<'a> DeviceWitness<'a> {
    /// The memory that [`Self::upload`] takes.
    pub(crate) fn bytes(host: &Witness<'_>, variables: u32) -> usize {
        bytes(host.ones.len(), wide_before(host, variables))
    }

    pub(crate) fn upload(
        stream: &PriorityStream,
        arena: &mut Arena,
        host: &Witness<'a>,
        variables: u32,
    ) -> Result<Self> {
        fn copy<T: Pod>(stream: &PriorityStream, arena: &mut Arena, data: &[T]) -> Result<Span<T>> {
            let span = arena.alloc(data.len())?;
            stream.upload(span, data).map(|()| span)
        }
        let wide = kernels::VariableSet {
            words: copy(stream, arena, &host.wide.words)?.ptr,
            ranks: copy(stream, arena, &host.wide.ranks)?.ptr,
        };
        let ones = copy(stream, arena, &host.ones)?.ptr;
        let values = copy(stream, arena, &host.values[..wide_before(host, variables)])?.ptr;
        Ok(Self { host: *host, device: kernels::Witness { ones, wide, values }, variables })
    }

    pub(crate) fn values_on_card(&self) -> usize {
        wide_before(&self.host, self.variables)
    }

    /// The number of wide variables before a 64-variable word.
    pub(crate) fn wide_before(&self, word: usize) -> usize {
        self.host.wide.ranks.get(word).map_or(self.host.values.len(), |&rank| rank as usize)
    }

    /// The positions of an instance's values that the copy lacks.
    pub(crate) fn missing_values(
        &self,
        circuit: &Circuit<'_>,
        instance: &Instance,
    ) -> Range<usize> {
        let Range { start, end } = privates(circuit, instance);
        let [start, end] =
            [start, end].map(|edge| wide_before(&self.host, edge.max(self.variables)));
        start..end
    }
}

fn wide_before(witness: &Witness<'_>, variable: u32) -> usize {
    let word = variable as usize / 64;
    witness.wide.words.get(word).map_or(witness.values.len(), |members| {
        witness.wide.ranks[word] as usize
            + (members & ((1 << (variable % 64)) - 1)).count_ones() as usize
    })
}

fn privates(circuit: &Circuit<'_>, instance: &Instance) -> Range<u32> {
    instance.first_private..instance.first_private + circuit.template(instance).privates
}

/// The variables before this one include all that any instance reads, apart from its own private ones.
pub(crate) fn shared_variables(circuit: &Circuit<'_>) -> u32 {
    let imported =
        circuit.imports.iter().map(|variable| variable + 1).fold(circuit.inputs, u32::max);
    let owners = circuit.instances.iter().map(|instance| privates(circuit, instance));
    owners.filter(|own| own.start < imported).map(|own| own.end).fold(imported, u32::max)
}

/// The memory for any witness of `circuit`: whole, and with one instance's values at a time.
pub(crate) fn dense_bytes(circuit: &Circuit<'_>) -> [usize; 2] {
    let words = (circuit.variables as usize).div_ceil(64);
    let shared = shared_variables(circuit);
    let instances = circuit.instances.iter().map(|instance| privates(circuit, instance));
    let largest = instances.filter(|own| own.end > shared).map(|own| own.len()).max().unwrap_or(0);
    let whole = bytes(words, circuit.variables as usize);
    [whole, whole.min(bytes(words, shared as usize) + scalar_bytes(largest))]
}

pub(crate) fn scalar_bytes(len: usize) -> usize {
    Arena::measure(|arena| arena.alloc::<Scalar>(len))
}

fn bytes(words: usize, values: usize) -> usize {
    let bitmaps = |arena: &mut Arena| {
        arena.alloc::<u64>(words).and(arena.alloc::<u64>(words)).and(arena.alloc::<u32>(words))
    };
    scalar_bytes(values) + Arena::measure(bitmaps)
}
