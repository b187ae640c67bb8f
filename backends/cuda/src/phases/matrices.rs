//! The circuit on the card, and its product with a witness.

use std::ops::Range;

use proofbay_plugin_api::{Circuit, Instance, Result, Scalar, Template, Term};

use super::witness::DeviceWitness;
use crate::driver::kernels::{EVALUATE, EVALUATE_THREADS, Evaluate, Output};
use crate::driver::{Grid, Ptr, Span};
use crate::memory::loader::Loader;
use crate::memory::track::Track;

/// Linear combinations with more terms than this go in a separate launch, sorted by length, so that the
/// threads of a warp finish together.
const MAX_SHORT_TERMS: u32 = 6;
/// CUDA's limit on `gridDim.y`. Each instance takes one row of the grid.
const MAX_INSTANCES: usize = 65_535;

pub(crate) struct Matrices {
    instances: Span<Instance>,
    imports: Ptr<u32>,
    offsets: Ptr<u32>,
    terms: Ptr<Term>,
    coefficients: Ptr<Scalar>,
    /// For each template, the indices of its combinations that have more than [`MAX_SHORT_TERMS`] terms.
    long: Vec<Span<u32>>,
}

impl Matrices {
    pub(crate) fn load(loader: &mut Loader<'_>, circuit: &Circuit<'_>) -> Result<Self> {
        Ok(Self {
            instances: loader.upload(&circuit.instances)?,
            imports: loader.upload(&circuit.imports)?.ptr,
            offsets: loader.upload(&circuit.offsets)?.ptr,
            terms: loader.upload(&circuit.terms)?.ptr,
            coefficients: loader.upload(&circuit.coefficients)?.ptr,
            long: circuit
                .templates
                .iter()
                .map(|template| loader.upload(&long_combinations(circuit, template)))
                .collect::<Result<_>>()?,
        })
    }

    /// Queues computing Az, Bz and Cz into `products`, skipping each product that is `None`. The witness's
    /// values that are not on the card are uploaded through `slab`, which must have room for the values of
    /// any one instance.
    pub(crate) fn evaluate(
        &self,
        track: Track<'_>,
        circuit: &Circuit<'_>,
        (witness, slab): (&DeviceWitness<'_>, Span<Scalar>),
        products: [Option<Span<Scalar>>; 3],
        output: Output,
    ) -> Result<()> {
        let rows = circuit.rows as usize;
        let n = circuit.domain_size();
        let unused = match output {
            Output::NegateC => [rows..n, rows..n, 1..1 + n - rows],
            Output::NegateAll => [(); 3].map(|()| 1..1 + n - rows),
            Output::MultiplyInto => Default::default(),
        };
        for (product, unused) in products.into_iter().zip(unused) {
            product.map_or(Ok(()), |product| track.compute.zero(product.slice(unused)))?;
        }

        let mut first = 0;
        while first < circuit.instances.len() {
            let (run, values) = next_run(circuit, &circuit.instances[first..], witness, slab.len);
            if !values.is_empty() {
                track.upload(slab, &witness.host.values[values.clone()])?;
            }
            let shape = *circuit.template(&run[0]);
            let long = self.long[run[0].template as usize];
            let rows = shape.rows as usize;
            let blocks = 3 * rows.div_ceil(EVALUATE_THREADS);
            for (list, count, threads) in
                [(long.ptr, long.len, long.len), (Ptr::NULL, 3 * rows, blocks * EVALUATE_THREADS)]
            {
                let args = Evaluate {
                    witness: witness.device,
                    slab: slab.ptr.offset(-(values.start as isize)),
                    instances: self.instances.slice(first..first + run.len()).ptr,
                    imports: self.imports,
                    offsets: self.offsets,
                    terms: self.terms,
                    coefficients: self.coefficients,
                    products: products
                        .map(|product| product.map_or(Ptr::NULL, |product| product.ptr)),
                    list,
                    shape,
                    count: count as u32,
                    longest: MAX_SHORT_TERMS,
                    domain_size: n as u32,
                    first_in_slab: witness.variables,
                    output,
                };
                track.compute.launch(EVALUATE, Grid::Rows { threads, rows: run.len() }, &args)?;
            }
            first += run.len();
        }
        Ok(())
    }
}

/// The longest prefix of `instances` that one launch can evaluate, and the range of the witness's values that
/// must be uploaded for it. The instances of a launch share one template, and need at most `room` values
/// uploaded.
fn next_run<'a>(
    circuit: &Circuit<'_>,
    instances: &'a [Instance],
    witness: &DeviceWitness<'_>,
    room: usize,
) -> (&'a [Instance], Range<usize>) {
    let mut values = witness.missing_values(circuit, &instances[0]);
    let others = instances[1..].iter().take(MAX_INSTANCES - 1).take_while(|instance| {
        let own = witness.missing_values(circuit, instance);
        let both = values.start.min(own.start)..values.end.max(own.end);
        let joins = instance.template == instances[0].template && both.len() <= room;
        if joins {
            values = both;
        }
        joins
    });
    (&instances[..=others.count()], values)
}

/// The indices of a template's long combinations, matrix by matrix and longest first.
fn long_combinations(circuit: &Circuit<'_>, template: &Template) -> Vec<u32> {
    let offsets = &circuit.offsets[3 * template.first_stored_row as usize..];
    let length = |&k: &u32| offsets[k as usize + 1] - offsets[k as usize];
    let mut long: Vec<_> = (0..3 * template.rows).filter(|k| length(k) > MAX_SHORT_TERMS).collect();
    long.sort_by_key(|k| (k % 3, std::cmp::Reverse(length(k))));
    long
}
