//! Many points with known discrete logarithms.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use ff::Field;
use group::Group;
use proofbay_backend_common::{Accumulators, Curve, scalar};
use proofbay_groth16::Fr;
use proofbay_plugin_api::{FixedBase, G1, G2, Result, Scalar};
use proofbay_runtime::OpenDevice;
use rand::Rng;
use rayon::prelude::*;

use crate::KeyPoints;

pub(super) const COLUMNS: usize = 2039;
/// The most points that one call to the built-in backend makes.
const SLAB: usize = 1 << 22;

/// The built-in backend. It makes the keys' points, so that they do not depend on the backend under test.
pub(crate) static BUILT_IN: LazyLock<Arc<OpenDevice>> = LazyLock::new(|| {
    let library = proofbay_prover::backend::load("built-in").expect("it is linked in");
    OpenDevice::open(&library, 0, rayon::current_num_threads(), &[]).expect("its threads start")
});

pub(crate) fn multiple<P: Curve>(logarithm: Fr) -> P {
    P::from_group(P::Group::generator() * logarithm)
}

pub(crate) trait Generated: Curve {
    fn multiply(backend: impl FixedBase, scalars: &[Scalar], points: &mut [Self]) -> Result<()>;

    /// Fills `points` with multiples of the generator. `logarithms` returns the multipliers for a range
    /// of positions.
    fn fill(points: &mut [Self], logarithms: impl Fn(Range<usize>) -> Vec<Fr> + Sync) {
        for (first, slab) in (0..).step_by(SLAB).zip(points.chunks_mut(SLAB)) {
            let end = first + slab.len();
            let starts = (first..end).into_par_iter().step_by(COLUMNS);
            let scalars: Vec<_> = starts
                .flat_map_iter(|start| logarithms(start..end.min(start + COLUMNS)))
                .map(scalar)
                .collect();
            let backend = BUILT_IN.fixed_base().expect("the built-in backend has this extension");
            Self::multiply(backend, &scalars, slab).expect("it does not fail");
        }
    }
}

impl Generated for G1 {
    fn multiply(backend: impl FixedBase, scalars: &[Scalar], points: &mut [G1]) -> Result<()> {
        backend.multiply_g1(scalars, points)
    }
}

impl Generated for G2 {
    fn multiply(backend: impl FixedBase, scalars: &[Scalar], points: &mut [G2]) -> Result<()> {
        backend.multiply_g2(scalars, points)
    }
}

/// The discrete logarithms of a query's points, which are arranged in a grid. Each point is the sum of
/// one point for its column and one for its row, and so costs one addition to make.
pub(crate) struct Query {
    columns: Vec<Fr>,
    rows: Vec<Fr>,
}

impl Query {
    /// Draws the logarithms for up to `count` points.
    pub(crate) fn new(count: usize, sort: KeyPoints, rng: &mut impl Rng) -> Self {
        let [p, q, r, shift] = [(); 4].map(|()| Fr::random(&mut *rng));
        let mut draw = |count: usize, few: &[Fr]| {
            let one = |_| match sort {
                KeyPoints::Distinct => Fr::random(&mut *rng),
                _ => few[rng.gen_range(0..few.len())],
            };
            (0..count).map(one).collect()
        };
        let few =
            if sort == KeyPoints::Opposite { vec![p - shift, -p - shift] } else { vec![p, q, r] };
        Self {
            columns: draw(count.min(COLUMNS), &few),
            rows: draw(count.div_ceil(COLUMNS), &[shift]),
        }
    }

    pub(crate) fn logarithm(&self, position: usize) -> Fr {
        self.columns[position % COLUMNS] + self.rows[position / COLUMNS]
    }

    pub(crate) fn fill<P: Generated>(&self, points: &mut [P]) {
        let [columns, rows] = [&self.columns, &self.rows].map(|logarithms| multiples(logarithms));
        points.par_chunks_mut(COLUMNS).zip(rows).for_each(|(points, row)| {
            add_pairs(points, columns.iter().map(|column| [column, &row]));
        });
    }
}

pub(super) fn multiples<P: Generated>(logarithms: &[Fr]) -> Vec<P> {
    let mut points = vec![P::zeroed(); logarithms.len()];
    P::fill(&mut points, |range| logarithms[range].into());
    points
}

/// Sets each of `points` to the sum of the matching pair. All these additions share one field inversion.
pub(super) fn add_pairs<'a, P: Curve>(points: &mut [P], pairs: impl Iterator<Item = [&'a P; 2]>) {
    let mut sums = Accumulators::new(points.len());
    for (index, pair) in (0..points.len()).zip(pairs) {
        pair.into_iter().for_each(|point| sums.add(index, point, false));
    }
    points.copy_from_slice(&sums.finish());
}
