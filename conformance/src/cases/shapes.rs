//! Cases for circuits and keys whose counts do not fit in 16 bits, or that stress a large MSM.

use anyhow::Result;

use super::problem::{AT_SIZE, SMALL};
use super::{Case, Subject};
use crate::tiled::Layout;
use crate::{KeyPoints, Values};

const PAST_16_BITS: usize = 70_000;

pub(super) fn cases() -> Vec<Case> {
    let shapes = [
        (
            "many_instances",
            Layout {
                tiles: PAST_16_BITS,
                inputs: 0,
                wide: 0.5,
                ..Layout::sparse(3 * PAST_16_BITS + 4)
            },
        ),
        // Like a 32 GiB WindowPoSt: a tile for each of 2,349 sectors, with public inputs in every tile.
        ("many_inputs", Layout { tiles: 2349, inputs: 30, ..Layout::dense(2350 * 50) }),
        ("many_coefficients", Layout { tiles: 1, coefficients: 1 << 18, ..Layout::dense(AT_SIZE) }),
        ("longest_row", Layout { tiles: 1, has_sum: true, ..Layout::sparse(2 * PAST_16_BITS) }),
        ("unused_variables", Layout { unused: 2 * SMALL, ..Layout::sparse(SMALL) }),
    ];
    let shape = |(name, layout)| {
        Case::new(format!("shape::{name}"), move |subject| {
            subject.problem(layout)?.load_and_prove(&subject.open()?)
        })
    };
    let points = [("repeated", KeyPoints::Repeated), ("opposite", KeyPoints::Opposite)];
    let points = points.map(|(name, sort)| {
        Case::new(format!("points::{name}_at_size"), move |subject| {
            colliding(subject, sort, AT_SIZE)
        })
    });
    shapes.into_iter().map(shape).chain(points).collect()
}

/// Proves with equal or opposite points: where the scalars are 1, where random scalars spread the points
/// over the buckets, and where equal scalars put them all in one bucket.
pub(super) fn colliding(subject: &Subject, sort: KeyPoints, rows: usize) -> Result<()> {
    let device = subject.open()?;
    [Values::Dense, Values::Equal].into_iter().try_for_each(|values| {
        let layout = Layout { wide: 0.6, values, ..Layout::sparse(rows) };
        subject.problem_with(layout, sort, subject.plain_form())?.load_and_prove(&device)
    })
}
