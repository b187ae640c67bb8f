//! Having a backend multiply a generator by a long list of scalars.

use std::ops::Range;
use std::sync::mpsc;

use proofbay_groth16::Fr;
use proofbay_lanes::convert::{Point, to_abi};
use proofbay_plugin_api::{FixedBase, G1, G2, Scalar};

/// The number of points that one call to the backend computes.
const CHUNK: usize = 1 << 20;

/// A group whose generator a backend can multiply.
pub trait Multiple: Point {
    /// Sets `products[i]` to the generator times `scalars[i]`.
    fn multiply(
        backend: &dyn FixedBase,
        scalars: &[Scalar],
        products: &mut [Self],
    ) -> proofbay_plugin_api::Result<()>;

    /// The generator times `scalar`.
    fn single(backend: &dyn FixedBase, scalar: Fr) -> proofbay_plugin_api::Result<Self> {
        let mut point = [Self::zeroed()];
        Self::multiply(backend, &[to_abi(scalar)], &mut point).map(|()| point[0])
    }
}

impl Multiple for G1 {
    fn multiply(
        backend: &dyn FixedBase,
        scalars: &[Scalar],
        products: &mut [G1],
    ) -> proofbay_plugin_api::Result<()> {
        backend.multiply_g1(scalars, products)
    }
}

impl Multiple for G2 {
    fn multiply(
        backend: &dyn FixedBase,
        scalars: &[Scalar],
        products: &mut [G2],
    ) -> proofbay_plugin_api::Result<()> {
        backend.multiply_g2(scalars, products)
    }
}

/// Produces `count` points in chunks. `make` fills each chunk on this thread, while `write` stores
/// the previous chunk on another thread. `write` gets the index of the chunk's first point. `write`
/// must not use rayon, because all of rayon's threads may be blocked in this function.
pub fn make_and_write<P: Point, E: Send>(
    count: usize,
    make: impl Fn(Range<usize>, &mut [P]) -> Result<(), E>,
    write: impl Fn(usize, &[P]) -> Result<(), E> + Send,
) -> Result<(), E> {
    let (send_full, full) = mpsc::channel::<(usize, Vec<P>)>();
    let (send_empty, empty) = mpsc::channel();
    (0..3).for_each(|_| drop(send_empty.send(Vec::new())));
    std::thread::scope(|scope| {
        let writer = scope.spawn(move || {
            full.into_iter().try_for_each(|(first, points)| {
                write(first, &points).map(|()| drop(send_empty.send(points)))
            })
        });
        // If a write fails, the writer ends and closes `empty`. That ends this loop, and `join`
        // returns the error.
        let made =
            (0..count).step_by(CHUNK).zip(&empty).try_for_each(move |(first, mut points)| {
                points.resize(CHUNK.min(count - first), P::zeroed());
                make(first..first + points.len(), &mut points)
                    .map(|()| drop(send_full.send((first, points))))
            });
        made.and(writer.join().expect("writing does not panic"))
    })
}
