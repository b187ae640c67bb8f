//! A key on the card: its queries, its circuit, and the tables of its domain.

use bytemuck::Pod;
use bytesize::ByteSize;
use proofbay_plugin_api::{
    Circuit, Error, ErrorClass, Footprint, G1, G2, Key, Result, VariableSet,
};

use crate::arena::Arena;
use crate::driver::{Span, Stream};
use crate::lane::{Lanes, PINNED_BYTES};
use crate::matrices::Matrices;
use crate::msm::Query;
use crate::options::{Options, Place};
use crate::quotient::Transforms;
use crate::{Cuda, kernels, prover};

pub(crate) struct ResidentKey<'a> {
    cuda: &'a Cuda,
    pub(crate) host: Key<'a>,
    pub(crate) parts: Parts,
    pub(crate) workspace_bytes: usize,
    _memory: Arena,
}

pub(crate) struct Parts {
    pub(crate) matrices: Matrices,
    pub(crate) transforms: Transforms,
    pub(crate) h: Span<G1>,
    pub(crate) l: Query<G1>,
    pub(crate) a: Query<G1>,
    /// None if the B query stays on the host.
    pub(crate) b: Option<Query<G2>>,
}

/// Puts the parts of a key on the card. Without a card it only takes their memory.
pub(crate) struct Loader<'a> {
    cuda: Option<&'a Cuda>,
    pub(crate) arena: &'a mut Arena,
}

impl Loader<'_> {
    pub(crate) fn upload<T: Pod>(&mut self, data: &[T]) -> Result<Span<T>> {
        self.upload_as(data.len(), data)
    }

    /// `data` has `len` values when there is a card to put them on.
    fn upload_as<T: Pod>(&mut self, len: usize, data: &[T]) -> Result<Span<T>> {
        let span = self.arena.take(len)?;
        self.cuda
            .map_or(Ok(()), |cuda| cuda.lanes.aside(|lane| lane.upload(&cuda.pool, span, data)))?;
        Ok(span)
    }

    pub(crate) fn run(&self, work: impl FnOnce(&Stream) -> Result<()>) -> Result<()> {
        self.cuda.map_or(Ok(()), |cuda| cuda.lanes.aside(|lane| work(&lane.stream)))
    }

    fn query<P: Pod>(&mut self, members: &VariableSet<'_>, points: &[P]) -> Result<Query<P>> {
        let set = kernels::VariableSet {
            words: self.upload(&members.words)?.ptr,
            ranks: self.upload(&members.ranks)?.ptr,
        };
        Ok(Query { members: set, points: self.upload_as(members.count(), points)? })
    }

    fn parts(
        &mut self,
        circuit: &Circuit<'_>,
        [h, l, a]: [&[G1]; 3],
        b: &[G2],
        options: &Options,
    ) -> Result<Parts> {
        let (words, ranks) = private_variables(circuit);
        Ok(Parts {
            matrices: Matrices::load(self, circuit)?,
            transforms: Transforms::load(self, circuit.domain_size())?,
            h: self.upload_as(circuit.domain_size() - 1, h)?,
            l: self.query(&VariableSet { words: words[..].into(), ranks: ranks[..].into() }, l)?,
            a: self.query(&circuit.in_a, a)?,
            b: (options.b_g2 == Place::Gpu).then(|| self.query(&circuit.in_b, b)).transpose()?,
        })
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

pub(crate) fn footprint(circuit: &Circuit<'_>, options: &Options) -> Footprint {
    let key =
        Arena::measure(|arena| Loader { cuda: None, arena }.parts(circuit, [&[]; 3], &[], options));
    let device_bytes = (key + Lanes::cost(prover::workspace_bytes(circuit, options))) as u64;
    let b_terms = if options.b_g2 == Place::Gpu {
        0
    } else {
        2 * size_of::<proofbay_backend_common::Term>() * circuit.in_b.count()
    };
    Footprint {
        host_bytes: (PINNED_BYTES + b_terms) as u64,
        device_bytes,
        least_device_bytes: device_bytes,
    }
}

impl<'a> ResidentKey<'a> {
    pub(crate) fn load(cuda: &'a Cuda, host: Key<'a>) -> Result<Self> {
        let (Key { circuit, points, .. }, free) = (&host, cuda.gpu.memory()?.free_bytes);
        let explain = |error: Error| match error.class {
            ErrorClass::OUT_OF_MEMORY => {
                let [needed, free] =
                    [footprint(circuit, &cuda.options).device_bytes, free].map(ByteSize);
                Error::new(
                    error.class,
                    format_args!(
                        "this key needs {needed} on the card, and {free} is free; unload other keys, or use a larger card"
                    ),
                )
            }
            _ => error,
        };
        let mut memory = Arena::allocating(&cuda.gpu);
        let parts = Loader { cuda: Some(cuda), arena: &mut memory }
            .parts(circuit, [&points.h, &points.l, &points.a], &points.b, &cuda.options)
            .map_err(explain)?;
        let workspace_bytes = prover::workspace_bytes(circuit, &cuda.options);
        cuda.lanes.reserve(workspace_bytes).map_err(explain)?;
        Ok(Self { cuda, host, parts, workspace_bytes, _memory: memory })
    }
}

impl Drop for ResidentKey<'_> {
    fn drop(&mut self) {
        self.cuda.lanes.release(self.workspace_bytes);
    }
}
